//! Each operation of the client, and what it refuses.

use minke::limits::{MAX_ACTIONS, MAX_FRAME, MAX_ROW_KEY, MAX_TIMESTAMP};
use minke::{
    Action, ActionResult, Append, CompareOp, Condition, Delete, Error, FamilySchema, Get,
    Increment, Mutation, Put, Scan, Server, TableSchema,
};

use crate::rig::{Rig, keys, put, text, versions};

#[tokio::test]
async fn a_temporary_server_stores_typed_values() {
    let server = Server::temporary().unwrap();
    let connection = server.connect().await.unwrap();
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    let table = connection.table("t");
    let row = Put::new("r").cell("f", "n", 7i64).cell("f", "x", 1.5).cell("f", "s", "é");
    // Spawning shows that the futures are `Send`.
    let reading = tokio::spawn(async move {
        table.put(row.cell("f", [0, 255], true)).await?;
        table.scan(Scan::new()).next_row().await
    });
    let row = reading.await.unwrap().unwrap().unwrap();
    assert_eq!(row.get("f", "n"), Ok(Some(7i64)));
    assert_eq!(row.get("f", "x"), Ok(Some(1.5f64)));
    assert_eq!(row.get("f", "s"), Ok(Some("é".to_owned())));
    assert_eq!(row.get("f", [0, 255]), Ok(Some(true)));
    assert_eq!(row.get::<i64>("f", "absent"), Ok(None));
    let error = row.get::<i32>("f", "n").unwrap_err();
    assert_eq!(error.to_string(), "f:n: i32 takes 4 byte(s), but the value has 8");
}

#[tokio::test]
async fn exists_and_the_row_at_or_before() {
    let rig = Rig::new().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["c", "e"]).await.unwrap();
    let table = rig.table();
    table.batch([put("b", "1"), put("f", "2")]).await;
    assert_eq!(table.exists(Get::new("b")).await, Ok(true));
    assert_eq!(table.exists(Get::new("b").column("f", "other")).await, Ok(false));
    for (key, expected) in [("a", None), ("b", Some("b")), ("e", Some("b")), ("z", Some("f"))] {
        let row = table.row_at_or_before(Get::new(key)).await.unwrap();
        assert_eq!(row.as_ref().map(|row| row.key()), expected.map(str::as_bytes), "{key}");
    }
}

#[tokio::test]
async fn checks_decide_whether_a_write_applies() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let absent = || Condition::absent("f", "q");
    assert_eq!(
        table.check_and_put(Condition::equals("f", "q", ""), put("r", "0")).await,
        Ok(false)
    );
    assert_eq!(table.check_and_put(absent(), put("r", "5")).await, Ok(true));
    assert_eq!(table.check_and_put(absent(), put("r", "6")).await, Ok(false));
    use CompareOp::*;
    let ops = [Less, LessOrEqual, Equal, NotEqual, GreaterOrEqual, Greater];
    for (value, expected) in [("4", "...TTT"), ("5", ".TT.T."), ("6", "TT.T..")] {
        for (op, expected) in ops.into_iter().zip(expected.chars()) {
            let applied =
                table.check_and_put(Condition::compare("f", "q", op, value), put("r", "5"));
            assert_eq!(applied.await, Ok(expected == 'T'), "5 {op:?} {value}");
        }
    }
    let is = |value| Condition::equals("f", "q", value);
    let twice = table.check_and_mutate(is("5"), Mutation::from(put("r", "")).when(is("6"))).await;
    assert!(matches!(twice, Err(Error::Invalid(_))));
    assert_eq!(table.check_and_delete(is("6"), Delete::row("r")).await, Ok(false));
    assert_eq!(text(&table, "r").await.unwrap(), "5");
    assert_eq!(table.check_and_delete(is("5"), Delete::row("r")).await, Ok(true));
    assert_eq!(text(&table, "r").await, None);
}

#[tokio::test]
async fn a_bad_increment_changes_nothing() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "7").cell("f", "full", i64::MAX)).await.unwrap();
    let before = table.get(Get::new("r")).await;
    let with = |column| Increment::new("r").column("f", "new", 1).column("f", column, 1);
    rig.at_each_stage(async |stage| {
        let error = table.increment(with("q")).await.unwrap_err();
        assert_eq!(error.to_string(), "cell f:q is not an 8-byte counter: it holds 1 byte(s)");
        assert!(matches!(
            table.increment(with("full")).await,
            Err(Error::Overflow { amount: 1, .. })
        ));
        assert_eq!(table.get(Get::new("r")).await, before, "{stage}");
    })
    .await;

    let row = table.increment(with("new").column("f", "down", -3)).await.unwrap();
    assert_eq!((row.get("f", "new"), row.get("f", "down")), (Ok(Some(2i64)), Ok(Some(-3i64))));
    let row = table.append(Append::new("r").column("f", "q", "8")).await.unwrap();
    assert_eq!(row.value("f", "q"), Some(&b"78"[..]));
}

#[tokio::test]
async fn joined_mutations_apply_together_or_not_at_all() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let join = |second: Mutation| Mutation::all([put("r", "x").into(), second]);
    let bad = join(Put::new("r").cell("nope", "q", "y").into()).unwrap();
    let missing = Error::NoSuchFamily { table: "t".into(), family: "nope".into() };
    assert_eq!(table.mutate(bad).await, Err(missing));
    assert_eq!(text(&table, "r").await, None);
    table.mutate(join(Append::new("r").column("f", "q", "y").into()).unwrap()).await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "xy");
    assert!(join(put("other", "y").into()).unwrap_err().to_string().contains("'r' and 'other'"));
}

#[tokio::test]
async fn one_bad_action_does_not_fail_its_batch() {
    let rig = Rig::new().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["m"]).await.unwrap();
    let actions: [Action; 7] = [
        put("a", "old").into(),
        Delete::row("a").into(),
        put("a", "x").into(),
        Put::new("b").cell("nope", "q", "").into(),
        put("", "no key").into(),
        Increment::new("z").column("f", "n", 4).into(),
        Get::new("a").into(),
    ];
    let results = rig.table().batch(actions).await;
    let succeeded: Vec<_> = results.iter().map(Result::is_ok).collect();
    assert_eq!(succeeded, [true, true, true, false, false, true, true]);
    let row = |index: usize| results[index].clone().unwrap().into_row().unwrap();
    assert_eq!(row(5).get("f", "n"), Ok(Some(4i64)));
    assert_eq!(row(6).value("f", "q"), Some(&b"x"[..]));
    rig.at_each_stage(async |stage| {
        assert_eq!(text(&rig.table(), "a").await.unwrap(), "x", "{stage}")
    })
    .await;
}

#[tokio::test]
async fn batches_larger_than_a_frame_are_cut_in_both_directions() {
    // Under a smaller budget, a full ledger would cut the results of the appends short first.
    let rig = Rig::with(|config| config.memory = 1 << 30).await;
    let table = rig.create("f").await;
    let (value, rows) = (vec![7; 1 << 20], 0..(MAX_FRAME >> 20) as u32 + 2);
    assert!(table.batch(rows.clone().map(|row| put(row, &value))).await.iter().all(Result::is_ok));
    let appends = rows.clone().map(|row| Append::new(row).column("f", "q", "!"));
    for results in [table.batch(appends).await, table.batch(rows.map(Get::new)).await] {
        for result in results {
            let row = result.unwrap().into_row().unwrap();
            assert_eq!(row.value("f", "q").unwrap().len(), value.len() + 1);
        }
    }
    let count = MAX_ACTIONS + 1;
    let results = table.batch(vec![Increment::new("n").column("f", "q", 1); count]).await;
    let last = results.last().cloned().unwrap().map(ActionResult::into_row).unwrap().unwrap();
    assert_eq!(last.get("f", "q"), Ok(Some(count as i64)));
}

#[tokio::test]
async fn limits_are_refused_by_name_and_reached_without_harm() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let (key, cell) = (vec![1; MAX_ROW_KEY], vec![2; 10 << 20]);
    let longer = |bytes: &[u8]| [bytes, &[0]].concat();
    let refusals: [(Mutation, _); 7] = [
        (put(longer(&key), "").into(), "the row key is too large: 65537 bytes"),
        (Put::new("r").cell("f", longer(&key), "").into(), "a qualifier is too large"),
        (put("r", longer(&cell)).into(), "a cell is too large: 10485761 bytes"),
        (put("r", vec![0; MAX_FRAME]).into(), "the mutation is too large"),
        (Put::new("r").cell_at("f", "q", MAX_TIMESTAMP + 1, "").into(), "a timestamp cannot"),
        (Put::new("r").into(), "names no column"),
        (Delete::new("r").into(), "names no column"),
    ];
    for (mutation, cause) in refusals {
        let error = table.mutate(mutation).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    table.put(Put::new(&key).cell_at("f", &key, MAX_TIMESTAMP, &cell)).await.unwrap();
    let grown = table.append(Append::new(&key).column("f", &key, "!")).await;
    assert!(matches!(grown, Err(Error::TooLarge { .. })));
    rig.at_each_stage(async |stage| {
        let row = table.get(Get::new(&key)).await.unwrap().unwrap();
        assert!(row.value("f", &key) == Some(&cell), "{stage}");
    })
    .await;
    assert!(matches!(table.get(Get::new("r").versions(0)).await, Err(Error::Invalid(_))));
    assert!(matches!(table.get(Get::new("r").family("g")).await, Err(Error::NoSuchFamily { .. })));
}

#[tokio::test]
async fn a_delete_hides_nothing_written_after_it() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(3)).await;
    table.put(put("keep", "so that tombstones are flushed")).await.unwrap();
    rig.flush().await;
    table.delete(Delete::row_up_to("past", 100)).await.unwrap();
    table.put(Put::new("past").cell_at("f", "q", 50, "x")).await.unwrap();
    // The clock stands still, so these share a millisecond.
    table.put(put("now", "first")).await.unwrap();
    table.delete(Delete::row("now")).await.unwrap();
    table.put(put("now", "second")).await.unwrap();
    table.put(Put::new("future").cell_at("f", "q", MAX_TIMESTAMP, "stays")).await.unwrap();
    table.delete(Delete::row("future")).await.unwrap();
    rig.at_each_stage(async |stage| {
        assert_eq!(versions(&table, "past").await, ["x@50"], "{stage}");
        assert_eq!(versions(&table, "now").await.len(), 1, "{stage}");
        assert_eq!(text(&table, "now").await.unwrap(), "second", "{stage}");
        assert_eq!(keys(&table, Scan::new()).await, ["future", "keep", "now", "past"], "{stage}");
    })
    .await;
}
