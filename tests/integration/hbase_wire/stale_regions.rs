//! Calls that name a region which a split or a merge has replaced.

use minke::TableSchema;

use super::rig;
use super::wire::{Client, bytes, increment, message, number, regions};
use crate::rig::{Ending, Rig, put};

/// 100 rows from "00" on, in regions that begin at "", "25" and "50".
async fn three_regions() -> Rig {
    let rig = rig().await;
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &["25", "50"]).await.unwrap();
    rig.table().batch((0..100).map(|row| put(format!("{row:02}"), ""))).await;
    rig
}

async fn merge_all(rig: &Rig) {
    let regions = rig.admin().list_regions("t").await.unwrap();
    rig.admin().merge_regions(&Vec::from_iter(regions.iter().map(|it| it.id))).await.unwrap();
}

/// `row` is the key at which the client takes the region to begin.
async fn row_count(rig: &Rig, region: &[u8], row: &str) -> Result<u64, String> {
    let call = [bytes(1, row), bytes(2, "AggregateService"), bytes(3, "GetRowNum"), bytes(4, "")];
    let request = [region.into(), message(2, &call)];
    let response = Client::of(rig).await.ask("ExecService", &request).await?;
    Ok(response.one(2).one(2).one(1).number())
}

#[tokio::test]
async fn an_aggregate_is_of_the_keys_that_the_named_region_had() {
    let rig = three_regions().await;
    let named = regions(&rig).await;
    for change in ["split", "snapshot", "merge"] {
        match change {
            "split" => rig.admin().split_table_at("t", "75").await.unwrap(),
            "snapshot" => rig.admin().snapshot("t", "s").await.unwrap(),
            _ => merge_all(&rig).await,
        }
        for (region, (row, rows)) in named.iter().zip([("", 25), ("25", 25), ("50", 50)]) {
            assert_eq!(row_count(&rig, region, row).await, Ok(rows), "{change}");
        }
    }
}

#[tokio::test]
async fn an_aggregate_that_could_count_rows_twice_or_miss_them_is_not_retried() {
    let mut rig = three_regions().await;
    let before = regions(&rig).await;
    merge_all(&rig).await;
    // A client that has found the merged region in place of its second.
    let refusal = row_count(&rig, &regions(&rig).await[0], "25").await.unwrap_err();
    assert!(refusal.contains("DoNotRetryIOException: regions were merged"), "{refusal}");

    rig.restart(Ending::Clean).await;
    let refusal = row_count(&rig, &before[0], "").await.unwrap_err();
    assert!(refusal.contains("DoNotRetry") && refusal.contains("no longer exists"), "{refusal}");
}

#[tokio::test]
async fn other_calls_send_the_client_to_look_again() {
    let rig = three_regions().await;
    let (mut client, region) = (Client::of(&rig).await, regions(&rig).await.remove(2));
    let opened = client.ask("Scan", &[region.clone(), number(4, 1)]).await.unwrap();
    merge_all(&rig).await;
    let (gone, get) = (region, [bytes(1, "60")]);
    for (method, request, exception) in [
        ("Get", vec![gone.clone(), message(2, &get)], "NotServingRegion"),
        ("Mutate", vec![gone.clone(), increment(1)], "NotServingRegion"),
        (
            "Multi",
            vec![message(1, &[gone.clone(), message(3, &[message(3, &get)])])],
            "NotServingRegion",
        ),
        ("Scan", vec![gone.clone()], "NotServingRegion"),
        ("Scan", vec![number(3, opened.one(2).number()), number(4, 1)], "NotServingRegion"),
        ("FlushRegion", vec![gone.clone()], "UnknownRegion"),
        ("CompactRegion", vec![gone.clone()], "UnknownRegion"),
        ("MoveRegion", vec![gone.clone()], "UnknownRegion"),
        ("GetRegionInfo", vec![gone], "UnknownRegion"),
    ] {
        let response = client.text(method, &request).await;
        assert!(response.contains(exception), "{method}: {response}");
    }
}
