//! A bulk load leaves, and says, what a plain import does.

use std::collections::HashSet;
use std::process::{Command, Stdio};

use fastrand::Rng;
use minke::{BloomFilter, Delete, FamilySchema, Get, Mutation, Put, Scan, TableSchema};
use serde_json::json;

use super::{BULK, command, import, key, lines, loaded, report, schema, with_table};
use crate::rig::{EPOCH, Rig, eventually};
use crate::tool::Ran;

const SMALL_SORT: &str = "--bulk --sort-memory 64KiB";

fn random_key(random: &mut Rng) -> String {
    format!("{}{}", ["", "a longer start, ", "é"][random.usize(..3)], random.usize(..250))
}

/// One of a few in the last minute, and never on the edge of a TTL.
fn random_time(random: &mut Rng) -> u64 {
    EPOCH - 5_000 - 10_000 * random.u64(..6)
}

/// The options, and the file. `f` keeps several versions, and how many of them a plain import makes
/// of one cell without timestamps depends on its pace, so no such cell is repeated there.
fn random_file(format: u64, random: &mut Rng) -> (&'static str, Vec<String>) {
    let (mut stamped, mut file) = (HashSet::new(), Vec::new());
    for line in 0..1200 {
        let (key, time) = (random_key(random), random_time(random));
        let values: [_; 3] = std::array::from_fn(|at| match random.usize(..8) {
            0 if at > 0 => String::new(),
            1 if at > 0 => "NA".into(),
            2 => format!(" {line}"),
            _ => format!("{line}.{at}"),
        });
        let [a, b, c] = &values;
        file.push(match format {
            0 => format!("{a},\"{key}\",{b},{c}"),
            1 => format!("{a}\t{key}\t{b}\t{c}"),
            2 => {
                let ttl = ["", "0", "80000", "200000"][random.usize(..4)];
                format!("{key}\t{a}\t{time}\t{b}\t{ttl}\t{c}")
            }
            _ => {
                let cell = |value| {
                    let (family, qualifier) =
                        (["f", "g"][random.usize(..2)], ["", "a", "a\0", "b"][random.usize(..4)]);
                    let may_lack_time = random.usize(..4) == 0
                        && (family == "g" || stamped.insert((key.clone(), qualifier)));
                    let timestamp = (!may_lack_time).then(|| random_time(random));
                    json!({"family": family, "qualifier": qualifier, "timestamp": timestamp, "value": value})
                };
                json!({"row": key, "cells": values.each_ref().map(cell)}).to_string()
            }
        });
    }
    if format == 0 {
        file.insert(0, "b,id,z,a".into());
    }
    let options = [
        "--key id --family g --null NA",
        "--columns g:b,HBASE_ROW_KEY,g:,g:a --null NA",
        "--columns HBASE_ROW_KEY,g:a,HBASE_TS_KEY,f:b,HBASE_CELL_TTL,f:a --null NA",
        "--format jsonl",
    ];
    (options[format as usize], file)
}

/// A table that has had puts and deletes, the last of them unflushed.
async fn used_table(seed: u64) -> Rig {
    let (rig, mut random) = (Rig::with(|it| it.flush_size = 8 << 10).await, Rng::with_seed(seed));
    let mut family = FamilySchema::new("f").versions(random.u32(2..5));
    family.bloom_filter = [BloomFilter::Row, BloomFilter::RowCol][random.usize(..2)];
    if random.bool() {
        (family.ttl_seconds, family.min_versions) = (Some(40), random.u32(..2));
    }
    let splits = &["2", "a longer start, 17"][..random.usize(..3)];
    let schema = TableSchema::new("t").family(family).family("g");
    rig.admin().create_split_table(schema, splits).await.unwrap();
    for _ in 0..2 {
        rig.flush().await;
        let write = |_| {
            let (key, time) = (random_key(&mut random), random_time(&mut random));
            match random.usize(..4) {
                0 => Mutation::from(Delete::row(key)),
                1 => Delete::new(key).version("f", "a", time).into(),
                _ => Put::new(key).cell_at("f", "a", time, "old").cell("g", "a", "old").into(),
            }
        };
        let writes: Vec<_> = (0..60).map(write).collect();
        assert!(rig.table().batch(writes).await.iter().all(Result::is_ok));
    }
    rig
}

/// Every version, with the server's own timestamps made equal.
async fn cells(rig: &Rig) -> Vec<String> {
    let rows = rig.table().scan(Scan::new().all_versions()).collect_rows().await.unwrap();
    let mut cells = Vec::new();
    for row in &rows {
        cells.extend(row.cells().map(|cell| {
            let [key, qualifier, value] =
                [row.key(), cell.qualifier, cell.value].map(minke::Escaped);
            format!("{key} {}:{qualifier} {} {value}", cell.family, cell.timestamp.min(EPOCH))
        }));
    }
    cells
}

async fn assert_equal([plain, bulk]: [&Rig; 2], context: &str) {
    let (plain, bulk) = (cells(plain).await, cells(bulk).await);
    assert_eq!(plain.iter().zip(&bulk).find(|(one, other)| one != other), None, "{context}");
    assert_eq!(plain.len(), bulk.len(), "{context}");
}

#[tokio::test]
async fn random_files_of_every_format_load_as_in_a_plain_import() {
    for seed in 0..12 {
        let (rigs, mut random) =
            ([&used_table(seed).await, &used_table(seed).await], Rng::with_seed(seed));
        let (options, mut file) = random_file(seed % 4, &mut random);
        let is_bad = seed / 4 == 1;
        if is_bad {
            file[random.usize(600..1200)] = "\"neither\" a record nor JSON".into();
        }
        let file = file.join(["\n", "\r\n"][random.usize(..2)]);
        let plain = import(rigs[0], options, &file);
        let bulk = import(rigs[1], &format!("{options} {SMALL_SORT}"), &file);
        assert_eq!(plain.status, Some(is_bad.into()), "{plain:?}");
        if is_bad {
            assert_eq!(bulk.stderr.lines().next(), plain.stderr.lines().next());
            assert_eq!(bulk.status, Some(1));
            assert_equal([&used_table(seed).await, rigs[1]], "nothing is loaded").await;
            continue;
        }
        assert_eq!(format!("{bulk:?}"), format!("{plain:?}"), "seed {seed}");

        assert_equal(rigs, &format!("seed {seed}")).await;
        rigs.iter().for_each(|rig| rig.advance(30_000));
        assert_equal(rigs, &format!("seed {seed}, later")).await;
        rigs[1].admin().major_compact("t").await.unwrap();
        assert_equal(rigs, &format!("seed {seed}, compacted")).await;
    }
}

#[tokio::test]
async fn a_row_larger_than_the_sorts_memory_is_merged_cell_by_cell() {
    let (rigs, mut random) =
        ([&with_table(&[]).await.0, &with_table(&[]).await.0], Rng::with_seed(1));
    let mut row = |key: &str, count: usize| {
        let cell = |number| {
            let qualifier = format!("{}{}", random.usize(..400), ["", "\0"][random.usize(..2)]);
            let (family, value) = (["f", "g"][random.usize(..2)], format!("{number:900}"));
            json!({"family": family, "qualifier": qualifier, "timestamp": random.u64(..5), "value": value})
        };
        format!("{}\n", json!({"row": key, "cells": (0..count).map(cell).collect::<Vec<_>>()}))
    };
    let file = [row("wide", 2600), row("x", 2), row("wide", 300), row("a", 2)].concat();
    let plain = import(rigs[0], "--format jsonl", &file).succeeded();
    let bulk = import(rigs[1], &format!("--format jsonl {SMALL_SORT}"), &file).succeeded();
    assert_eq!(bulk.stdout, plain.stdout);
    assert_equal(rigs, "").await;
}

#[tokio::test]
async fn a_large_load_into_one_region_ends_up_split_and_writable() {
    let rig = Rig::with(|it| (it.flush_size, it.max_file_size) = (4 << 10, 128 << 10)).await;
    rig.admin().create_table(schema()).await.unwrap();
    let ran = import(&rig, &format!("{BULK} --sort-memory 64KiB"), &lines(50_000)).succeeded();
    assert_eq!(ran.stdout, report(50_000));
    assert!(loaded(&rig.table()).await.into_iter().eq((0..50_000).map(key)));
    eventually("no region was too large", async || {
        let regions = rig.admin().list_regions("t").await.unwrap();
        regions.len() > 2 && regions.iter().all(|it| it.store_file_bytes <= 128 << 10)
    })
    .await;
    rig.table().put(Put::new("z").cell("f", "q", "")).await.unwrap();
    assert!(rig.table().exists(Get::new("z")).await.unwrap());
}

#[tokio::test]
async fn it_writes_nothing_to_the_log() {
    let (rig, table) = with_table(&[]).await;
    import(&rig, BULK, "a row,a value,a value\n").succeeded();
    assert!(table.exists(Get::new("a row")).await.unwrap());
    let mut files = rig.disk.files();
    files.retain(|_, bytes| bytes.windows(7).any(|it| it == b"a value"));
    assert!(files.keys().map(|name| name.ends_with(".store")).eq([true; 2]));
}

#[tokio::test]
async fn a_cell_that_the_server_would_refuse_is_a_bad_line() {
    let rig = Rig::with(|it| it.max_cell_size = 1 << 10).await;
    rig.admin().create_table(schema()).await.unwrap();
    let file = format!("1,1,1\n2,2,{}\n3,3,3\n", "x".repeat(1025));
    import(&rig, BULK, &file).failed_with("line 2: a cell is too large: 1025 bytes");
    assert_eq!(loaded(&rig.table()).await, [""; 0]);
}

#[tokio::test]
async fn a_sort_without_room_loads_nothing_and_leaves_nothing() {
    let ((rig, table), folder) = (with_table(&[]).await, tempfile::tempdir().unwrap());
    let (input, address) = (folder.path().join("input"), rig.server().address().to_string());
    std::fs::write(&input, lines(5000)).unwrap();
    let mut limited = Command::new("sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 8; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_minke"),
    ]);
    limited.args(["import", "t", input.to_str().unwrap(), "--connect", &address]);
    limited.args(BULK.split(' ')).args(["--sort-memory", "64KiB"]).env("TMPDIR", folder.path());
    let ran = Ran::wait_for(limited.stderr(Stdio::piped()).spawn().unwrap());
    ran.failed_with(&format!("cannot sort in {}: File too large", folder.path().display()));
    assert_eq!(loaded(&table).await, [""; 0]);

    let mut roomy = command(address, &format!("{BULK} --sort-memory 64KiB"), &lines(5000));
    Ran::wait_for(roomy.env("TMPDIR", folder.path()).spawn().unwrap()).succeeded();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_cell_beneath_a_version_with_its_own_ttl_is_refused_unless_that_is_replaced_too() {
    let (rig, table) = super::with_table(&[]).await;
    let (at, ttl) = (crate::rig::EPOCH, std::time::Duration::from_secs(60));
    table.put(minke::Put::new("r").cell_at("f", "q", at, "brief").ttl(ttl)).await.unwrap();
    let load = |lines: String| {
        super::import(&rig, "--bulk --columns HBASE_ROW_KEY,HBASE_TS_KEY,f:q", &lines)
    };
    load("r,5,beneath\n".into()).failed_with("with a TTL of its own; import without --bulk");
    load(format!("other,5,x\nr,5,beneath\nr,{at},lasting\n")).succeeded();
    assert_eq!(
        crate::rig::versions(&table, "r").await,
        [format!("lasting@{at}"), "beneath@5".into()]
    );
}
