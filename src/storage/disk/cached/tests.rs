use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::FutureExt;

use super::slots::ENTRY;
use super::table::Table;
use super::*;
use crate::storage::disk::{Operation, ReadPattern, SimulatedDisk};

const SLOT: usize = PART + ENTRY;
const MEMORY: usize = 128 * PART;

struct Rig {
    root: SimulatedDisk,
    directory: tempfile::TempDir,
    reads: Arc<AtomicUsize>,
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn read(file: &dyn ReadAt, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    file.read_at(&mut bytes, offset as u64).unwrap();
    bytes
}

/// Reads all of `a`, in the order of a scan.
fn scan(cache: &CachedDisk, bytes: &[u8]) {
    let file = cache.open_sized("a", bytes.len() as u64).unwrap();
    for (number, block) in bytes.chunks(50_000).enumerate() {
        assert!(read(&*file, number * 50_000, block.len()) == block, "block {number} differs");
    }
}

impl Rig {
    fn new() -> Self {
        let (root, reads) = (SimulatedDisk::default(), Arc::new(AtomicUsize::new(0)));
        let counter = reads.clone();
        root.intercept(move |operation, _| {
            counter.fetch_add((operation == Operation::Read).into(), SeqCst);
            Ok(())
        });
        Self { root, directory: tempfile::tempdir().unwrap(), reads }
    }

    /// A root with one object, called `a`.
    fn holding(len: usize) -> (Self, Vec<u8>) {
        let rig = Self::new();
        rig.root.create("a", noise(len)).unwrap();
        (rig, noise(len))
    }

    fn try_open(&self, slots: usize, namespace: &str) -> Result<CachedDisk> {
        CachedDisk::open(
            Arc::new(self.root.clone()),
            self.directory.path(),
            slots * SLOT,
            MEMORY,
            namespace,
        )
    }

    /// Waits out a process that another test has forked, and that holds the last cache's lock.
    fn open(&self, slots: usize) -> CachedDisk {
        let retry = |_: &Error| std::thread::sleep(std::time::Duration::from_millis(10));
        (0..500).find_map(|_| self.try_open(slots, "one").inspect_err(retry).ok()).unwrap()
    }

    /// The reads of the root since this was last called.
    fn reads(&self) -> usize {
        self.reads.swap(0, SeqCst)
    }

    fn file(&self, name: &str) -> fs::File {
        fs::File::options().write(true).open(self.directory.path().join(name)).unwrap()
    }

    fn length(&self) -> usize {
        ["index", "parts"].map(|it| self.file(it).metadata().unwrap().len() as usize).iter().sum()
    }
}

#[test]
fn a_part_is_fetched_once_and_only_when_it_is_read() {
    let (rig, bytes) = Rig::holding(9 * PART + 7);
    let file = rig.open(100).open_sized("a", bytes.len() as u64).unwrap();
    assert!(!file.try_read_at(&mut [0; 10], 0));
    assert_eq!(rig.reads(), 0);
    for expected in [1, 0] {
        assert_eq!(read(&*file, 9 * PART - 5, 12), bytes[9 * PART - 5..]);
        assert_eq!(rig.reads(), expected);
    }
    // Not every file system can promise not to wait.
    let mut buffer = [0; 12];
    assert!(!file.try_read_at(&mut buffer, 9 * PART as u64 - 5) || bytes.ends_with(&buffer));
    for offset in [bytes.len() as u64 - 11, u64::MAX] {
        assert!(
            file.read_at(&mut buffer, offset).is_err() && !file.try_read_at(&mut buffer, offset)
        );
    }
}

#[test]
fn a_scan_reads_ahead_and_a_point_read_does_not() {
    let (rig, bytes) = Rig::holding(200 * PART);
    let cache = rig.open(1000);
    read(&*cache.open_sized("a", bytes.len() as u64).unwrap(), 100 * PART, 10);
    assert!(rig.length() <= SLOT);
    scan(&cache, &bytes);
    assert_eq!(rig.reads(), 1 + 6, "1, 4, 16, 64, 64 and 51 parts");
}

#[test]
fn a_reverse_scan_reads_ahead_as_far_as_a_forward_one() {
    let (rig, bytes) = Rig::holding(200 * PART);
    let file = rig.open(1000).open_sized("a", bytes.len() as u64).unwrap();
    for (number, block) in bytes.chunks(50_000).enumerate().rev() {
        assert!(read(&*file, number * 50_000, block.len()) == block, "block {number} differs");
    }
    assert_eq!(rig.reads(), 6);
}

#[tokio::test]
async fn fetches_read_ahead_only_for_scans() {
    for (pattern, reads) in [(ReadPattern::Point, 21), (ReadPattern::Scan, 3)] {
        let (rig, bytes) = Rig::holding(21 * PART);
        let file = rig.open(1000).open_sized("a", bytes.len() as u64).unwrap();
        for (start, block) in (0..).step_by(50_000).zip(bytes.chunks(50_000)) {
            let fetched = file.clone().fetch(start..start + block.len() as u64, pattern).await;
            assert!(fetched.unwrap() == block, "the block at {start} differs");
        }
        assert_eq!(rig.reads(), reads);
        assert!(file.fetch(0..bytes.len() as u64 + 1, pattern).await.is_err());
    }
}

/// Fetches the same few bytes of each of these parts, all at once. Gives the reads of the root, and
/// the parts that the cache has afterwards.
async fn fetch_at_once(parts: impl Iterator<Item = usize>, memory: usize) -> (usize, usize) {
    let (rig, bytes) = Rig::holding(50 * PART);
    let root = Arc::new(rig.root.clone());
    let cache = CachedDisk::open(root, rig.directory.path(), 100 * SLOT, memory, "one").unwrap();
    let file = cache.open_sized("a", bytes.len() as u64).unwrap();
    let fetch = async |at: usize| {
        let fetched = file.clone().fetch(at as u64..at as u64 + 9, ReadPattern::Point).await;
        assert_eq!(fetched.unwrap(), bytes[at..at + 9]);
    };
    // No download's task runs before all of these have begun.
    let mut fetches: Vec<_> = parts.map(|part| Box::pin(fetch(part * PART + 5))).collect();
    fetches.retain_mut(|fetch| fetch.now_or_never().is_none());
    futures::future::join_all(fetches).await;
    (rig.reads(), rig.length().div_ceil(SLOT))
}

#[tokio::test]
async fn fetches_share_downloads_and_take_only_their_own_bytes_once_those_are_many() {
    assert_eq!(fetch_at_once([3, 4].repeat(20).into_iter(), MEMORY).await, (2, 2));
    assert_eq!(fetch_at_once(0..50, MEMORY).await, (50, 32));
    assert_eq!(fetch_at_once(0..50, 8 * PART).await, (50, 7));
}

#[tokio::test]
async fn a_point_read_does_not_wait_for_the_download_of_a_scan() {
    let (rig, bytes) = Rig::holding(PART);
    let cache = rig.open(10);
    let key = Key { file: cache.id_of("a"), size: PART as u64, part: 0 };
    let slots = cache.slots().unwrap();
    let _unfinished = cache.downloads.source((&slots, key), ReadPattern::Scan, |_| 0..1);
    let fetch = cache.open_sized("a", PART as u64).unwrap().fetch(5..9, ReadPattern::Point);
    let fetched = crate::runtime::time::timeout(std::time::Duration::from_secs(60), fetch).await;
    assert_eq!(fetched.unwrap().unwrap(), bytes[5..9]);
}

#[test]
fn only_a_finished_upload_is_cached() {
    let (rig, bytes) = (Rig::new(), noise(3 * PART + 1));
    let cache = rig.open(8);
    for is_finished in [false, false, true] {
        let mut upload = cache.upload("a").unwrap();
        bytes.chunks(100_000).for_each(|part| upload.write(part.into()).unwrap());
        if is_finished {
            upload.finish().unwrap();
        }
    }
    scan(&cache, &bytes);
    assert_eq!(rig.reads(), 0);
    assert!(rig.length() <= 4 * SLOT, "dropped uploads gave their slots back");
}

#[test]
fn a_restart_keeps_what_fits_the_new_capacity() {
    let (rig, bytes) = Rig::holding(6 * PART);
    for (slots, reads) in [(7, 6), (7, 0), (100, 0)] {
        scan(&rig.open(slots), &bytes);
        assert_eq!(rig.reads(), reads);
    }
    for slots in [3, 1, 0] {
        scan(&rig.open(slots), &bytes);
        assert!(rig.length() <= slots * SLOT);
    }
}

#[test]
fn whatever_a_crash_leaves_is_checked_before_use() {
    let (rig, bytes) = Rig::holding(3 * PART + 9);
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..60 {
        scan(&rig.open(4), &bytes);
        let file = rig.file(["index", "parts"][round % 2]);
        let at = random.u64(..file.metadata().unwrap().len());
        match round % 3 {
            0 => file.set_len(at).unwrap(),
            _ => file.write_all_at(&[random.u8(..4)], at).unwrap(),
        }
        let file = rig.open(4).open_sized("a", bytes.len() as u64).unwrap();
        assert!(!file.try_read_at(&mut [0], 0));
    }
}

#[test]
fn another_namespace_shares_nothing() {
    let (rig, bytes) = Rig::holding(100);
    let cache = rig.open(4);
    scan(&cache, &bytes);
    cache.release();
    rig.root.delete("a").unwrap();
    rig.root.create("a", vec![7; 100]).unwrap();
    scan(&rig.try_open(4, "two").unwrap(), &[7; 100]);
}

#[test]
fn the_directory_has_one_user_until_it_is_released() {
    let (rig, bytes) = Rig::holding(100);
    let first = rig.open(1);
    scan(&first, &bytes);
    let refusal = rig.try_open(1, "one").err().unwrap().to_string();
    assert!(refusal.starts_with("another Minke server is using"), "{refusal}");
    first.release();
    rig.root.create("b", noise(200)).unwrap();
    let other = rig.open(1).open_sized("b", 200).unwrap();
    for _ in 0..2 {
        assert_eq!(read(&*other, 0, 200), noise(200));
        scan(&first, &bytes);
    }
}

#[test]
fn a_distrusted_part_is_fetched_again() {
    let (rig, bytes) = Rig::holding(100);
    let file = rig.open(4).open_sized("a", 100).unwrap();
    assert!(!file.distrust(0, 100));
    read(&*file, 0, 100);
    rig.file("parts").write_all_at(b"rot", 50).unwrap();
    assert!(file.distrust(40, 20));
    assert_eq!(read(&*file, 0, 100), bytes);
}

#[test]
fn deleting_frees_the_space() {
    for is_bulk in [false, true] {
        let (rig, bytes) = Rig::holding(4 * PART);
        let cache = rig.open(8);
        scan(&cache, &bytes);
        if is_bulk { cache.delete_all(&["a".into()]) } else { cache.delete("a") }.unwrap();
        assert!(rig.root.files().is_empty());
        let taken = rig.file("parts").metadata().unwrap().blocks() * 512;
        assert!(taken < PART as u64 || cfg!(not(target_os = "linux")));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn reads_and_uploads_go_on_without_a_usable_disk() {
    for (target, name) in [("/dev/full", "parts"), ("missing/index", "index")] {
        let (rig, bytes) = (Rig::new(), noise(3 * PART));
        std::os::unix::fs::symlink(target, rig.directory.path().join(name)).unwrap();
        let cache = rig.open(100);
        let mut upload = cache.upload("a").unwrap();
        upload.write(bytes.clone()).and_then(|()| upload.finish()).unwrap();
        scan(&cache, &bytes);
    }
}

#[test]
fn concurrent_misses_share_a_fetch_and_a_failure_is_not_kept() {
    const READERS: usize = 8;
    let (rig, bytes) = Rig::holding(100);
    let (cache, reads, missed) = (rig.open(4), rig.reads.clone(), Arc::new(AtomicUsize::new(0)));
    let seen_misses = missed.clone();
    rig.root.intercept(move |_, _| {
        if reads.fetch_add(1, SeqCst) == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        // The fetch lasts until every reader has missed the cache.
        while seen_misses.load(SeqCst) < READERS {
            std::thread::yield_now();
        }
        Ok(())
    });
    let failure = cache.open_sized("a", 100).unwrap().read_at(&mut [0], 0).unwrap_err();
    assert_eq!(failure.kind(), io::ErrorKind::TimedOut);
    let miss_and_read = || {
        let file = cache.open_sized("a", 100).unwrap();
        let was_cached = file.try_read_at(&mut [0], 0);
        missed.fetch_add(1, SeqCst);
        assert!(read(&*file, 0, 100) == bytes && !was_cached);
    };
    std::thread::scope(|scope| (0..READERS).for_each(|_| drop(scope.spawn(miss_and_read))));
    assert_eq!(rig.reads(), 2);
}

#[test]
fn a_reader_notices_that_its_slot_was_given_away() {
    let (mut table, key) = (Table::new(1, std::iter::empty()), Key { file: 1, size: 1, part: 0 });
    let slot = table.reserve().unwrap();
    table.insert(key, slot, None);
    let found = table.find(key).unwrap();
    assert_eq!((table.reserve(), table.reserve()), (Some(slot), None));
    table.insert(key, slot, None);
    assert!(!table.still_holds(found));
}

#[test]
fn readers_that_evict_each_other_get_the_right_bytes() {
    let (rig, bytes) = Rig::holding(12 * PART);
    let file = rig.open(2).open_sized("a", bytes.len() as u64).unwrap();
    let work = |seed| {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(seed), vec![0; 60_000]);
        for _ in 0..300 {
            let at = random.usize(..bytes.len() - buffer.len());
            if !file.try_read_at(&mut buffer, at as u64) {
                file.read_at(&mut buffer, at as u64).unwrap();
            }
            assert!(bytes[at..].starts_with(&buffer));
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|seed| drop(scope.spawn(move || work(seed)))));
    assert!(rig.length() <= 2 * SLOT);
}
