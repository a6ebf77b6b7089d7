//! A module that uses what the examples leave out, for the server's tests. Row `seen` of the table
//! `seen` gets a column for each event.

use minke_guest::{
    Cell, Condition, Durability, Get, Mutation, Operator, Outcome, Result, Row, Scan, Table,
    Verdict,
};

fn note(event: &str, text: String) -> Result<()> {
    Table::named("seen").mutate(Mutation::new("seen").put("f", event, text)).map(drop)
}

fn row(key: &[u8], value: &[u8]) -> Row {
    let cell = |qualifier| Cell { family: "f", qualifier, timestamp: 7, value };
    Row::new(key, [cell(b"z"), cell(b"q")])
}

fn before_get(get: &mut Get) -> Result<Verdict<Option<Row>>> {
    if get.row == b"last" {
        let last = Table::here().scan(&Scan { limit: 1, reverse: true, ..Scan::prefix("k") })?;
        return Ok(Verdict::Answer(last.first().map(|last| row(b"last", last.key()))));
    }
    get.query.columns = vec![("f".into(), Some(b"q".into()))];
    Ok(Verdict::Proceed)
}

fn before_scan(scan: &mut Scan) -> Result<Verdict<Vec<Row>>> {
    scan.query.filter = "RowFilter(!=, 'binary:k2')".into();
    Ok(Verdict::Proceed)
}

/// A value can only grow.
fn before_check_and_mutate(it: &mut Mutation) -> Result<Verdict<Outcome>> {
    assert_eq!(it.condition, Some(Condition::Given));
    let value = it.edits().map(|edit| edit.value.into()).next().ok_or("it has no edit")?;
    let (family, qualifier, operator) = ("f".into(), b"q".into(), Operator::Less);
    it.condition = Some(Condition::Compare { family, qualifier, operator, value });
    Ok(Verdict::Proceed)
}

fn after_append(it: &Mutation, outcome: &mut Outcome) -> Result<()> {
    let value = outcome.row.as_ref().and_then(|row| row.value("f", "q")).unwrap_or_default();
    outcome.row = Some(row(it.row(), &value.to_ascii_uppercase()));
    Ok(())
}

fn before_log_write(entry: &mut Mutation) -> Result<Verdict> {
    entry.durability = Durability::SyncWal;
    Ok(Verdict::Proceed)
}

fn after_log_write(entry: &Mutation) -> Result<()> {
    note("log", format!("{:?}", entry.durability))
}

fn before_flush(is_requested: bool) -> Result<Verdict> {
    note("flush", is_requested.to_string()).map(|()| Verdict::Proceed)
}

fn before_compaction(family: &str, is_major: bool) -> Result<Verdict> {
    note("compaction", format!("{family} {is_major}")).map(|()| Verdict::Proceed)
}

fn before_split(key: &mut Vec<u8>) -> Result<Verdict> {
    key.truncate(2);
    Ok(Verdict::Proceed)
}

fn after_split(key: &[u8]) -> Result<()> {
    let region = minke_guest::place()?.region.ok_or("it is in no region")?;
    note("split", format!("{} {}", key.escape_ascii(), region.start.escape_ascii()))
}

fn before_change(json: &mut String) -> Result<Verdict> {
    *json = json.replace(r#""name":"asked""#, r#""name":"t""#);
    Ok(Verdict::Proceed)
}

fn after_balance(moves: u64) -> Result<()> {
    note("balance", moves.to_string())
}

minke_guest::export!(before_get, before_scan, before_check_and_mutate, after_append);
minke_guest::export!(before_log_write, after_log_write, before_flush, before_compaction);
minke_guest::export!(before_split, after_split, before_change, after_balance);
