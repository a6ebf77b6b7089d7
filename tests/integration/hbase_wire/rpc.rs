//! Calls in HBase's RPC, with their cells inline.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::storage::disk::Operation;
use minke::{Filter, Get, Quota, TableSchema};

use super::rig;
use super::wire::{Client, bytes, frame, increment, message, named, number, region};
use crate::rig::{Ending, Rig, eventually, put};
use crate::settle::settle;

async fn counter(rig: &Rig) -> i64 {
    let row = rig.table().get(Get::new("a")).await.unwrap();
    row.map_or(0, |row| row.get("f", "n").unwrap().unwrap())
}

#[tokio::test]
async fn a_nonce_applies_once_through_a_crash_a_flush_and_a_split() {
    let mut rig = rig().await;
    rig.create("f").await.put(put("z", "")).await.unwrap();
    let send = async |rig: &Rig, group, nonce| {
        let request = [region(rig, "t").await, increment(nonce), number(4, group)];
        Client::of(rig).await.call("Mutate", &request).await
    };
    let first = send(&rig, 1, 5).await;
    for (group, nonce) in [(1, 4), (2, 5), (1, 0), (1, 0)] {
        assert_ne!(send(&rig, group, nonce).await, first);
    }
    for step in 0..4 {
        match step {
            1 => rig.restart(Ending::PowerCut(1)).await,
            2 => rig.restart(Ending::Clean).await,
            3 => rig.admin().split_table_at("t", "m").await.unwrap(),
            _ => {}
        }
        assert_eq!((send(&rig, 1, 5).await, counter(&rig).await), (first.clone(), 5), "{step}");
    }
}

#[tokio::test]
async fn an_increment_that_java_sends_with_sync_wal_still_waits_for_the_disk() {
    let rig = Rig::with(|config| {
        super::on_free_ports(config);
        // Each tick syncs the log.
        config.tick = std::time::Duration::from_secs(3600);
    })
    .await;
    rig.create("f").await.put(put("a", "")).await.unwrap();
    let syncs = Arc::new(AtomicUsize::new(0));
    let counted = syncs.clone();
    rig.disk.intercept(move |operation, _| {
        counted.fetch_add((operation == Operation::Sync).into(), SeqCst);
        Ok(())
    });
    // Two parts of one message are merged. The second makes it a put, or leaves it an increment.
    for (kind, expected) in [(2, 0), (1, 1)] {
        let level = message(2, &[number(2, kind), number(6, 3)]);
        let request = [region(&rig, "t").await, increment(0), level];
        assert!(!Client::of(&rig).await.text("Mutate", &request).await.contains("Exception"));
        assert_eq!(syncs.load(SeqCst).min(1), expected);
    }
}

#[tokio::test]
async fn a_response_to_many_gets_is_bounded_however_often_it_repeats_their_keys() {
    let (rig, key) = (rig().await, "k".repeat(30_000));
    let row = (0..100u64).fold(minke::Put::new(&key[..]), |put, at| put.cell("f", at, ""));
    rig.create("f").await.put(row).await.unwrap();
    let gets = message(3, &[message(3, &[bytes(1, &key)])]).repeat(40);
    let request = message(1, &[region(&rig, "t").await, gets]);
    let response = Client::of(&rig).await.text("Multi", &[request]).await;
    assert!(response.len() < 20 << 20 && response.contains("RetryImmediatelyException"));
}

#[tokio::test]
async fn a_region_that_was_of_another_table_is_not_written() {
    let rig = rig().await;
    rig.create("f").await;
    let request = [region(&rig, "other").await, increment(1)];
    let response = Client::of(&rig).await.text("Mutate", &request).await;
    assert!(response.contains("NotServingRegionException"), "{response}");
    assert_eq!(counter(&rig).await, 0);
}

#[tokio::test]
async fn a_quota_makes_a_client_back_off() {
    let rig = rig().await;
    rig.create("f").await;
    rig.admin().set_quota("default", Quota::Requests, Some(1)).await.unwrap();
    let (mut client, request) = (Client::of(&rig).await, [region(&rig, "t").await, increment(0)]);
    assert!(!client.text("Mutate", &request).await.contains("Exception"));
    assert!(client.text("Mutate", &request).await.contains("RegionTooBusyException"));
}

#[tokio::test]
async fn a_scanner_ends_with_its_lease_or_a_call_out_of_order() {
    let rig = rig().await;
    rig.create("f").await.batch(["row1", "row2", "row3", "row4"].map(|row| put(row, ""))).await;
    let mut client = Client::of(&rig).await;
    for ending in ["OutOfOrderScannerNextException", "UnknownScannerException"] {
        // After the header and the length of the response comes the scanner's id.
        let opened = client.call("Scan", &[region(&rig, "t").await]).await;
        let length = opened[5..].iter().position(|byte| *byte < 0x80).unwrap();
        let scanner = [&[3 << 3], &opened[5..=5 + length]].concat();
        assert!(client.text("Scan", &[scanner.clone(), number(6, 0)]).await.contains("row2"));
        if ending.starts_with("Unknown") {
            rig.advance(60_000);
            // Polling with calls would renew the lease.
            settle().await;
        }
        let response = client.text("Scan", &[scanner, number(6, 0)]).await;
        assert!(response.contains(ending), "{response}");
    }
}

#[tokio::test]
async fn meta_finds_the_region_of_keys_that_sort_before_a_comma_or_have_one() {
    let rig = rig().await;
    let starts = ["", "a", "a\0", "a!", "a,", "a,9", "b"];
    for table in ["t", "t-", "s"] {
        let schema = TableSchema::new(table).family("f");
        rig.admin().create_split_table(schema, &starts[1..]).await.unwrap();
    }
    let mut client = Client::of(&rig).await;
    for row in
        starts.iter().flat_map(|start| ["", "\0", " ", ",", "z"].map(|end| [start, end].concat()))
    {
        let region = rig.admin().locate_region("t", &row[..]).await.unwrap();
        let scan = [bytes(3, format!("t,{row},99999999999999")), number(15, 1)];
        let found = client.text("Scan", &[named("hbase:meta,,1"), message(2, &scan)]).await;
        let start = str::from_utf8(&region.range.start).unwrap();
        assert!(found.contains(&format!("t,{start},{}.", region.id)), "{row:?}: {found:?}");
    }
}

#[tokio::test]
async fn a_small_message_of_very_many_parts_is_refused() {
    let rig = rig().await;
    let mut client = Client::of(&rig).await;
    let response = client.text("Multi", &[bytes(1, "").repeat(1 << 20)]).await;
    assert!(response.contains("the MultiRequest has too many parts"), "{response}");
    let skip = |inner| {
        [bytes(1, "org.apache.hadoop.hbase.filter.SkipFilter"), bytes(2, bytes(1, inner))].concat()
    };
    let filter = (0..2000).fold(Vec::new(), |inner, _| skip(inner));
    let get = message(2, &[bytes(1, "t"), bytes(4, filter)]);
    let response = client.text("Get", &[named("hbase:meta,,1"), get]).await;
    assert!(response.contains("more than 100 levels"), "{response}");
}

#[tokio::test]
async fn every_damaged_request_is_answered() {
    let rig = rig().await;
    let table = rig.create("f").await;
    table.put(put("a", "v")).await.unwrap();
    let class = |name: &str, fields: &[Vec<u8>]| {
        [bytes(1, format!("org.apache.hadoop.hbase.filter.{name}")), message(2, fields)].concat()
    };
    let comparator = class("BinaryComparator", &[bytes(1, bytes(1, "v"))]);
    let value = class("ValueFilter", &[message(1, &[number(1, 2), bytes(2, &comparator)])]);
    let filter = class(
        "FilterList",
        &[number(1, 1), bytes(2, value), bytes(2, class("PageFilter", &[number(1, 3)]))],
    );
    let (region, column) = (region(&rig, "t").await, [bytes(1, "f"), bytes(2, "q")]);
    let get = [bytes(1, "a"), message(2, &column), bytes(4, &filter), number(8, 2), number(9, 0)];
    let condition =
        [bytes(1, "a"), bytes(2, "f"), bytes(3, "q"), number(4, 2), bytes(5, &comparator)];
    let scan =
        message(2, &[bytes(3, "a"), bytes(5, &filter), number(9, 1), number(10, 1), number(15, 0)]);
    let actions =
        [region.clone(), bytes(3, increment(0)), message(3, &[number(1, 1), message(3, &get)])];
    let name = message(1, &[bytes(1, "default"), bytes(2, "u")]);
    let family = message(3, &[bytes(1, "f"), message(2, &[bytes(1, "TTL"), bytes(2, "9")])]);
    let good = [
        ("Get", [region.clone(), message(2, &get)].concat()),
        ("Mutate", [region.clone(), increment(0), message(3, &condition)].concat()),
        ("Multi", message(1, &actions)),
        ("Scan", [region, scan, number(4, 9), number(5, 1), number(7, 1)].concat()),
        (
            "Scan",
            [
                named("hbase:meta,,1"),
                message(2, &[bytes(3, "t,a,1"), bytes(4, "t ,,")]),
                number(5, 1),
                number(4, 1),
            ]
            .concat(),
        ),
        ("CreateTable", message(1, &[name, family])),
    ];
    let (mut client, mut random) = (Client::of(&rig).await, fastrand::Rng::with_seed(1));
    for (method, parameter) in &good {
        let response = client.text(method, std::slice::from_ref(parameter)).await;
        assert!(!response.contains("Exception"), "{response}");
        for _ in 0..400 {
            let mut damaged = parameter.clone();
            let at = random.usize(..damaged.len());
            damaged[at] =
                [random.u8(..), damaged[at] ^ 1, damaged[at].wrapping_add(8), 0][random.usize(..4)];
            minke::fuzz_hbase(&frame(method, &damaged));
            client.call(method, &[damaged]).await;
        }
    }
    eventually("it served", async || table.exists(Get::new("a")).await == Ok(true)).await;
}

#[tokio::test]
async fn the_filter_and_the_condition_that_only_hbase_had() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let row = ["a", "b", "c"].iter().fold(minke::Put::new("r"), |put, name| {
        put.cell("f", *name, &name[..(*name == "b").into()])
    });
    table.put(row).await.unwrap();
    for (qualifiers, count) in [(vec!["c", "b"], 2), (vec!["a"], 1), (vec!["z"], 3)] {
        let filter = Filter::UpToQualifier(qualifiers.into_iter().map(Into::into).collect());
        let row = table.get(Get::new("r").filter(&filter)).await.unwrap().unwrap();
        assert_eq!(row.cells().count(), count);
    }
    for (qualifier, holds) in [("a", true), ("b", false), ("z", true)] {
        let condition = minke::Condition::absent_or_empty("f", qualifier);
        assert_eq!(table.check_and_put(condition, put("r", "")).await, Ok(holds));
    }
}
