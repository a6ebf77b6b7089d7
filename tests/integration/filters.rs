//! Filters: what they cost, what holds across regions and pages, and what is refused. The golden
//! scripts show that their answers are HBase's.

use bytes::Bytes;
use fastrand::Rng;
use minke::client::ScanMetrics;
use minke::{
    BitOp, ColumnTest, Comparator, CompareOp, Comparison, Condition, Error, FamilySchema, Filter,
    FuzzyKey, Get, KeyRange, Put, Row, Scan, Table, TableSchema,
};

use crate::faults::Proxy;
use crate::rig::{Ending, Rig, keys, put, text};

async fn split_table(rig: &Rig, family: FamilySchema, splits: &[&str]) -> Table {
    rig.admin().create_split_table(TableSchema::new("t").family(family), splits).await.unwrap();
    rig.table()
}

async fn measure(table: &Table, scan: Scan) -> (Vec<Row>, ScanMetrics) {
    let (mut scan, mut rows) = (table.scan(scan), Vec::new());
    while let Some(row) = scan.next_row().await.unwrap() {
        rows.push(row);
    }
    (rows, scan.metrics())
}

fn fuzzy(pattern: &str) -> Filter {
    let mask: Vec<_> = pattern.bytes().map(|byte| u8::from(byte == b'?')).collect();
    Filter::FuzzyRow(vec![FuzzyKey { key: pattern.to_owned().into(), mask: mask.into() }])
}

fn compare(op: CompareOp, comparator: Comparator) -> Comparison {
    Comparison::new(op, comparator)
}

fn regex(pattern: &str) -> Filter {
    Filter::Value(compare(CompareOp::Equal, Comparator::RegexString(pattern.into())))
}

#[tokio::test]
async fn a_filter_sees_every_kept_version() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(3)).await;
    for (timestamp, value) in (1..).zip(["cat", "dog", "eel", "cat"]) {
        table.put(Put::new("r").cell_at("f", "q", timestamp, value)).await.unwrap();
    }
    rig.at_each_stage(async |stage| {
        for (value, versions, expected) in [("cat", u32::MAX, [4]), ("dog", 1, [2])] {
            let get =
                Get::new("r").versions(versions).filter(&Filter::Value(Comparison::equal(value)));
            let row = table.get(get).await.unwrap().unwrap();
            assert!(row.cells().map(|cell| cell.timestamp).eq(expected), "{stage}: {row:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_single_column_filter_keeps_rows_without_the_column_unless_told() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let with = |row, column, value| Put::new(row).cell("f", column, value);
    table.batch([with("A", "s", "on"), with("B", "s", "off"), with("C", "other", "on")]).await;
    let test = ColumnTest::new("f", "s", Comparison::equal("on"));
    rig.at_each_stage(async |stage| {
        let scan = |test| Scan::new().filter(&Filter::SingleColumnValue(test));
        assert_eq!(keys(&table, scan(test.clone())).await, ["A", "C"], "{stage}");
        assert_eq!(keys(&table, scan(test.clone().filter_if_missing())).await, ["A"], "{stage}");
    })
    .await;
}

#[tokio::test]
async fn a_filter_of_whole_rows_works_on_rows_in_pieces() {
    let mut rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let table = rig.create("f").await;
    for (row, state) in [("a", "off"), ("b", "on"), ("c", "on"), ("d", "on")] {
        let wide = (0..3000u32).fold(Put::new(row), |put, at| put.cell("f", at, [7; 1000]));
        table.put(wide.cell("f", "state", state)).await.unwrap();
    }
    let filter = Filter::AllOf(vec![Filter::column_equals("f", "state", "on"), Filter::Page(2)]);
    let scan = Scan::new().filter(&filter);
    rig.at_each_stage(async |stage| {
        let pieces = table.scan(scan.clone().pieces(500)).collect_rows().await.unwrap();
        let ends: Vec<_> = pieces.iter().filter(|it| !it.is_partial()).map(Row::key).collect();
        assert_eq!(ends, [b"b", b"c"], "{stage}");
        assert_eq!(pieces.iter().flat_map(Row::cells).count(), 2 * 3001, "{stage}");
    })
    .await;

    // A row that is read again is not counted again.
    let proxy = Proxy::to(&rig).await;
    let rows = proxy.connect().await.table("t").scan(scan).collect_rows();
    let scanning = proxy.lose_reply_after(3 << 19, rows).await;
    rig.restart(Ending::Killed).await;
    proxy.point_at(&rig);
    let rows = scanning.await.unwrap().unwrap();
    assert_eq!(rows.iter().map(Row::key).collect::<Vec<_>>(), [b"b", b"c"]);
}

#[tokio::test]
async fn page_and_while_match_hold_for_the_whole_scan() {
    let rig = Rig::new().await;
    let table = split_table(&rig, "f".into(), &["c", "e"]).await;
    table.batch(["a", "b", "c", "d", "e", "f"].map(|row| put(row, row))).await;
    let until = |value| {
        let differs = Filter::Value(compare(CompareOp::NotEqual, Comparator::binary(value)));
        Filter::WhileMatch(Box::new(differs))
    };
    for fetch in [1, 100] {
        let scan = |filter: Filter| Scan::new().fetch_size(fetch).filter(&filter);
        assert_eq!(keys(&table, scan(Filter::Page(3))).await, ["a", "b", "c"]);
        assert_eq!(keys(&table, scan(Filter::Page(3)).reverse()).await, ["f", "e", "d"]);
        assert_eq!(keys(&table, scan(until("b"))).await, ["a"]);
        let or_last = Filter::OneOf(vec![until("b"), Filter::prefix("f")]);
        assert_eq!(keys(&table, scan(or_last)).await, ["a", "f"]);
    }
}

#[tokio::test]
async fn filters_that_bound_keys_cost_what_they_return() {
    let rig = Rig::with(|config| config.flush_size = 1 << 30).await;
    let splits: Vec<_> = (1..10).map(|digit| format!("{digit}")).collect();
    let splits: Vec<_> = splits.iter().map(String::as_str).collect();
    let table = split_table(&rig, FamilySchema::new("f").block_size(1024), &splits).await;
    table.batch((0..10_000).map(|row| put(format!("{row:04}"), [0; 200]))).await;
    let range = |low, high| KeyRange::between((low, true), (high, true));
    let at_least = compare(CompareOp::GreaterOrEqual, Comparator::binary("9995"));
    let cases = [
        (Filter::prefix("512"), 10),
        (Filter::prefix("5x"), 0),
        (Filter::Row(at_least), 5),
        (Filter::MultiRowRange(vec![range("7000", "7000"), range("0100", "0104")]), 6),
        (fuzzy("?42?"), 100),
        (Filter::OneOf(vec![Filter::prefix("001"), Filter::prefix("998")]), 20),
        (Filter::AllOf(vec![Filter::prefix("3"), fuzzy("??77"), Filter::Page(99)]), 10),
    ];
    rig.at_each_stage(async |stage| {
        for (filter, count) in &cases {
            let (forward, cost) = measure(&table, Scan::new().filter(filter)).await;
            let (mut back, cost_back) = measure(&table, Scan::new().reverse().filter(filter)).await;
            back.reverse();
            assert_eq!((forward.len(), &forward), (*count, &back), "{stage}: {filter:?}");
            for cost in [cost, cost_back] {
                assert_eq!(cost.rows_returned, *count as u64);
                // A fuzzy key may take two steps for each fixed byte.
                let most = 5 * cost.rows_returned + 25;
                assert!(
                    cost.rows_read <= most && cost.blocks_read <= most,
                    "{stage}: {filter:?}: {cost:?}"
                );
            }
        }
        let (_, cost) = measure(&table, Scan::new().filter(&Filter::prefix("512"))).await;
        assert!(cost.regions <= 2 && cost.rows_read == 10, "{stage}: {cost:?}");
    })
    .await;
    let (_, everything) = measure(&table, Scan::new().filter(&regex("x"))).await;
    assert_eq!((everything.rows_read, everything.regions), (10_000, 10));
    assert!(everything.blocks_read >= 2000, "{everything:?}");
}

#[tokio::test]
async fn a_prefix_longer_than_the_keys_after_it_ends_the_scan() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch((b'k'..=b'z').map(|key| put([key], ""))).await;
    rig.at_each_stage(async |stage| {
        let (rows, cost) = measure(&table, Scan::new().filter(&Filter::prefix("kk"))).await;
        assert_eq!((rows.len(), cost.rows_read), (0, 0), "{stage}");
    })
    .await;
}

#[tokio::test]
async fn column_filters_seek_within_a_wide_row() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").block_size(1024)).await;
    let wide =
        (0..10_000).fold(Put::new("r"), |put, at| put.cell("f", format!("{at:04}"), [0; 100]));
    table.put(wide).await.unwrap();
    rig.flush().await;
    let prefix = |text: &'static str| Filter::ColumnPrefix(text.into());
    let (min, max) = (Some("5000".into()), Some("5010".into()));
    for (filter, cells) in [
        (Filter::OneOf(vec![prefix("001"), prefix("998")]), 20),
        (Filter::MultipleColumnPrefix(vec!["001".into(), "0012".into(), "998".into()]), 20),
        (Filter::AllOf(vec![regex(""), prefix("777")]), 10),
        (Filter::ColumnRange { min, min_inclusive: false, max, max_inclusive: true }, 10),
        (Filter::ColumnPaginationFrom { limit: 7, qualifier: "9000".into() }, 7),
    ] {
        let (rows, cost) = measure(&table, Scan::new().filter(&filter)).await;
        assert_eq!(rows[0].cells().count(), cells, "{filter:?}");
        assert!(cost.blocks_read < 12, "{filter:?}: {cost:?}");
    }
}

fn random_key(random: &mut Rng) -> Bytes {
    (0..random.usize(1..5))
        .map(|_| random.choice([0, 1, 2, 0xFF]).unwrap())
        .collect::<Vec<_>>()
        .into()
}

type Meaning = Box<dyn Fn(&[u8]) -> bool>;

/// A filter of keys alone, and what it means.
fn random_key_filter(random: &mut Rng, depth: u32) -> (Filter, Meaning) {
    let (key, other) = (random_key(random), random_key(random));
    match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => (Filter::Prefix(key.clone()), Box::new(move |row| row.starts_with(&key))),
        1 => {
            let filter =
                Filter::Row(compare(CompareOp::Greater, Comparator::BinaryPrefix(key.clone())));
            (filter, Box::new(move |row| row > &key[..] && !row.starts_with(&key)))
        }
        2 => {
            let ranges =
                vec![KeyRange::prefix(&key), KeyRange::between((&key, false), (&other, true))];
            (
                Filter::MultiRowRange(ranges.clone()),
                Box::new(move |row| ranges.iter().any(|it| it.contains(row))),
            )
        }
        3 => {
            let mask: Bytes = key.iter().map(|_| random.u8(..2)).collect::<Vec<_>>().into();
            let filter = Filter::FuzzyRow(vec![FuzzyKey { key: key.clone(), mask: mask.clone() }]);
            let len = key.len();
            (
                filter,
                Box::new(move |row| {
                    (0..len.min(row.len())).all(|at| mask[at] == 1 || row[at] == key[at])
                }),
            )
        }
        kind => {
            let (one, first) = random_key_filter(random, depth - 1);
            let (other, second) = random_key_filter(random, depth - 1);
            match kind {
                4 => (
                    Filter::AllOf(vec![one, other]),
                    Box::new(move |row| first(row) && second(row)),
                ),
                _ => (
                    Filter::OneOf(vec![one, other]),
                    Box::new(move |row| first(row) || second(row)),
                ),
            }
        }
    }
}

#[tokio::test]
async fn seeking_skips_no_row_that_passes_in_either_direction() {
    let rig = Rig::new().await;
    let table =
        split_table(&rig, FamilySchema::new("f").block_size(1024), &["\x01", "\x02\x01"]).await;
    let mut random = Rng::with_seed(0);
    let mut stored = std::collections::BTreeSet::new();
    for round in 0..3 {
        if round > 0 {
            rig.flush().await;
        }
        let keys: Vec<_> = (0..150).map(|_| random_key(&mut random)).collect();
        table.batch(keys.iter().map(|key| put(key, [0; 100]))).await;
        stored.extend(keys);
    }
    for _ in 0..200 {
        let (filter, passes) = random_key_filter(&mut random, 2);
        let mut expected: Vec<_> = stored.iter().filter(|key| passes(key)).collect();
        let scan = Scan::new().fetch_size(random.choice([7, 1000]).unwrap()).filter(&filter);
        for scan in [scan.clone(), scan.reverse()] {
            let rows = table.scan(scan).collect_rows().await.unwrap();
            assert_eq!(rows.iter().map(Row::key).collect::<Vec<_>>(), expected, "{filter:?}");
            expected.reverse();
        }
    }
}

#[tokio::test]
async fn comparators_read_numbers_bits_and_text() {
    use {Comparator::*, CompareOp::*};
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let bit = |op| Bit { value: vec![0b01].into(), op };
    // 1.50 with a scale of 2, and -1 with a scale of -3.
    let (one_and_a_half, minus_thousand) = (b"\0\0\0\x02\0\x96", b"\xFF\xFF\xFF\xFD\xFF");
    let cases: [(&[u8], _, _, _); 16] = [
        (&(-2i64).to_be_bytes(), Less, Long(1), true),
        (one_and_a_half, Equal, BigDecimal("1.5".into()), true),
        (minus_thousand, Less, BigDecimal("-999.9".into()), true),
        (minus_thousand, Greater, BigDecimal("-1e2000000000".into()), true),
        (b"abcd", Equal, BinaryComponent { value: "bc".into(), offset: 1 }, true),
        (b"ab", Less, BinaryComponent { value: "x".into(), offset: 9 }, true),
        (b"", NotEqual, Null, true),
        (&[0b10], Equal, bit(BitOp::And), false),
        (&[0b01], Equal, bit(BitOp::Xor), false),
        (&[0, 1], Equal, bit(BitOp::Or), false),
        ("ÉCOLE".as_bytes(), Equal, Substring("éc".into()), true),
        (b"a\n\xFFb", Equal, RegexString("^a..b$".into()), true),
        ("٣".as_bytes(), Equal, RegexString(r"\d".into()), false),
        (b"a.b<", Equal, RegexString(r"\Qa.b\E\<".into()), true),
        (b"x7", Equal, RegexString(r"^[\w-]{2}$".into()), true),
        (b"x", NoOp, Comparator::binary("x"), false),
    ];
    for (value, op, comparator, expected) in cases {
        table.put(put("r", value)).await.unwrap();
        let filter = Filter::Value(compare(op, comparator));
        assert_eq!(table.exists(Get::new("r").filter(&filter)).await, Ok(expected), "{filter:?}");
    }
    let error = table.get(Get::new("r").filter(&Filter::Value(compare(Less, Long(1))))).await;
    let cause = "filtering row 'r': i64 takes 8 byte(s), but the value has 1";
    assert_eq!(error, Err(Error::WrongType(cause.into())));
}

#[tokio::test]
async fn a_random_row_filter_passes_its_share() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch((0..2000u32).map(|row| put(row, "").cell("f", "other", ""))).await;
    let sample = Filter::AllOf(vec![Filter::RandomRow(0.5), Filter::Page(5000)]);
    let rows = table.scan(Scan::new().filter(&sample)).collect_rows().await.unwrap();
    assert!((800..1200).contains(&rows.len()), "{} rows", rows.len());
    assert!(rows.iter().all(|row| row.cells().count() == 2));
}

#[tokio::test]
async fn a_mutation_can_depend_on_a_filter() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let both = Filter::AllOf(vec![
        Filter::column_equals("f", "a", "1"),
        Filter::column_equals("f", "b", "2"),
    ]);
    let guarded = |value| minke::Mutation::from(put("r", value)).when(Condition::passes(&both));
    let set = |column, value| Put::new("r").cell("f", column, value).into();
    table
        .batch([
            guarded("no row"),
            set("a", "1"),
            guarded("no b"),
            set("b", "3"),
            guarded("wrong b"),
        ])
        .await;
    assert_eq!(text(&table, "r").await, None);
    table.batch([set("b", "2"), guarded("applied")]).await;
    assert_eq!(text(&table, "r").await.unwrap(), "applied");
}

#[tokio::test]
async fn a_scan_that_matches_nothing_answers_as_it_goes() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch((0..3000u32).map(|row| put(row, [b'a'; 4000]))).await;
    let (rows, cost) = measure(&table, Scan::new().filter(&regex("b"))).await;
    assert_eq!((rows.len(), cost.rows_read), (0, 3000));
    // Each request has its own timeout, and gives its thread back.
    assert!(cost.requests >= 4, "{cost:?}");
}

#[tokio::test]
async fn a_filter_past_a_limit_or_malformed_is_refused_with_its_cause() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "")).await.unwrap();
    let nest = |depth| (1..depth).fold(Filter::Page(1), |inner, _| Filter::AllOf(vec![inner]));
    assert_eq!(keys(&table, Scan::new().filter(&nest(100))).await, ["r"]);
    let less = |comparator| Filter::Row(compare(CompareOp::Less, comparator));
    for (filter, cause) in [
        (nest(101), "nested more than 100 deep"),
        (Filter::OneOf(vec![Filter::FirstKeyOnly; 10_000]), "more than 10000 parts"),
        (Filter::prefix(vec![0; 3 << 20]), "the filter is too large"),
        (regex(&"a".repeat(20_000)), "regular expressions is too large"),
        (regex("((a{100}){100}){100}"), "exceeds size limit"),
        (regex("(unclosed"), "unclosed group"),
        (regex("(?=x)"), "look-around"),
        (Filter::OneOf(vec![regex("a"); 65]), "at most 64 regular expressions"),
        (less(Comparator::Substring("x".into())), "take only = and !="),
        (less(Comparator::BigDecimal("ten".into())), "'ten' is not a decimal number"),
        (
            Filter::FuzzyRow(vec![FuzzyKey { key: "ab".into(), mask: "\0".into() }]),
            "a mask of its own length",
        ),
    ] {
        let errors = [
            table.scan(Scan::new().filter(&filter)).next_row().await.unwrap_err(),
            table.get(Get::new("r").filter(&filter)).await.unwrap_err(),
            table.check_and_put(Condition::passes(&filter), put("r", "x")).await.unwrap_err(),
        ];
        assert!(errors.iter().all(|error| error.to_string().contains(cause)), "{errors:?}");
    }
}
