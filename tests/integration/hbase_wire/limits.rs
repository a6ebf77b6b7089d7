//! A list that is too long is refused or served whole, and never cut short.

use minke::limits::{MAX_ACTIONS, MAX_INITIAL_REGIONS, MAX_MERGED_REGIONS};
use minke::{Get, TableSchema};

use super::rig;
use super::wire::{Client, bytes, increment, message, number, region, regions};

fn table_name(name: &str) -> Vec<u8> {
    message(1, &[bytes(1, "default"), bytes(2, name)])
}

#[tokio::test]
async fn a_merge_of_too_many_regions_is_refused() {
    let rig = rig().await;
    let keys: Vec<_> = (10..29).map(|key| key.to_string()).collect();
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &keys).await.unwrap();
    let (mut client, all) = (Client::of(&rig).await, regions(&rig).await);
    let refusal = client.ask("MergeTableRegions", &all).await.unwrap_err();
    assert!(refusal.contains("at most 16 regions"), "{refusal}");
    assert_eq!(regions(&rig).await, all);
    client.ask("MergeTableRegions", &all[..MAX_MERGED_REGIONS]).await.unwrap();
    assert_eq!(regions(&rig).await.len(), 5);
}

#[tokio::test]
async fn a_table_of_too_many_regions_is_refused() {
    let rig = rig().await;
    let mut request = vec![message(1, &[table_name("t"), message(3, &[bytes(1, "f")])])];
    request.extend((0..MAX_INITIAL_REGIONS).map(|key| bytes(2, key.to_string())));
    let refusal = Client::of(&rig).await.ask("CreateTable", &request).await.unwrap_err();
    assert!(refusal.contains("at most 10000 regions"), "{refusal}");
}

#[tokio::test]
async fn every_family_of_a_flush_must_exist() {
    let rig = rig().await;
    rig.create("f").await;
    let request = [table_name("t"), bytes(2, "f"), bytes(2, "absent")];
    let refusal = Client::of(&rig).await.ask("FlushTable", &request).await.unwrap_err();
    assert!(refusal.contains("no column family 'absent'"), "{refusal}");
}

#[tokio::test]
async fn a_batch_of_more_actions_than_one_request_takes_is_applied_whole() {
    let rig = rig().await;
    let (table, count) = (rig.create("f").await, MAX_ACTIONS as u64 + 5);
    let mut group = vec![region(&rig, "t").await];
    group.extend((0..count).map(|index| message(3, &[number(1, index), increment(index + 1)])));
    let response = Client::of(&rig).await.ask("Multi", &[message(1, &group)]).await.unwrap();
    let outcomes = response.one(1).all(1);
    let sums = outcomes.iter().map(|it| it.one(2).one(1).one(6).number());
    assert!(sums.eq(1..=count));
    let row = table.get(Get::new("a")).await.unwrap().unwrap();
    assert_eq!(row.get("f", "n"), Ok(Some(count)));
}
