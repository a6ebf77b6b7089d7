//! Endpoints, aggregates and custom filters.

use std::time::Duration;

use minke::{Condition, Filter, Get, Number, NumberFormat, Put, Scan, Table, TableSchema};

use super::{cause, probed, probed_with};
use crate::rig::{Rig, keys, noise, put};

async fn parts(table: &Table, method: &str, scan: Scan) -> Vec<String> {
    let parts = table.call("probe", method, ",", scan).await.unwrap();
    parts.iter().map(|part| String::from_utf8(part.to_vec()).unwrap()).collect()
}

#[tokio::test]
async fn an_endpoint_gives_a_part_for_each_region_of_the_range() {
    let (rig, table, _) = probed().await;
    table.batch(["a", "b", "c", "d", "e"].map(|row| put(row, row))).await;
    for key in ["b", "d", "x"] {
        rig.admin().split_table_at("t", key).await.unwrap();
    }
    assert_eq!(parts(&table, "", Scan::new()).await, ["a,", "b,c,", "d,e,", ""]);
    assert_eq!(parts(&table, "lazy", Scan::new()).await, [""; 4]);
    assert_eq!(parts(&table, "", Scan::new().start("c").stop("e")).await, ["c,", "d,"]);
    assert_eq!(parts(&table, "", Scan::new().start("d").reverse()).await, ["d,", "c,b,", "a,"]);
    assert_eq!(parts(&table, "", Scan::new().limit(2)).await, ["a,", "b,"]);
    assert_eq!(parts(&table, "", Scan::new().filter(&Filter::Page(4))).await.concat(), "a,b,c,d,");
    assert_eq!(
        cause(table.call("absent", "", "", Scan::new()).await),
        "the table has no endpoint named 'absent'"
    );
}

#[tokio::test]
async fn regions_are_called_in_parallel() {
    let (rig, table, script) = probed().await;
    rig.admin().split_table_at("t", "m").await.unwrap();
    script.set("call", super::Deed::Hang);
    let calling = tokio::spawn(async move { table.call("probe", "", "", Scan::new()).await });
    crate::rig::eventually("both were called", async || {
        script.calls().iter().filter(|it| *it == "call").count() == 2
    })
    .await;
    assert!(!calling.is_finished());
}

#[tokio::test]
async fn each_row_is_in_one_part_while_regions_split_and_merge() {
    let (rig, table, script) =
        probed_with(|it| it.coprocessors.timeout = Duration::from_secs(4)).await;
    let rows = (10..50).step_by(3);
    let expected: String = rows.clone().map(|row| format!("{row},")).collect();
    table.batch(rows.map(|row| put(row.to_string(), noise(row, 200 << 10)))).await;
    let (admin, caller) = (rig.admin(), table.clone());
    let calling = tokio::spawn(async move { parts(&caller, "slow", Scan::new()).await });
    for key in ["30", "44", "22"] {
        script.clear();
        script.until_called("call").await;
        admin.split_table_at("t", key).await.unwrap();
        let ids: Vec<_> = admin.list_regions("t").await.unwrap().iter().map(|it| it.id).collect();
        if ids.len() > 2 {
            admin.merge_regions(&ids[..2]).await.unwrap();
        }
    }
    let parts = calling.await.unwrap();
    assert!(parts.len() > 4);
    assert_eq!(parts.concat(), expected);
}

#[tokio::test]
async fn a_custom_filter_works_in_scans_gets_conditions_and_lists() {
    let (_rig, table, _) = probed().await;
    table
        .batch([put("a", "1"), put("ax", "1"), put("b", "x").cell("f", "r", "2"), put("c", "x")])
        .await;
    let filter = Filter::custom("probe", "x");
    let rows = table.scan(Scan::new().filter(&filter)).collect_rows().await.unwrap();
    assert!(
        rows.iter().map(|row| (row.key(), row.cells().count())).eq([(&b"a"[..], 1), (b"b", 1)])
    );
    assert_eq!(table.get(Get::new("ax").filter(&filter)).await, Ok(None));
    assert_eq!(table.check_and_put(Condition::passes(&filter), put("c", "")).await, Ok(false));
    let either = Filter::OneOf(vec![Filter::Skip(filter.clone().into()), Filter::prefix("c")]);
    assert_eq!(keys(&table, Scan::new().filter(&either)).await, ["a", "c"]);
    assert_eq!(table.count(Scan::new().filter(&filter)).await, Ok(2));
}

#[tokio::test]
async fn aggregates_are_exact_across_regions_ranges_and_filters() {
    let rig = Rig::new().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["3", "6"]).await.unwrap();
    let table = rig.table();
    let rows = [2, 4, 4, 4, 5, 5, 7, 9i64].into_iter().zip(1..).map(|(value, row)| {
        let numbers = Put::new(row.to_string()).cell("f", "long", i64::MAX - value).cell(
            "f",
            "text",
            format!(" {value}"),
        );
        numbers
            .cell("f", "double", value as f64 + 1e9)
            .cell("f", "odd", (value % 2).to_string())
            .cell("f", "tenth", "0.1")
            .cell(
                "f",
                "swamped",
                match row {
                    1 => "1e17",
                    8 => "-1e17",
                    _ => "0.5",
                },
            )
    });
    table.batch(rows.chain([put("bare", "twelve")])).await;
    let of = async |column, format, scan| table.aggregate("f", column, format, scan).await;
    let default = NumberFormat::default();

    let text = of("text", default, Scan::new()).await.unwrap();
    assert_eq!((text.count(), text.sum(), text.mean()), (8, Number::Integer(40), Some(5.0)));
    assert_eq!((text.min(), text.max()), (Some(Number::Integer(2)), Some(Number::Integer(9))));
    let double = of("double", NumberFormat::Double, Scan::new()).await.unwrap();
    assert!([text, double].iter().all(|it| (it.standard_deviation().unwrap() - 2.0).abs() < 1e-6));
    assert_eq!(
        of("long", default, Scan::new()).await.unwrap().sum(),
        Number::Integer(8 * i128::from(i64::MAX) - 40)
    );
    assert_eq!(of("tenth", default, Scan::new()).await.unwrap().sum(), Number::Float(0.8));
    assert_eq!(of("swamped", default, Scan::new()).await.unwrap().sum(), Number::Float(3.0));

    let odd = Scan::new().start("6").filter(&Filter::column_equals("f", "odd", "1"));
    assert_eq!(of("text", default, odd.clone()).await.unwrap().sum(), Number::Integer(21));
    assert_eq!((table.count(odd).await, table.count(Scan::new()).await), (Ok(3), Ok(9)));
    let none = of("absent", default, Scan::new()).await.unwrap();
    assert_eq!(
        (none.count(), none.sum(), none.min(), none.mean()),
        (0, Number::Integer(0), None, None)
    );
    assert_eq!(
        cause(of("q", default, Scan::new()).await),
        "f:q of row 'bare' is not a number: it holds 'twelve'"
    );
}

#[test]
fn a_value_is_a_number_only_in_its_format() {
    let parse = |value: &[u8]| NumberFormat::default().parse(value);
    assert_eq!(parse(b"12345678"), Some(Number::Integer(12_345_678)));
    assert_eq!(parse(&(-43i64).to_be_bytes()), Some(Number::Integer(-43)));
    assert_eq!(parse(b"+1.5e3\r\n"), Some(Number::Float(1500.0)));
    for long in [0, 1_700_000_000_000_000_000, i64::MIN, i64::MAX] {
        assert_eq!(parse(&long.to_be_bytes()), Some(Number::Integer(long.into())));
    }
    for other in [&1.5f64.to_be_bytes()[..], &(-0.001f64).to_be_bytes(), "12.50€".as_bytes()] {
        assert_eq!(parse(other), None, "{other:?}");
    }
    assert!(
        [&b"unknown!"[..], b"", b"NaN", b"inf", b"1,000", &7i32.to_be_bytes()]
            .iter()
            .all(|it| parse(it).is_none())
    );
}

#[tokio::test]
async fn a_large_region_that_is_cut_for_the_cores_counts_each_row_once() {
    let rig = Rig::with(|config| config.flush_size = 64 << 20).await;
    let table = rig.create("f").await;
    table.batch((0..900i64).map(|row| put(row, row).cell("f", "bulk", noise(1, 8 << 10)))).await;
    rig.flush().await;
    for (scan, rows) in
        [(Scan::new(), 0..900), (Scan::new().start(880i64).stop(9i64).reverse(), 10..881)]
    {
        let sum = table.aggregate("f", "q", NumberFormat::Long, scan.clone()).await.unwrap().sum();
        assert_eq!(sum, Number::Integer(rows.clone().sum()));
        assert_eq!(table.count(scan).await, Ok(rows.count() as u64));
    }
    let parts = table.call("aggregation", "", [0u8], Scan::new()).await.unwrap();
    assert!(parts.len() >= std::thread::available_parallelism().unwrap().get().min(2));
}

#[tokio::test]
async fn counts_and_sums_agree_with_a_scan_of_any_stack_of_files() {
    for seed in 0..4 {
        let (mut random, rig) =
            (fastrand::Rng::with_seed(seed), Rig::with(|it| it.compaction_threshold = 64).await);
        let family =
            minke::FamilySchema::new("f").versions(2).ttl_seconds(1).min_versions(random.u32(..2));
        let table = rig.create(family.block_size([1024, 16 << 10][seed as usize % 2])).await;
        let key = |number: u32| format!("{number:03}");
        for round in 0..5 {
            let write = |_| -> minke::Mutation {
                let (row, column) =
                    (key(random.u32(..300)), random.choice(["", "a", "n", "n", "z"]).unwrap());
                let (put, delete) = (minke::Put::new(&row), minke::Delete::new(&row));
                let put = put.cell("f", column, random.i32(-99..99).to_string());
                match random.u8(..16) {
                    0 => minke::Delete::row(&row).into(),
                    1 => delete.column("f", column).into(),
                    2 => delete.newest_version("f", column).into(),
                    3 => put.ttl(std::time::Duration::from_millis(300)).into(),
                    // A row of several runs.
                    4 => (0..9)
                        .fold(put, |put, it| put.cell("f", format!("b{it}"), vec![b'1'; 700]))
                        .into(),
                    _ => put.into(),
                }
            };
            let writes: Vec<_> = (0..[900, 30][round.min(1)]).map(write).collect();
            table.batch(writes).await.into_iter().for_each(|result| drop(result.unwrap()));
            match round {
                2 => rig.admin().split_table_at("t", key(random.u32(1..300))).await.unwrap(),
                4 => {}
                _ => rig.flush().await,
            }
            rig.advance(random.u64(100..400));
            for _ in 0..6 {
                let scan = match random.u8(..5) {
                    0 => Scan::new().start(key(random.u32(..150))).stop(key(random.u32(150..300))),
                    1 => Scan::new().time_range(
                        crate::rig::EPOCH + random.u64(..2),
                        crate::rig::EPOCH + random.u64(2..600),
                    ),
                    2 => Scan::new().limit(random.u64(1..99)),
                    3 => Scan::new().column("f", random.choice(["a", "z"]).unwrap()),
                    _ => Scan::new(),
                };
                assert_eq!(
                    table.count(scan.clone()).await.unwrap(),
                    keys(&table, scan.clone()).await.len() as u64
                );
                let column = random.choice(["", "n"]).unwrap();
                let rows =
                    table.scan(scan.clone().column("f", column)).collect_rows().await.unwrap();
                let values = rows.iter().filter_map(|row| row.get::<String>("f", column).unwrap());
                let expected = values.fold((0, 0), |(count, sum), it| {
                    (count + 1, sum + it.parse::<i128>().unwrap())
                });
                let found = table.aggregate("f", column, NumberFormat::Text, scan).await.unwrap();
                assert_eq!(
                    (found.count(), found.sum()),
                    (expected.0, Number::Integer(expected.1)),
                    "{seed}"
                );
            }
        }
    }
}
