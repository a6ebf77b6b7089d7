//! Reads of blocks that only shared storage has. The tests answer its calls in rounds, and count
//! how many overlap in each.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use minke::storage::disk::{Disk, LogFile, Operation, ReadAt, ReadPattern, RootSettings, Upload};
use minke::{
    Condition, Config, CoprocessorSpec, Error, FamilySchema, Filter, Get, Increment, Lookup,
    Mutation, Row, Scan, Table, TableSchema,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::Cluster;
use crate::coprocessors::Script;
use crate::faults::Gate;
use crate::hbase_wire::on_free_ports;
use crate::hbase_wire::wire::{self, bytes, message, number};
use crate::rig::{Rig, eventually, noise, put};
use crate::settle::settle;

/// Each row fills a block, and 128 blocks fill an index partition.
const BLOCK: usize = 1024;
const ROWS: u32 = 200;
const ALL: usize = usize::MAX;

#[derive(Default)]
struct Calls {
    /// Reads of store files that have held a thread.
    blocking: AtomicUsize,
    fetches: AtomicUsize,
    /// The fetches up to this number are answered.
    answered: watch::Sender<usize>,
    /// While this is set, the fetches of scans are not answered.
    holds_scans: watch::Sender<bool>,
}

/// A root, or a file of it, that has nothing at hand.
struct Distant<T: ?Sized>(Arc<T>, Arc<Calls>);

impl Disk for Distant<dyn Disk> {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.0.create(name, bytes)
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        self.0.upload(name)
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        self.0.open(name)
    }

    fn open_sized(&self, name: &str, _: u64) -> io::Result<Arc<dyn ReadAt>> {
        Ok(Arc::new(Distant(self.0.open(name)?, self.1.clone())))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.list(folder)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.0.delete(name)
    }

    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>> {
        self.0.open_log(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn describe(&self, name: &str) -> String {
        self.0.describe(name)
    }

    fn settings(&self) -> &'static RootSettings {
        self.0.settings()
    }
}

impl ReadAt for Distant<dyn ReadAt> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.1.blocking.fetch_add(1, SeqCst);
        self.0.read_at(buffer, offset)
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn fetch(
        self: Arc<Self>,
        range: Range<u64>,
        pattern: ReadPattern,
    ) -> BoxFuture<'static, io::Result<Bytes>> {
        Box::pin(async move {
            let number = self.1.fetches.fetch_add(1, SeqCst);
            self.1.answered.subscribe().wait_for(|answered| number < *answered).await.unwrap();
            let is_let_through = |holds: &bool| !holds || pattern == ReadPattern::Point;
            self.1.holds_scans.subscribe().wait_for(is_let_through).await.unwrap();
            let mut bytes = vec![0; (range.end - range.start) as usize];
            self.0.read_at(&mut bytes, range.start).map(|()| bytes.into())
        })
    }
}

/// One node, with the table `t`.
struct Cold {
    cluster: Cluster,
    calls: Arc<Calls>,
    table: Table,
}

fn key(row: u32) -> String {
    format!("{row:04}")
}

fn value(row: u32) -> Vec<u8> {
    noise(row.into(), BLOCK)
}

fn schema() -> TableSchema {
    TableSchema::new("t").family(FamilySchema::new("f").block_size(BLOCK as u32))
}

fn without_cache(config: &mut Config) {
    config.cache_share = 0.0;
}

fn with_least_memory(config: &mut Config) {
    (config.memory, config.max_cell_size) = (64 << 20, 1 << 20);
}

impl Cold {
    async fn start(schema: TableSchema, adjust: impl FnOnce(&mut Config)) -> Self {
        let (mut cluster, calls) = (Cluster::empty(), Arc::new(Calls::default()));
        (cluster.config.memory, cluster.config.flush_size) = (1 << 30, 64 << 20);
        adjust(&mut cluster.config);
        calls.answered.send_replace(ALL);
        cluster.try_add(|it| it.root = Arc::new(Distant(it.root.clone(), calls.clone()))).unwrap();
        cluster.until_enrolled().await;
        let table = cluster.create(schema, &[]).await;
        Self { cluster, calls, table }
    }

    /// Has this many rows in one file.
    async fn with_rows(rows: u32, adjust: impl FnOnce(&mut Config)) -> Self {
        let cold = Self::start(schema(), adjust).await;
        cold.store((0..rows).map(|row| put(key(row), value(row)))).await;
        cold
    }

    async fn store(&self, puts: impl Iterator<Item = minke::Put>) {
        self.table.batch(puts).await.into_iter().for_each(|it| drop(it.unwrap()));
        self.cluster.admin().await.flush("t").await.unwrap();
    }

    /// Checks that `work` makes exactly these rounds of overlapping fetches, and that no thread waits
    /// for storage. After a round of [`ALL`], it may make any.
    async fn in_rounds<T>(&self, rounds: &[usize], work: impl Future<Output = T>) -> T {
        let Calls { blocking, fetches, answered, .. } = &*self.calls;
        let (blocked_before, mut expected) = (blocking.load(SeqCst), fetches.load(SeqCst));
        answered.send_replace(expected);
        let answer = async {
            for &count in rounds.iter().take_while(|&&count| count != ALL) {
                expected += count;
                let what = format!("{count} fetches overlapped");
                eventually(&what, async || fetches.load(SeqCst) >= expected).await;
                settle().await;
                assert_eq!(fetches.load(SeqCst), expected, "in the round of {count}");
                answered.send_replace(expected);
            }
            answered.send_replace(ALL);
        };
        let (output, ()) = tokio::join!(work, answer);
        assert!(rounds.contains(&ALL) || fetches.load(SeqCst) == expected, "it fetched more");
        assert_eq!(blocking.load(SeqCst), blocked_before, "threads have waited");
        output
    }

    /// Reads these rows in one batch, and checks them.
    async fn check(&self, rows: impl Iterator<Item = u32> + Clone, get: impl Fn(Get) -> Get) {
        let read = self.table.batch(rows.clone().map(|row| get(Get::new(key(row))))).await;
        rows.zip(read).for_each(|(row, read)| check(row, read.unwrap().into_row()));
    }
}

fn check(row: u32, read: Option<Row>) {
    assert!(read.unwrap().value("f", "q") == Some(&value(row)), "row {row} differs");
}

#[tokio::test]
async fn the_gets_of_a_batch_wait_together_even_without_any_cache() {
    let cold = Cold::with_rows(ROWS, without_cache).await;
    cold.in_rounds(&[2, 200], cold.check(0..ROWS, |get| get)).await;
    // Compiling this takes a thread, which must not then fetch for one get after another.
    let filter: Filter = "RowFilter(=, 'regexstring:^0[0-9]+$')".parse().unwrap();
    cold.in_rounds(&[2, 200], cold.check(0..ROWS, |get| get.filter(&filter))).await;
}

#[tokio::test]
async fn a_batch_that_is_warm_at_first_still_waits_together() {
    let cold = Cold::with_rows(ROWS, |_| {}).await;
    cold.in_rounds(&[1, 1], cold.check(0..1, |get| get)).await;
    // These are too many for the connection's thread.
    let rows = std::iter::repeat_n(0, 1500).chain(1..101);
    cold.in_rounds(&[100], cold.check(rows.clone(), |get| get)).await;
    cold.in_rounds(&[], cold.check(rows, |get| get)).await;
}

#[tokio::test]
async fn single_gets_of_one_connection_overlap_and_share_their_fetches() {
    let cold = Cold::with_rows(ROWS, without_cache).await;
    let get = async |row| check(row, cold.table.get(Get::new(key(row))).await.unwrap());
    cold.in_rounds(&[1, 50], join_all((0..200).map(|it| get(it % 50)))).await;
}

#[tokio::test]
async fn a_read_fetches_from_all_its_files_at_once() {
    let cold = Cold::start(schema().family("g"), |config| {
        (config.compaction_threshold, config.cache_share) = (10, 0.0);
    })
    .await;
    for file in 0..5u32 {
        // The last file has rows on both sides, and its Bloom filter spares its data block.
        let rows = if file == 4 { &["a", "z"][..] } else { &["r"] };
        let row = |row: &&str| minke::Put::new(*row).cell("f", file, "").cell("g", file, "");
        cold.store(rows.iter().map(row)).await;
    }
    let row = cold.in_rounds(&[10, 8], cold.table.get(Get::new("r"))).await;
    assert_eq!(row.unwrap().unwrap().cells().count(), 8);
    let scan = cold.table.scan(Scan::new().limit(3)).collect_rows();
    assert_eq!(cold.in_rounds(&[10, 10], scan).await.unwrap().len(), 3);
}

#[tokio::test]
async fn increments_and_conditions_of_cold_rows_wait_together() {
    let cold = Cold::start(schema(), without_cache).await;
    cold.store((0..900).map(|row| put(key(row), value(row)).cell("f", "a", i64::from(row)))).await;
    let increment = async |rows: Range<u32>| {
        let increments = rows.clone().map(|row| Increment::new(key(row)).column("f", "a", 1));
        for (row, sum) in rows.zip(cold.table.batch(increments).await) {
            assert_eq!(
                sum.unwrap().into_row().unwrap().get("f", "a"),
                Ok(Some(i64::from(row) + 1))
            );
        }
    };
    cold.in_rounds(&[1, 100], increment(0..100)).await;
    let replace = async |row: u32| {
        let condition = Condition::equals("f", "a", i64::from(row & !1));
        cold.table.check_and_put(condition, put(key(row), "")).await.unwrap()
    };
    let applied = cold.in_rounds(&[1, 20], join_all((100..120).map(replace))).await;
    assert_eq!(applied, [true, false].repeat(10));
    // A region has only so many waiting at a time.
    cold.in_rounds(&[2, ALL], increment(128..900)).await;
}

#[tokio::test]
async fn a_write_waits_behind_the_fetch_of_its_own_row_only() {
    let cold = Cold::start(schema(), |_| {}).await;
    cold.store([put("cold", "a")].into_iter()).await;
    let append = minke::Append::new("cold").column("f", "q", "b");
    let writes = [Mutation::from(append.clone()), put("cold", "c").into(), append.into()];
    cold.calls.answered.send_replace(0);
    let table = cold.table.clone();
    let writing = tokio::spawn(async move { table.batch(writes).await });
    eventually("the append fetched", async || cold.calls.fetches.load(SeqCst) > 0).await;
    cold.table.put(put("warm", "")).await.unwrap();
    cold.calls.answered.send_replace(ALL);
    let text = |row: Row| row.get::<String>("f", "q").unwrap().unwrap();
    let rows = writing.await.unwrap().into_iter().filter_map(|it| it.unwrap().into_row());
    assert_eq!(rows.map(text).collect::<Vec<_>>(), ["ab", "cb"]);
}

#[tokio::test]
async fn gets_that_observers_see_in_order_are_fetched_together() {
    let schema = schema().coprocessor(CoprocessorSpec::named("probe"));
    let cold = Cold::start(schema, |config| Script::default().register(config)).await;
    cold.store((0..ROWS).map(|row| put(key(row), value(row)))).await;
    cold.in_rounds(&[2, 200], cold.check(0..ROWS, |get| get)).await;
}

#[tokio::test]
async fn a_lookup_fetches_its_rows_together() {
    let cold = Cold::start(schema(), |_| {}).await;
    cold.cluster.admin().await.create_index("t", "f", "a").await.unwrap();
    cold.store((0..100).map(|row| put(key(row), value(row)).cell("f", "a", "same"))).await;
    let lookup = cold.table.lookup(Lookup::value("f", "a", "same")).collect_rows();
    assert_eq!(cold.in_rounds(&[1, 100], lookup).await.unwrap().len(), 100);
}

#[tokio::test]
async fn the_gets_of_hbase_and_thrift_clients_wait_together() {
    let cold = Cold::with_rows(ROWS, |config| {
        without_cache(config);
        on_free_ports(config);
    })
    .await;
    let server = cold.cluster.nodes[0].server.as_ref().unwrap();
    let has_all_rows = |answer: &[u8]| {
        (0..ROWS).map(value).all(|value| answer.windows(16).any(|it| *it == value[..16]))
    };
    let region = wire::named(&format!("t,,{}.{:032}.", cold.cluster.regions().await[0].id, 0));
    let mut client = wire::Client::at(server, &[]).await;

    let action = |row: u32| message(3, &[number(1, row.into()), message(3, &[bytes(1, key(row))])]);
    let multi = [message(1, &[region.clone(), (0..ROWS).flat_map(action).collect()])];
    assert!(has_all_rows(&cold.in_rounds(&[2, 200], client.call("Multi", &multi)).await));

    let pipelined = async {
        for row in 0..ROWS {
            client.send("Get", &[region.clone(), message(2, &[bytes(1, key(row))])]).await;
        }
        let mut answers = Vec::new();
        for _ in 0..ROWS {
            let len = client.0.read_u32().await.unwrap();
            (&mut client.0).take(len.into()).read_to_end(&mut answers).await.unwrap();
        }
        answers
    };
    assert!(has_all_rows(&cold.in_rounds(&[2, 200], pipelined).await));

    let get_rows = async {
        // A compact call with the table and a list of 200 strings.
        let mut call = b"\x82\x21\x01\x12getRowsWithColumns\x18\x01t\x19\xf8\xc8\x01".to_vec();
        call.extend((0..ROWS).flat_map(|row| wire::delimited(key(row).as_bytes())).chain([0]));
        let mut socket = TcpStream::connect(server.thrift_address().unwrap()).await.unwrap();
        socket.write_all(&call).await.unwrap();
        socket.shutdown().await.unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).await.map(|_| answer).unwrap()
    };
    assert!(has_all_rows(&cold.in_rounds(&[2, 200], get_rows).await));
}

#[tokio::test]
async fn a_small_budget_allows_fewer_fetches_and_every_get_has_its_turn() {
    let cold = Cold::with_rows(1000, with_least_memory).await;
    // 4% of the budget, at 56 KiB for each get.
    cold.in_rounds(&[1, 46, ALL], cold.check(0..1000, |get| get)).await;
}

#[tokio::test]
async fn a_get_does_not_wait_behind_all_the_fetches_of_a_batch_of_writes() {
    let cold = Cold::with_rows(300, with_least_memory).await;
    // This caches the partitions of the index, so each read below fetches one block.
    cold.check([0, 150, 299].into_iter(), |get| get).await;
    let (Calls { fetches, answered, .. }, table) = (&*cold.calls, cold.table.clone());
    let before = fetches.load(SeqCst);
    answered.send_replace(before);
    let increments = (2..290).map(|row| Increment::new(key(row)).column("f", "n", 1));
    tokio::spawn(async move { table.batch(increments).await });
    eventually("the writes fetched", async || fetches.load(SeqCst) > before).await;
    settle().await;
    let waiting = fetches.load(SeqCst);
    // The get fetches although none of the writes' fetches has been answered.
    let answer = async {
        eventually("the get fetched", async || fetches.load(SeqCst) > waiting).await;
        answered.send_replace(ALL);
    };
    tokio::join!(cold.check(1..2, |get| get), answer);
}

#[tokio::test]
async fn a_batch_fetches_little_more_than_its_response_can_hold() {
    let cold = Cold::start(schema(), |_| {}).await;
    cold.store((0..100).map(|row| put(key(row), noise(row.into(), 200 << 10)))).await;
    let gets = cold.table.batch((0..100).map(|row| Get::new(key(row))));
    for (row, read) in cold.in_rounds(&[1, 41, ALL], gets).await.into_iter().enumerate() {
        let read = read.unwrap().into_row().unwrap();
        assert!(read.value("f", "q") == Some(&noise(row as u64, 200 << 10)), "row {row} differs");
    }
}

#[tokio::test]
async fn a_row_of_many_blocks_ends_on_a_thread() {
    let cold = Cold::start(schema(), without_cache).await;
    let wide = (0..100).fold(put("r", ""), |put, column| put.cell("f", column, value(column)));
    cold.store([wide.cell("f", "z", 1i64)].into_iter()).await;
    assert_eq!(cold.table.get(Get::new("r")).await.unwrap().unwrap().cells().count(), 102);
    assert_eq!(cold.calls.fetches.swap(0, SeqCst), 8);
    let append =
        (0..100).step_by(5).fold(minke::Append::new("r"), |it, at: u32| it.column("f", at, "+"));
    let appended = cold.table.append(append).await.unwrap();
    assert!(appended.cells().map(|it| it.value.len()).eq([BLOCK + 1; 20]));
    assert_eq!(cold.calls.fetches.load(SeqCst), 8);
}

#[tokio::test]
async fn a_damaged_block_fails_only_its_own_get() {
    let cold = Cold::with_rows(ROWS, |_| {}).await;
    let name = cold.cluster.files("store").remove(0);
    let mut stored = cold.cluster.storage.get(&name).unwrap();
    let at = stored.windows(BLOCK).position(|it| *it == value(7)).unwrap();
    stored[at] ^= 1;
    // The node opens the file anew.
    cold.cluster.admin().await.disable_table("t").await.unwrap();
    cold.cluster
        .storage
        .delete(&name)
        .and_then(|()| cold.cluster.storage.create(&name, stored))
        .unwrap();
    cold.cluster.admin().await.enable_table("t").await.unwrap();
    let is_damage = |it: &Error| matches!(it, Error::Damaged { file, .. } if *file == name);
    for (row, read) in (0..).zip(cold.table.batch((0..ROWS).map(|row| Get::new(key(row)))).await) {
        match row {
            7 => assert!(read.as_ref().is_err_and(is_damage), "{read:?}"),
            _ => check(row, read.unwrap().into_row()),
        }
    }
    let append = minke::Append::new(key(7)).column("f", "q", "+");
    assert!(cold.table.append(append).await.is_err_and(|it| is_damage(&it)));
}

#[tokio::test]
async fn a_failed_fetch_is_not_kept_and_the_client_retries() {
    let cold = Cold::with_rows(ROWS, without_cache).await;
    let reads = AtomicUsize::new(0);
    cold.cluster.nodes[0].disk.intercept(move |operation, name| {
        let is_block = operation == Operation::Read && name.ends_with("store");
        match is_block && [0, 50, 51].contains(&reads.fetch_add(1, SeqCst)) {
            true => Err(io::ErrorKind::TimedOut.into()),
            false => Ok(()),
        }
    });
    cold.in_rounds(&[2, ALL], cold.check(0..ROWS, |get| get)).await;
}

#[tokio::test]
async fn a_get_has_a_thread_while_scans_have_taken_all_of_theirs() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("a", "")).await.unwrap();
    rig.flush().await;
    let scanned = rig.files("store").remove(0);
    table.put(put("r", "")).await.unwrap();
    rig.flush().await;
    let ((gate, state), stuck) = (Gate::new(), Arc::new(AtomicUsize::new(0)));
    let counter = stuck.clone();
    rig.disk.intercept(move |operation, name| match operation {
        Operation::TryRead => Err(io::ErrorKind::WouldBlock.into()),
        Operation::Read if name == scanned => {
            counter.fetch_add(1, SeqCst);
            state.pass();
            Ok(())
        }
        _ => Ok(()),
    });
    // The get's own connection has more scans than it may have under way.
    let other = rig.server().connect().await.unwrap().table("t");
    let scan = |table: &Table| tokio::spawn(table.scan(Scan::new()).collect_rows());
    let scans: Vec<_> = [&table, &other].repeat(40).into_iter().map(scan).collect();
    eventually("the scans had 16 threads", async || stuck.load(SeqCst) == 16).await;
    settle().await;
    assert!(table.get(Get::new("r")).await.unwrap().is_some());
    assert_eq!(stuck.load(SeqCst), 16);
    drop(gate);
    assert!(join_all(scans).await.into_iter().all(|it| it.unwrap().unwrap().len() == 2));
}

#[tokio::test]
async fn no_get_waits_for_the_fetches_of_scans() {
    let cold = Cold::with_rows(1000, on_free_ports).await;
    // This leaves the index partitions in the cache.
    cold.check((0..1000).step_by(50), |get| get).await;
    let rows = || (0..1000).filter(|row| row % 50 != 0 && row % 2 == 0);
    let server = cold.cluster.nodes[0].server.as_ref().unwrap();
    let region = wire::named(&format!("t,,{}.{:032}.", cold.cluster.regions().await[0].id, 0));
    let mut hbase = wire::Client::at(server, &[]).await;

    cold.calls.holds_scans.send_replace(true);
    let before = cold.calls.fetches.load(SeqCst);
    let scan =
        |row| tokio::spawn(cold.table.scan(Scan::new().start(key(row)).limit(1)).collect_rows());
    let scans: Vec<_> = rows().map(scan).collect();
    for row in rows() {
        let scan = [region.clone(), message(2, &[bytes(3, key(row))]), number(4, 1), number(5, 1)];
        hbase.send("Scan", &scan).await;
    }
    eventually("scans had all their calls", async || {
        cold.calls.fetches.load(SeqCst) >= before + 64
    })
    .await;
    settle().await;
    assert_eq!(cold.calls.fetches.load(SeqCst), before + 64);

    // These gets share their connections with the scans, and lack the same blocks.
    let answer = hbase.call("Get", &[region.clone(), message(2, &[bytes(1, key(2))])]).await;
    assert!(answer.windows(BLOCK).any(|it| *it == value(2)));
    cold.check(rows(), |get| get).await;
    assert!(!scans.iter().any(|it| it.is_finished()));
    cold.calls.holds_scans.send_replace(false);
    for (row, scanned) in rows().zip(join_all(scans).await) {
        check(row, scanned.unwrap().unwrap().pop());
    }
}
