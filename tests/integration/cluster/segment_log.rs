//! An appended log and its seal, driven by hand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use fastrand::Rng;
use futures::executor::block_on;
use minke::runtime::clock::ManualClock;
use minke::storage::Engine;
use minke::storage::disk::append::{AppendFile, Appendable};
use minke::storage::disk::{Disk, Operation, SimulatedDisk};
use minke::storage::log::{
    AppendId, Audit, Seals, SegmentLog, check_unsealed, delete_log, segment,
};
use minke::{Error, Result};

use crate::faults::fail_on;
use crate::loss::spoil;

const LOG: u64 = 5;
const REGIONS: [u64; 3] = [1, 2, 3];

/// For each region, a sequence number.
type Sequences = BTreeMap<u64, u64>;

/// Does what the log's actor does, one step at a time.
struct Writer {
    disk: SimulatedDisk,
    log: SegmentLog,
    file: Option<Box<dyn AppendFile>>,
    number: u64,
    watermarks: u64,
    /// The appends that have been sent, and whether each has succeeded.
    under_way: VecDeque<(AppendId, bool)>,
    /// The region and sequence number of each record that waits, and whether it asked for a sync.
    waiting: VecDeque<(u64, u64, bool)>,
    written: Sequences,
    acknowledged: Sequences,
    /// What had been acknowledged when a record that asked for a sync last was.
    synced: Sequences,
    flushed: Sequences,
}

impl Writer {
    fn new(segment_bytes: u64) -> Self {
        let none = Sequences::from(REGIONS.map(|region| (region, 0)));
        let mut writer = Self {
            disk: SimulatedDisk::with_appends(),
            log: SegmentLog::new(LOG, segment_bytes),
            file: None,
            number: 0,
            watermarks: 0,
            under_way: VecDeque::new(),
            waiting: VecDeque::new(),
            written: none.clone(),
            acknowledged: none.clone(),
            synced: none.clone(),
            flushed: none,
        };
        writer.roll().unwrap();
        writer
    }

    /// The old segment stays open, as when its data nodes have failed.
    fn roll(&mut self) -> Result<()> {
        self.number += 1;
        let (name, head) = (segment::name(LOG, self.number), segment::head(LOG, self.number));
        let file = block_on(self.disk.create_open(&name, head)).unwrap();
        check_unsealed(&self.disk, LOG)?;
        self.log.roll_to(self.number);
        self.file = Some(file);
        Ok(())
    }

    fn queue(&mut self, region: u64, len: usize, must_sync: bool) {
        let sequence = self.written.get_mut(&region).unwrap();
        *sequence += 1;
        self.log.append(Some((region, *sequence, vec![*sequence as u8; len])), must_sync);
        self.waiting.push_back((region, *sequence, must_sync));
    }

    fn send(&mut self) {
        while let Some(append) = self.log.next_append() {
            let sent = block_on(self.file.as_mut().unwrap().append(append.bytes, append.must_sync));
            self.under_way.push_back((append.id, sent.is_ok()));
        }
    }

    /// Hears how the oldest append has ended.
    fn hear(&mut self) {
        match self.under_way.pop_front() {
            Some((id, true)) => {
                for (region, sequence, must_sync) in self.waiting.drain(..self.log.appended(id)) {
                    self.acknowledged.insert(region, sequence);
                    if must_sync {
                        self.synced = self.acknowledged.clone();
                    }
                }
            }
            Some((id, false)) if self.log.current() == Some(id.segment) => self.log.stop(),
            _ => {}
        }
    }

    /// Writes a synced record of region 1, and says whether it is acknowledged.
    fn write(&mut self) -> bool {
        self.queue(1, 10, true);
        self.send();
        while !self.under_way.is_empty() {
            self.hear();
        }
        self.waiting.is_empty()
    }

    fn flush(&mut self, region: u64) {
        self.flushed.insert(region, self.acknowledged[&region]);
        self.log.discard_up_to(region, self.acknowledged[&region]);
    }

    fn store_watermark(&mut self) {
        let mut watermark = self.log.watermark();
        self.watermarks += 1;
        watermark.serial = self.watermarks;
        watermark.store(&self.disk, LOG, &[self.watermarks - 1]).unwrap();
    }

    fn take_random_step(&mut self, random: &mut Rng) {
        let region = REGIONS[random.usize(..REGIONS.len())];
        match random.u8(..40) {
            0..12 => self.queue(region, random.usize(..900), random.u8(..4) == 0),
            12..20 => self.send(),
            20..28 => self.hear(),
            28..32 => self.flush(region),
            32 => self.log.request_sync(),
            33 => self.store_watermark(),
            // Sooner than a node would, which a successor must survive too.
            34 | 35 => self.disk.delete_all(&self.log.take_garbage(&self.log.watermark())).unwrap(),
            36 => {
                let operation = if random.bool() { Operation::Write } else { Operation::Sync };
                fail_on(&self.disk, operation, "segment");
                self.send();
                self.disk.stop_intercepting();
            }
            37 => drop(self.roll()),
            _ if self.log.must_roll() => drop(self.roll()),
            _ => {}
        }
    }
}

fn engine(disk: &SimulatedDisk) -> Engine {
    Engine::new(Arc::new(disk.share()), Arc::new(ManualClock::default()), 0, 0)
}

/// Seals the log, and gives the region and sequence number of each record that a successor finds.
fn replay(disk: &SimulatedDisk) -> (BTreeSet<(u64, u64)>, Audit) {
    let (extent, mut found) = (Seals::default().seal(&engine(disk), LOG).unwrap(), BTreeSet::new());
    let audit = extent.read(disk, |record, _| {
        assert!(record.payload.iter().all(|byte| *byte == record.sequence as u8));
        found.insert((record.region, record.sequence));
    });
    (found, audit.unwrap())
}

#[test]
fn a_successor_finds_every_record_that_was_or_will_be_acknowledged() {
    let (mut records, mut deletions) = (0, 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut writer, loses_power) = (Writer::new(random.u64(1024..16_384)), seed % 2 == 0);
        (0..random.usize(..400)).for_each(|_| writer.take_random_step(&mut random));
        if loses_power {
            writer.disk.cut_power_to_open_files(seed);
        }
        let (flushed, (found, audit)) = (writer.flushed.clone(), replay(&writer.disk));
        // The writer knows nothing of its successor.
        (0..100).for_each(|_| writer.take_random_step(&mut random));

        assert_eq!(audit.holes().map(|it| &it.name).collect::<Vec<_>>(), [""; 0], "seed {seed}");
        for (region, last) in if loses_power { writer.synced } else { writer.acknowledged } {
            assert!(audit.losses(region, flushed[&region]).is_empty(), "seed {seed}");
            for sequence in flushed[&region] + 1..=last {
                assert!(found.contains(&(region, sequence)), "seed {seed}: {region}, {sequence}");
                records += 1;
            }
        }
        deletions += u32::from(!writer.disk.files().contains_key(&segment::name(LOG, 1)));
    }
    assert!(records > 500 && deletions > 50, "{records} records, {deletions} deletions");
}

#[test]
fn a_sealed_log_takes_no_append_and_no_segment() {
    let mut writer = Writer::new(1 << 20);
    assert!(writer.write());
    assert_eq!(replay(&writer.disk).0, [(1, 1)].into());
    assert!(!writer.write());
    assert!(matches!(writer.roll(), Err(Error::Superseded(_))));
    assert_eq!(replay(&writer.disk).0, [(1, 1)].into());
}

#[test]
fn a_log_is_not_read_while_a_lease_cannot_be_recovered() {
    let writer = Writer::new(1 << 20);
    let successor = writer.disk.share();
    fail_on(&successor, Operation::RecoverLease, "segment");
    let engine = Engine::new(Arc::new(successor), Arc::new(ManualClock::default()), 0, 0);
    let refusal = Seals::default().seal(&engine, LOG).err().unwrap().to_string();
    assert!(refusal.contains(&segment::name(LOG, 1)), "{refusal}");
}

#[test]
fn the_seal_outlives_the_segments() {
    let mut writer = Writer::new(1 << 20);
    assert!(writer.write());
    delete_log(&engine(&writer.disk), LOG).unwrap();
    assert_eq!(writer.disk.list("logs").unwrap(), ["logs/0000000000000005/0000000002.wal"]);
    assert!(!writer.write());
    assert!(matches!(writer.roll(), Err(Error::Superseded(_))));
}

#[test]
fn a_segment_that_is_lost_cut_or_changed_is_damage_that_names_it() {
    type Spoiler = fn(Vec<u8>) -> Option<Vec<u8>>;
    let spoilers: [Spoiler; 3] = [
        |_| None,
        |bytes| Some(bytes[..1024].into()),
        |mut bytes| {
            bytes[1030] ^= 1;
            Some(bytes)
        },
    ];
    for (number, spoiler) in (1..=3).flat_map(|number| spoilers.map(|it| (number, it))) {
        let mut writer = Writer::new(1 << 20);
        for segment in 1..=3 {
            assert!((0..3).all(|_| writer.write()));
            if segment < 3 {
                writer.roll().unwrap();
            }
        }
        writer.store_watermark();
        assert_eq!(replay(&writer.disk).0.len(), 9);
        let name = segment::name(LOG, number);
        spoil(&writer.disk, &name, spoiler);
        let losses = replay(&writer.disk).1.losses(1, 0);
        assert_eq!(losses.into_iter().map(|hole| hole.name).collect::<Vec<_>>(), [name]);
    }
}
