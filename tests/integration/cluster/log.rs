//! The log of a node, and its seal.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use minke::runtime::clock::ManualClock;
use minke::storage::Engine;
use minke::storage::disk::{Disk, Operation, SimulatedDisk};
use minke::storage::log::{Creation, ObjectLog, Seals, delete_log};
use minke::{Error, Result, Scan};

use super::Cluster;
use crate::faults::Gate;
use crate::rig::{eventually, keys, put};

const LOG: u64 = 5;

/// Writes records of region 1 by hand. Each waits as its sequence number.
struct Writer {
    disk: SimulatedDisk,
    log: ObjectLog<u64>,
    sequence: u64,
}

impl Writer {
    fn new() -> Self {
        let disk = SimulatedDisk::default().share();
        ObjectLog::begin(&disk, LOG).unwrap();
        Self { disk, log: ObjectLog::begun(LOG), sequence: 0 }
    }

    fn cut(&mut self) -> Creation {
        self.sequence += 1;
        self.log.append(Some((1, self.sequence, vec![0])), self.sequence);
        self.log.next_creation().unwrap()
    }

    /// Gives the records that are acknowledged, and deletes what can go.
    fn create(&mut self, creation: &Creation) -> Result<Vec<u64>> {
        creation.attempt(&self.disk)?;
        let acknowledged = self.log.created(creation.number);
        self.disk.delete_all(&self.log.take_garbage()).unwrap();
        Ok(acknowledged)
    }

    fn write(&mut self) -> Result<Vec<u64>> {
        let creation = self.cut();
        self.create(&creation)
    }
}

fn engine(disk: &SimulatedDisk) -> Engine {
    Engine::new(Arc::new(disk.clone()), Arc::new(ManualClock::default()), 0, 0)
}

/// Seals the log, and gives the records that a successor finds.
fn replay(disk: &SimulatedDisk) -> Result<Vec<u64>> {
    let (extent, mut found) = (Seals::default().seal(&engine(disk), LOG)?, Vec::new());
    let audit = extent.read(disk, |record, _| found.push(record.sequence))?;
    audit.holes().next().map_or(Ok(found), |hole| Err(hole.error()))
}

fn is_sealed<T>(result: Result<T>) -> bool {
    matches!(result, Err(Error::Superseded(_)))
}

#[test]
fn creations_overlap_and_are_acknowledged_in_order() {
    let mut writer = Writer::new();
    let (first, second) = (writer.cut(), writer.cut());
    assert_eq!(writer.create(&second), Ok(vec![]));
    assert_eq!(writer.create(&first), Ok(vec![1, 2]));
}

#[test]
fn the_seal_takes_the_first_gap_and_every_successor_finds_the_same_end() {
    let mut writer = Writer::new();
    writer.write().unwrap();
    let (gap, beyond) = (writer.cut(), writer.cut());
    assert_eq!(writer.create(&beyond), Ok(vec![]));
    assert_eq!(replay(&writer.disk), Ok(vec![1]));
    assert!(is_sealed(writer.create(&gap)));
    assert_eq!(replay(&writer.disk), Ok(vec![1]));
}

#[test]
fn an_object_that_was_deleted_is_not_taken_for_the_first_gap() {
    let mut writer = Writer::new();
    let first = writer.cut();
    writer.log.discard_up_to(1, 1);
    let second = writer.cut();
    writer.create(&first).unwrap();
    writer.create(&second).unwrap();
    assert_eq!(replay(&writer.disk).unwrap().last(), Some(&2));
    assert!(is_sealed(writer.write()));
}

#[test]
fn the_newest_object_stays_when_all_is_flushed() {
    let mut writer = Writer::new();
    (0..3).for_each(|_| drop(writer.write()));
    writer.log.discard_up_to(1, 3);
    let mark = writer.log.next_mark().unwrap();
    writer.create(&mark).unwrap();
    assert_eq!(writer.disk.list("logs").unwrap(), ["logs/0000000000000005/0000000005.wal"]);
    assert!(writer.log.next_mark().is_none());
    assert_eq!(replay(&writer.disk), Ok(vec![]));
    assert!(is_sealed(writer.write()));
}

#[test]
fn a_writer_that_stays_ahead_of_the_sealer_is_stopped_all_the_same() {
    // Before each try, it fills the gap that the sealer has seen, then frees that number again.
    for flushes in [false, true] {
        let writer = Arc::new(Mutex::new((Writer::new(), 0)));
        let (sealer, busy) = (writer.lock().unwrap().0.disk.share(), writer.clone());
        sealer.intercept(move |operation, _| {
            let (writer, acknowledged) = &mut *busy.lock().unwrap();
            for _ in (0..3).filter(|_| operation == Operation::Create) {
                if writer.log.is_idle() {
                    writer.log.discard_up_to(1, if flushes { writer.sequence } else { 0 });
                    *acknowledged = writer.write().map_or(*acknowledged, |it| it[0]);
                }
            }
            Ok(())
        });
        let found = replay(&sealer).unwrap();
        let (writer, acknowledged) = &mut *writer.lock().unwrap();
        assert!(*acknowledged > 3 && found.last() == Some(acknowledged), "{found:?}");
        assert!(!writer.log.is_idle() || is_sealed(writer.write()));
    }
}

#[test]
fn a_seal_outlives_its_log() {
    let mut writer = Writer::new();
    (0..3).for_each(|_| drop(writer.write()));
    for _ in 0..2 {
        delete_log(&engine(&writer.disk), LOG).unwrap();
        assert_eq!(writer.disk.list("logs").unwrap(), ["logs/0000000000000005/0000000005.wal"]);
    }
    assert!(is_sealed(writer.write()));
}

#[test]
fn a_lost_or_damaged_object_is_an_error_that_names_it() {
    let mut writer = Writer::new();
    (0..3).for_each(|_| drop(writer.write()));
    let (files, name) = (writer.disk.files(), "logs/0000000000000005/0000000003.wal");
    let spoilers: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[20] ^= 1, Vec::clear];
    for spoil in spoilers {
        let mut files = files.clone();
        spoil(files.get_mut(name).unwrap());
        files.retain(|_, bytes| !bytes.is_empty());
        let replayed = replay(&SimulatedDisk::from_files(files).share());
        assert!(
            matches!(&replayed, Err(Error::Damaged { file, .. }) if file == name),
            "{replayed:?}"
        );
    }
    assert!(matches!(replay(&SimulatedDisk::default().share()), Err(Error::Damaged { .. })));
}

#[tokio::test]
async fn recovery_fetches_objects_concurrently() {
    let mut writer = Writer::new();
    (0..20).for_each(|_| drop(writer.write()));
    replay(&writer.disk).unwrap();
    let ((gate, state), arrivals) = (Gate::new(), Arc::new(AtomicUsize::new(0)));
    let counted = arrivals.clone();
    writer.disk.intercept(move |_, name| {
        if name.ends_with("wal") && !name.contains("00000002") {
            counted.fetch_add(1, SeqCst);
            state.pass();
        }
        Ok(())
    });
    let replaying = std::thread::spawn(move || replay(&writer.disk));
    eventually("fetches overlapped", async || arrivals.load(SeqCst) >= 4).await;
    drop(gate);
    assert_eq!(replaying.join().unwrap(), Ok((1..=20).collect()));
}

#[tokio::test]
async fn regions_flush_before_two_thousand_objects_are_live() {
    let mut cluster = Cluster::empty();
    cluster.config.flush_size = 128 << 20;
    cluster.grow(1).await;
    let table = cluster.create(minke::TableSchema::new("t").family("f"), &["m"]).await;
    // A region that is written once holds the oldest object.
    table.put(put("z", "")).await.unwrap();
    for round in 0..2200 {
        table.put(put("a", "")).await.unwrap();
        assert!(round % 100 != 0 || cluster.storage.list("logs").unwrap().len() < 2000);
    }
    cluster.grow(1).await;
    cluster.kill(0);
    assert_eq!(keys(&cluster.table().await, Scan::new()).await, ["a", "z"]);
}
