//! What HBase 1's clients would misread. `scripts/check/java-clients --only old` runs a real one.

use minke::Put;

use super::rig;
use super::wire::{Client, Fields, bytes, increment, message, number, region};
use crate::rig::{Rig, put};

/// The flags by which a client says that it takes partial rows and heartbeats.
fn modern_flags() -> Vec<u8> {
    [number(7, 1), number(8, 1)].concat()
}

fn filter(class: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    message(5, &[bytes(1, format!("org.apache.hadoop.hbase.filter.{class}")), message(2, fields)])
}

/// The number of cells in each result of a scan's response with a cell block.
fn cell_counts(response: &Fields) -> Vec<u64> {
    response.all(1).iter().map(Fields::number).collect()
}

async fn with_rows(count: usize, value_bytes: usize) -> Rig {
    let rig = rig().await;
    let rows = (0..count).map(|row| put(format!("row{row}"), vec![7; value_bytes]));
    assert!(rig.create("f").await.batch(rows).await.iter().all(Result::is_ok));
    rig
}

#[tokio::test]
async fn a_get_has_its_cells_in_the_message_for_clients_before_1_3() {
    let rig = with_rows(1, 1).await;
    let request = [region(&rig, "t").await, message(2, &[bytes(1, "row0")])];
    for (version, inline) in
        [("1.2.6", 1), ("1.2.0-cdh5.16", 1), ("", 1), ("1.3.0", 0), ("2.0.0", 0)]
    {
        let response = Client::java(&rig, version).await.ask("Get", &request).await.unwrap();
        assert_eq!(response.one(1).all(1).len(), inline, "{version}");
    }
}

#[tokio::test]
async fn a_small_scan_gets_whole_rows_and_is_told_that_there_are_more() {
    let rig = with_rows(1, 1).await;
    let wide = (0..30u32).fold(Put::new("a"), |row, at| row.cell("f", at, vec![7; 100_000]));
    rig.table().put(wide).await.unwrap();
    let request = [region(&rig, "t").await, number(4, 100), number(5, 1), modern_flags()];
    let response = Client::java(&rig, "1.2.6").await.ask("Scan", &request).await.unwrap();
    assert_eq!((cell_counts(&response), response.one(8).number()), (vec![30], 1));
    // gohbase gives no version, and wants no more after closing its scanner.
    let response = Client::java(&rig, "").await.ask("Scan", &request).await.unwrap();
    assert_eq!((cell_counts(&response), response.one(8).number()), (vec![30], 0));
}

#[tokio::test]
async fn a_scanner_that_has_ended_stays_for_a_client_that_calls_it_again() {
    let rig = with_rows(5, 1).await;
    let mut client = Client::java(&rig, "1.2.6").await;
    let scan = message(2, &[filter("PageFilter", &[number(1, 2)])]);
    let opened = client.ask("Scan", &[region(&rig, "t").await, scan, number(4, 0)]).await.unwrap();
    let next = [number(3, opened.one(2).number()), number(4, 3), modern_flags()];
    assert_eq!(cell_counts(&client.ask("Scan", &next).await.unwrap()), [1, 1]);
    let last = client.ask("Scan", &next).await.unwrap();
    assert_eq!((cell_counts(&last), last.one(3).number()), (vec![], 0));
}

#[tokio::test]
async fn a_client_that_takes_a_short_response_for_the_end_gets_all_that_it_asked_for() {
    let rig = with_rows(8, 500_000).await;
    let request = [region(&rig, "t").await, number(4, 7)];
    let response = Client::java(&rig, "").await.ask("Scan", &request).await.unwrap();
    assert_eq!(cell_counts(&response), [1; 7]);
}

#[tokio::test]
async fn every_form_of_a_fuzzy_mask_means_the_same() {
    let rig = with_rows(3, 1).await;
    let mut client = Client::java(&rig, "1.2.6").await;
    for (key, mask, rows) in [
        ("?ow1", [1, 0, 0, 0], 1),
        ("?ow1", [2, 255, 255, 255], 1),
        ("?ow1", [0, 255, 255, 255], 1),
        ("row1", [0; 4], 1),
        ("????", [2; 4], 3),
    ] {
        let fuzzy = filter("FuzzyRowFilter", &[message(1, &[bytes(1, key), bytes(2, mask)])]);
        let request = [region(&rig, "t").await, message(2, &[fuzzy]), number(4, 9)];
        let response = client.ask("Scan", &request).await.unwrap();
        assert_eq!(cell_counts(&response).len(), rows, "{mask:?}");
    }
}

#[tokio::test]
async fn zookeeper_shows_whether_a_table_is_enabled() {
    let rig = with_rows(1, 1).await;
    let address = rig.server().zookeeper_address().unwrap().to_string();
    let zookeeper = zookeeper_client::Client::connect(&address).await.unwrap();
    let state = async || zookeeper.get_data("/hbase/table/t").await.map(|(content, _)| content);
    assert!(state().await.unwrap().ends_with(b"PBUF\x08\x00"));
    rig.admin().disable_table("t").await.unwrap();
    assert!(state().await.unwrap().ends_with(b"PBUF\x08\x01"));
    rig.admin().drop_table("t").await.unwrap();
    assert_eq!(state().await, Err(zookeeper_client::Error::NoNode));
}

#[tokio::test]
async fn another_codec_or_a_compressor_is_refused_in_the_answer_to_each_call() {
    let rig = rig().await;
    for (field, exception) in [(3, "UnsupportedCellCodec"), (4, "UnsupportedCompressionCodec")] {
        let mut client = Client::with_header(&rig, &[bytes(field, "other")]).await;
        for _ in 0..2 {
            assert!(client.ask("IsMasterRunning", &[]).await.unwrap_err().contains(exception));
        }
    }
}

/// Clients from 1.3 to 2.3 look at the verdict only if the actions have no results.
#[tokio::test]
async fn a_condition_beside_the_actions_is_answered_by_its_verdict_alone() {
    let rig = with_rows(1, 1).await;
    let class = bytes(1, "org.apache.hadoop.hbase.filter.NullComparator");
    let is_absent = message(
        3,
        &[bytes(1, "a"), bytes(2, "f"), bytes(3, "n"), number(4, 2), message(5, &[class])],
    );
    let actions = message(1, &[region(&rig, "t").await, number(2, 1), bytes(3, increment(0))]);
    let (mut client, request) = (Client::java(&rig, "1.4.14").await, [actions, is_absent]);
    for is_applied in [1, 0] {
        let response = client.ask("Multi", &request).await.unwrap();
        let results = response.one(1).one(1).all(2);
        assert_eq!((response.one(2).number(), results.len()), (is_applied, 0));
    }
}
