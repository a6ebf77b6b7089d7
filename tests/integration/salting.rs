//! A salted table reads as a plain one does.

use minke::keys::Salt;
use minke::{Comparison, Filter, FuzzyKey, KeyRange, Scan, TableSchema};

use crate::rig::{Rig, put};

#[tokio::test]
async fn a_merged_scan_equals_the_scan_of_an_unsalted_table() {
    let mut rng = fastrand::Rng::with_seed(7);
    let key = |rng: &mut fastrand::Rng, least: usize| -> Vec<u8> {
        (0..rng.usize(least..5)).map(|_| [0, 1, b'a', 0xFF][rng.usize(..4)]).collect()
    };
    let rig = Rig::new().await;
    let plain = rig.create("f").await;
    let puts: Vec<_> = (0..300).map(|_| key(&mut rng, 1)).collect();
    let write = |row: Vec<u8>, value: &[u8]| put(row, value).cell("f", "second", "");
    plain.batch(puts.iter().map(|key| write(key.clone(), key))).await;

    for (buckets, scans) in [(1, 30), (5, 300), (256, 20)] {
        let (salt, name) = (Salt::new(buckets).unwrap(), format!("salted{buckets}"));
        let splits: Vec<_> = salt.split_keys().into_iter().take(6).collect();
        rig.admin().create_split_table(TableSchema::new(&name).family("f"), &splits).await.unwrap();
        let salted = rig.connection.table(&name);
        salted.batch(puts.iter().map(|key| write(salt.key(key), key))).await;
        for _ in 0..scans {
            let mut scan = Scan::new();
            for _ in 0..rng.usize(..5) {
                scan = match rng.u8(..9) {
                    0 => scan.start(key(&mut rng, 0)),
                    1 => scan.start_after(key(&mut rng, 0)),
                    2 => scan.stop(key(&mut rng, 0)),
                    3 => scan.stop_inclusive(key(&mut rng, 0)),
                    4 => scan.prefix(&key(&mut rng, 2)[..rng.usize(..3)]),
                    5 => scan.limit(rng.u64(..20)),
                    6 => scan.pieces(1),
                    _ => scan.reverse(),
                };
            }
            let merged = salt.scan(&salted, scan.clone()).collect_rows().await;
            assert_eq!(merged, plain.scan(scan.clone()).collect_rows().await, "{scan:?}");
        }
    }
}

#[tokio::test]
async fn a_filter_means_what_it_does_without_salt_or_is_refused() {
    let (rig, salt) = (Rig::new().await, Salt::new(4).unwrap());
    let (plain, salted) = (rig.create("f").await, rig.connection.table("salted"));
    rig.admin().create_table(TableSchema::new("salted").family("f")).await.unwrap();
    let keys = (0..30).map(|number| format!("{number:02}"));
    plain.batch(keys.clone().map(|key| put(&key, &key))).await;
    salted.batch(keys.map(|key| put(salt.key(&key), &key))).await;

    let value = || Filter::Value(Comparison::equal("07"));
    let ranges = vec![KeyRange::between(("", true), ("03", true)), KeyRange::after("25")];
    let fuzzy = FuzzyKey { key: "?5".into(), mask: vec![1, 0].into() };
    for filter in [
        Filter::prefix("1"),
        Filter::InclusiveStop("12".into()),
        Filter::MultiRowRange(ranges),
        Filter::FuzzyRow(vec![fuzzy]),
        Filter::Row(Comparison::equal("12")),
        Filter::OneOf(vec![value(), Filter::Skip(Filter::prefix("2").into())]),
    ] {
        for scan in [Scan::new().filter(&filter), Scan::new().filter(&filter).reverse()] {
            let merged = salt.scan(&salted, scan.clone()).collect_rows().await;
            assert_eq!(merged, plain.scan(scan).collect_rows().await, "{filter:?}");
        }
    }
    for text in [
        "PageFilter(3)",
        "WHILE ValueFilter(<, 'binary:07')",
        "KeyOnlyFilter() AND RowFilter(=, 'regexstring:^1')",
    ] {
        let scan = Scan::new().filter(&text.parse().unwrap());
        let refused = salt.scan(&salted, scan).collect_rows().await.unwrap_err();
        assert!(refused.to_string().contains("a salted scan cannot"), "{refused}");
    }
}
