//! The storage engine alone, driven as `db_bench` drives RocksDB: one thread, no network and no
//! actors, with flushes and compactions in the background. `scripts/bench/redis-rocksdb` runs the
//! two side by side. Each phase prints its name and its operations per second.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use clap::Parser;
use minke::catalog::Catalog;
use minke::model::spec::RegionSpec;
use minke::runtime::clock::SystemClock;
use minke::storage::Engine;
use minke::storage::compaction::policy;
use minke::storage::compaction::rewrite::Rewrite;
use minke::storage::disk::{Directory, DiskExt};
use minke::storage::file::StoreFile;
use minke::storage::log::{FileLog, record};
use minke::storage::manifest::{FlushPoint, Manifest, ParentManifests};
use minke::storage::memory::cache::{BlockCache, CacheEntry};
use minke::storage::memstore::{Memstore, RowKey, RowMap};
use minke::storage::read::{Access, Reader, Selection, View};
use minke::storage::write::evaluate::{Moment, Unpublished, evaluate};
use minke::{Config, FamilySchema, KeyRange, Put, Query, Result, TableSchema};
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VALUE_LEN: usize = 1000;
const SHORT_SCAN: usize = 50;

#[derive(Parser)]
struct Options {
    /// An empty directory [default: a temporary one]
    #[arg(long)]
    data: Option<PathBuf>,
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    #[arg(long, default_value_t = 400 << 20)]
    cache_bytes: usize,
    #[arg(long)]
    block_size: Option<u32>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

/// As in `db_bench`: 16 bytes, of which the first 8 are the number.
fn key(number: u64) -> [u8; 16] {
    let mut key = [b'0'; 16];
    key[..8].copy_from_slice(&number.to_be_bytes());
    key
}

/// As in `db_bench`: each 100 bytes are 50 random printable ones twice over.
fn value_pool(random: &mut fastrand::Rng) -> Vec<u8> {
    let half = |_| (0..50).map(|_| random.u8(b' '..=b'~')).collect::<Vec<_>>().repeat(2);
    (0..10_500).flat_map(half).collect()
}

fn report(phase: &str, run: impl FnOnce() -> Result<u64>) -> Result<()> {
    let started = Instant::now();
    let operations = run()?;
    println!("{phase} {:.0}", operations as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

struct Store {
    engine: Engine,
    region: RegionSpec,
    config: Config,
    manifest: Mutex<Manifest>,
}

impl Store {
    fn files(&self) -> Vec<Arc<StoreFile>> {
        self.manifest.lock().files[0].clone()
    }

    fn flush(&self, memstore: Arc<Memstore>, sequence: u64) -> Result<()> {
        let (family, name) =
            (self.region.table.families[0].clone(), self.manifest.lock().names.fresh());
        let flush = Rewrite::flush(family, memstore, &self.files(), name);
        let output = flush.run(&self.engine, &AtomicBool::new(false))?;
        let mut manifest = self.manifest.lock();
        manifest.add_flush(FlushPoint { sequence, ..FlushPoint::default() }, vec![output]);
        manifest.commit(&self.engine, &self.region)
    }

    fn compact_while_due(&self) -> Result<()> {
        loop {
            let files = self.files();
            let infos: Vec<_> = files.iter().map(|file| &file.info).collect();
            let Some(range) = policy::minor(&infos, self.config.compaction_threshold) else {
                return Ok(());
            };
            let (family, name) =
                (self.region.table.families[0].clone(), self.manifest.lock().names.fresh());
            let compaction = Rewrite::compaction(family, &files, range, name);
            let output = compaction.run(&self.engine, &AtomicBool::new(false))?;
            let mut manifest = self.manifest.lock();
            manifest.replace(0, &compaction.files, output);
            manifest.commit(&self.engine, &self.region)?;
            compaction.files.iter().for_each(|file| self.engine.disk.discard(&file.info.name));
        }
    }

    /// Each row is a log record of its own, handed to the system and not synced. As in RocksDB,
    /// the writer waits while a memstore is full and the one before is still being flushed.
    fn fill(&self, order: &[u64], values: &[u8]) -> Result<()> {
        let (engine, table) = (&self.engine, &*self.region.table);
        let mut log = FileLog::open(engine.disk.clone(), 32 << 20, &[])?;
        let memstores = vec![Memstore::new(&engine.memstores)];
        let mut view =
            View { region: self.region.clone(), memstores, files: vec![Vec::new()], filters: None };
        let (to_flusher, frozen) = mpsc::sync_channel(0);
        let (to_compactor, flushes) = mpsc::channel();
        let (to_writer, flushed) = mpsc::channel();
        std::thread::scope(|threads| {
            threads.spawn(move || {
                for (memstore, sequence) in frozen {
                    self.flush(memstore, sequence).unwrap();
                    to_writer.send(sequence).unwrap();
                    to_compactor.send(()).unwrap();
                }
            });
            threads.spawn(|| flushes.into_iter().for_each(|()| self.compact_while_due().unwrap()));
            report("random_writes", || {
                for (&number, sequence) in order.iter().zip(1..) {
                    let start = sequence as usize * VALUE_LEN % (values.len() - VALUE_LEN);
                    let put = Put::new(key(number)).cell("f", "q", &values[start..][..VALUE_LEN]);
                    let now = engine.clock.now();
                    let moment = Moment {
                        timestamp: now,
                        now,
                        max_cell_size: VALUE_LEN,
                        newest_with_ttl: None,
                    };
                    let mut access = Access::BLOCKING;
                    let effect =
                        evaluate(&view, &Unpublished::new, &put.into(), moment, &mut access)?;
                    let mut rows = RowMap::default();
                    rows.add(RowKey::from_slice(&key(number)), effect.changes, table);
                    log.append(self.region.id, sequence, record::encode(now, &[], &rows));
                    log.commit(false)?;
                    view.memstores[0].apply(rows, table);

                    if view.memstores[0].memory() >= self.config.flush_size {
                        let fresh = Memstore::new(&engine.memstores);
                        to_flusher
                            .send((std::mem::replace(&mut view.memstores[0], fresh), sequence))
                            .unwrap();
                        flushed
                            .try_iter()
                            .for_each(|sequence| log.discard_up_to(self.region.id, sequence));
                    }
                }
                Ok(order.len() as u64)
            })?;
            to_flusher.send((view.memstores.remove(0), order.len() as u64)).unwrap();
            drop(to_flusher);
            Ok(())
        })
    }
}

/// Goes through the cells of the reader's row, and gives the bytes of their values.
fn read_row(reader: &mut Reader) -> Result<usize> {
    let mut bytes = 0;
    while let Some(cell) = reader.next_cell()? {
        bytes += black_box(cell.value).len();
    }
    Ok(bytes)
}

/// Drops files of one cached block each, from a cache that has so many blocks of another file.
fn drop_files_among(blocks: u64) -> Result<()> {
    const FILES: u64 = 1000;
    let cache = BlockCache::new(1 << 30);
    for key in (0..blocks).map(|offset| (0, offset)).chain((1..=FILES).map(|file| (file, 0))) {
        cache.offer(key, CacheEntry::Value(vec![0; 64].into()), false, true);
    }
    report(&format!("file_drops_among_{blocks}_blocks"), || {
        (1..=FILES).for_each(|file| cache.forget_file(file));
        Ok(FILES)
    })
}

fn main() -> Result<()> {
    let Options { data, rows, cache_bytes, block_size, .. } = Options::parse();
    let temporary = tempfile::tempdir().unwrap();
    let disk = Arc::new(Directory::open(data.as_deref().unwrap_or(temporary.path()))?);
    let engine = Engine::new(disk, Arc::new(SystemClock::default()), cache_bytes, usize::MAX);
    let mut family = FamilySchema::new("f");
    family.block_size = block_size.unwrap_or(family.block_size);
    let (mut catalog, schema) = (Catalog::default(), TableSchema::new("t").family(family));
    catalog.create_table(schema, Vec::new(), 1)?;
    let region = catalog.table("t")?.regions().next().unwrap();
    ParentManifests::read(&*engine.disk, &[])?.write_child(&*engine.disk, &region)?;
    let manifest =
        Mutex::new(Manifest::claim_and_open(&engine, &region, true, &Default::default())?);
    let store = Store { engine, region, config: Config::default(), manifest };

    let mut random = fastrand::Rng::with_seed(0);
    let mut order: Vec<_> = (0..rows).collect();
    random.shuffle(&mut order);
    store.fill(&order, &value_pool(&mut random))?;

    let view = View {
        region: store.region.clone(),
        memstores: Vec::new(),
        files: vec![store.files()],
        filters: None,
    };
    let selection = || Selection::new(&Query::default(), &view.region.table);
    let now = || store.engine.clock.now();
    let scan = |start: &[u8], limit: usize| {
        let range = KeyRange { start: start.to_vec().into(), end: None };
        let mut reader = Reader::scan(&view, &range, false, selection()?, now(), Access::BLOCKING)?;
        let mut count = 0;
        while count < limit && reader.next_row()? {
            assert_eq!(read_row(&mut reader)?, VALUE_LEN);
            count += 1;
        }
        Result::Ok(count as u64)
    };
    report("random_reads", || {
        for _ in 0..rows {
            let key = key(random.u64(..rows));
            let mut reader = Reader::row(&view, &key, &[], selection()?, now(), Access::BLOCKING)?;
            assert_eq!(read_row(&mut reader)?, VALUE_LEN);
        }
        Ok(rows)
    })?;
    report("short_scans", || {
        (0..rows / 10).try_for_each(|_| scan(&key(random.u64(..rows)), SHORT_SCAN).map(drop))?;
        Ok(rows / 10)
    })?;
    report("full_scan", || scan(&[], usize::MAX).inspect(|count| assert_eq!(*count, rows)))?;
    println!("file_bytes {}", view.files[0].iter().map(|file| file.info.bytes).sum::<u64>());
    [20_000, 200_000].into_iter().try_for_each(drop_files_among)
}
