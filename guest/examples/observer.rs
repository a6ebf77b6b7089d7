//! Looks after a table of users: `f:email` must be an address and is stored in lower case,
//! `f:password` is left out of reads, and a deleted row is first copied to the table that the
//! argument `archive` names.

use std::sync::LazyLock;

use minke_guest::{
    Arguments, Edit, EditKind, Get, Mutation, Outcome, Result, Row, Scan, Table, Verdict,
};

static ARCHIVE: LazyLock<Table> =
    LazyLock::new(|| Table::named(&minke_guest::arguments()["archive"]));

fn start(arguments: &Arguments) -> Result<()> {
    let archive = arguments.get("archive").ok_or("the argument 'archive' is missing")?;
    let table = minke_guest::place()?.table.unwrap_or_default();
    minke_guest::log(format!("what is deleted from '{table}' goes to '{archive}'"));
    Ok(())
}

fn before_put(put: &mut Mutation) -> Result<Verdict<Outcome>> {
    let mut changed = put.with_edits([]);
    for edit in put.edits() {
        if (edit.kind, edit.family, edit.qualifier) != (EditKind::Put, "f", b"email") {
            changed.push(edit);
        } else if edit.value.contains(&b'@') {
            changed.push(Edit { value: &edit.value.to_ascii_lowercase(), ..edit });
        } else {
            return Err(format!("'{}' is not an address", edit.value.escape_ascii()).into());
        }
    }
    *put = changed;
    Ok(Verdict::Proceed)
}

fn before_delete(delete: &mut Mutation) -> Result<Verdict<Outcome>> {
    if delete.edits().any(|edit| edit.kind == EditKind::DeleteRow)
        && let Some(row) = Table::here().get(&Get::new(delete.row()))?
    {
        let mut copy = Mutation::new(row.key());
        for cell in row.cells() {
            copy.put(cell.family, cell.qualifier, cell.value);
        }
        ARCHIVE.mutate(&copy)?;
    }
    Ok(Verdict::Proceed)
}

fn hide_password(row: &mut Row) {
    row.retain(|cell| (cell.family, cell.qualifier) != ("f", b"password"));
}

fn after_get(_: &Get, row: &mut Option<Row>) -> Result<()> {
    row.iter_mut().for_each(hide_password);
    Ok(())
}

fn after_scan(_: &Scan, rows: &mut Vec<Row>) -> Result<()> {
    rows.iter_mut().for_each(hide_password);
    rows.retain(|row| row.cells().next().is_some());
    Ok(())
}

minke_guest::export!(start, before_put, before_delete, after_get, after_scan);
