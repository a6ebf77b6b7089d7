//! Drives the pipeline by hand, with no actor and no runtime.

use std::cell::RefCell;
use std::rc::Rc;

use super::*;
use crate::meters::traffic::Traffic;
use crate::model::spec::{Family, RegionSpec};
use crate::model::{Condition, FamilySchema, Increment, KeyRange, Put};
use crate::runtime::clock::ManualClock;
use crate::runtime::memory::Pool;
use crate::storage::disk::SimulatedDisk;
use crate::storage::log::record;
use crate::storage::read::{Reader, Selection, View};

const APPLIED: Answer = Answer::Done(Ok(Outcome { applied: true, row: None }));
const NOT_APPLIED: Answer = Answer::Done(Ok(Outcome { applied: false, row: None }));
const LOCK: LockId = LockId { owner: 7, attempt: 0 };
const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
struct Reply(Rc<RefCell<Option<Result<Vec<Answer>>>>>);

impl Reply {
    fn is_pending(&self) -> bool {
        self.0.borrow().is_none()
    }

    #[track_caller]
    fn result(&self) -> Result<Vec<Answer>> {
        self.0.borrow().clone().expect("the reply has been sent")
    }

    #[track_caller]
    fn answers(&self) -> Vec<Answer> {
        self.result().unwrap()
    }
}

impl Requester for Reply {
    type Answer = Answer;

    fn reply(&mut self, answers: Result<Vec<Answer>>) {
        self.0.borrow_mut().get_or_insert(answers);
    }

    fn runs_after_hooks(&self) -> bool {
        false
    }

    fn note_after_hooks_due(&self, _: usize, _: &Mutation, _: Option<LoggedEdits>) {}
}

/// Keeps all that the pipeline asks for, until the test does it.
struct Recorder {
    view: View,
    records: Vec<LogRecord>,
    cold_reads: Vec<(Write, ColdRead)>,
    waiting_rows: Vec<Bytes>,
    before_write: Vec<Write>,
    before_log: Vec<EvaluatedWrite>,
}

impl Driver<Reply> for Recorder {
    fn view(&self) -> &View {
        &self.view
    }

    fn append(&mut self, record: LogRecord) {
        self.records.push(record);
    }

    fn start_cold_read(&mut self, write: Write, read: ColdRead) {
        self.cold_reads.push((write, read));
    }

    fn start_fetch(&mut self, _: WriteFetch) {
        panic!("nothing is fetched from a local root");
    }

    fn wait_a_millisecond(&mut self, row: Bytes) {
        self.waiting_rows.push(row);
    }

    fn run_before_write(&mut self, write: Write, _: &Reply) {
        self.before_write.push(write);
    }

    fn run_before_log(&mut self, write: EvaluatedWrite, _: &Reply) {
        self.before_log.push(write);
    }

    fn note_write_among_ttls(&mut self, _: &Mutation) {}
}

struct Rig {
    pipeline: Pipeline<Reply>,
    driver: Recorder,
    clock: Arc<ManualClock>,
    last_write_number: u64,
}

impl Rig {
    fn new() -> Self {
        Self::start(1, &[])
    }

    /// A region whose family keeps this many versions, after a replay of these records.
    fn start(versions: u32, records: &[LogRecord]) -> Self {
        let clock = Arc::new(ManualClock::default());
        clock.set(1000);
        let engine =
            Engine::new(Arc::new(SimulatedDisk::default()), clock.clone(), 1 << 20, 1 << 30);
        let schema = FamilySchema { versions: Some(versions), ..FamilySchema::new("f") };
        let table = Arc::new(TableSpec {
            id: 1,
            name: "t".into(),
            revision: 0,
            durability: Durability::FsyncWal,
            read_only: false,
            max_file_size: None,
            memstore_flush_size: None,
            never_splits: false,
            coprocessors: Vec::new(),
            indexes: Vec::new(),
            index_state: None,
            families: vec![Family { id: 2, schema }],
        });
        let (memstore, mut ledger) = (Memstore::new(&engine.memstores), Ledger::default());
        for logged in records {
            let decoded = record::decode(&logged.payload, &table).unwrap();
            ledger.absorb(decoded.outcomes).unwrap();
            memstore.apply(decoded.rows, &table);
        }
        let range = KeyRange::default();
        let view = View {
            region: RegionSpec { id: 3, range, table: table.clone(), owner: 0, epoch: 0 },
            memstores: vec![memstore.clone()],
            files: vec![Vec::new()],
            filters: None,
        };
        let sequence = records.len() as u64;
        let state =
            DurableState { memstore, ledger, sequence, timestamp_floor: 0, newest_with_ttl: None };
        let limits = Arc::new(WriteLimits {
            max_cell_size: 1 << 20,
            retry_window: Duration::from_secs(600),
            is_hook_timeout: |_| false,
            memstores: engine.memstores.clone(),
            ledgers: Pool::new(1 << 20),
            nonces: Pool::new(1 << 20),
            row_locks: Pool::new(1 << 20),
        });
        let heat = Heat::new(Traffic::new(clock.clone(), 0).of(table.id)).into();
        let meters = WriteMeters { heat, usage: engine.usage.of_region(&table) };
        let pipeline = Pipeline::new(table, state, RowLocks::default(), &engine, limits, meters);
        let (records, cold_reads, waiting_rows, before_write, before_log) = Default::default();
        let driver = Recorder { view, records, cold_reads, waiting_rows, before_write, before_log };
        Self { pipeline, driver, clock, last_write_number: 0 }
    }

    fn advance(&mut self) {
        while self.pipeline.order_ready(&mut self.driver) == Turn::Yielded {}
        self.pipeline.submit(&mut self.driver);
    }

    fn request(&mut self, add: impl FnOnce(&mut Pipeline<Reply>, Reply)) -> Reply {
        let reply = Reply::default();
        add(&mut self.pipeline, reply.clone());
        self.advance();
        reply
    }

    fn send(&mut self, writes: Vec<(u64, Mutation, Option<LockId>)>) -> Reply {
        let writer =
            WriteOrigin { client: 1, lowest_unanswered: 0, age: Duration::ZERO, is_nested: false };
        self.request(|pipeline, reply| pipeline.add_writes(writer, writes.into_iter(), reply))
    }

    fn write_all(&mut self, mutations: impl IntoIterator<Item = Mutation>) -> Reply {
        let numbered = mutations.into_iter().map(|mutation| {
            self.last_write_number += 1;
            (self.last_write_number, mutation, None)
        });
        let writes = numbered.collect();
        self.send(writes)
    }

    fn write(&mut self, mutation: Mutation) -> Reply {
        self.write_all([mutation])
    }

    fn lock(&mut self, row: &'static str) -> Reply {
        self.request(|pipeline, reply| pipeline.add_lock(row.into(), LOCK, LEASE, reply))
    }

    fn barrier(&mut self, row: &'static str) -> Reply {
        self.request(|pipeline, reply| pipeline.add_barrier(vec![row.into()], reply))
    }

    fn confirm(&mut self, sequence: u64) {
        self.pipeline.logged(sequence);
        self.advance();
    }

    fn sync_log(&mut self) {
        while self.pipeline.awaits_log() {
            self.confirm(self.driver.records.last().unwrap().sequence);
        }
    }

    fn finish_cold_read(&mut self) {
        let (write, read) = self.driver.cold_reads.remove(0);
        let evaluated = read.run(&self.driver.view, &self.pipeline.meters.heat);
        self.pipeline.cold_read_finished(write, evaluated, &mut self.driver);
        self.advance();
    }

    fn return_from_hook(&mut self, returned: HookReturn) {
        self.pipeline.hook_returned(returned, &mut self.driver);
        self.advance();
    }

    /// The values that a reader finds in a row, newest first.
    fn visible(&self, row: &str) -> Vec<Vec<u8>> {
        let (view, versions) = (&self.driver.view, Selection::of_family(0, Some(b"q"), u32::MAX));
        let mut reader =
            Reader::row(view, row.as_bytes(), &[], versions, 0, Access::INLINE).unwrap();
        std::iter::from_fn(|| reader.next_cell().unwrap().map(|it| it.value.to_vec())).collect()
    }
}

fn put(row: &str, value: &str) -> Mutation {
    Put::new(row).cell("f", "q", value).into()
}

fn increment(row: &str) -> Mutation {
    Increment::new(row).column("f", "q", 1).into()
}

/// A put that is evaluated on another thread, as one that must read from storage is.
fn cold_put(row: &str, value: &str) -> Mutation {
    Put::new(row).cell("f", "q", value).cell("f", "padding", vec![0u8; LARGE_MUTATION]).into()
}

fn refused_by_lock(row: &str) -> Answer {
    Answer::Done(Err(locked(row.as_bytes())))
}

#[test]
fn a_write_is_neither_visible_nor_answered_before_its_record_is_durable() {
    let mut rig = Rig::new();
    let (first, second) = (rig.write(put("a", "1")), rig.write(put("b", "2")));
    assert_eq!(rig.driver.records.len(), 2);
    assert!(first.is_pending() && rig.visible("a").is_empty());
    rig.confirm(1);
    assert_eq!((first.answers(), rig.visible("a")), (vec![APPLIED], vec![b"1".to_vec()]));
    assert!(second.is_pending() && rig.visible("b").is_empty());
    rig.confirm(2);
    assert_eq!(second.answers(), [APPLIED]);
    assert!(rig.pipeline.is_drained());
}

#[test]
fn a_failed_check_waits_for_the_write_that_made_it_fail() {
    let mut rig = Rig::new();
    rig.write(put("a", "1"));
    let check = rig.write(put("a", "2").when(Condition::absent("f", "q")));
    assert_eq!(rig.driver.records.len(), 1, "a failed check needs no record");
    assert!(check.is_pending());
    rig.confirm(1);
    assert_eq!(check.answers(), [NOT_APPLIED]);
}

#[test]
fn a_write_that_skips_the_log_does_not_overtake_one_that_waits_for_it() {
    let mut rig = Rig::new();
    rig.write(put("a", "1"));
    let unlogged =
        rig.write(Put::new("a").cell("f", "q", "2").durability(Durability::SkipWal).into());
    assert!(unlogged.is_pending() && rig.visible("a").is_empty());
    rig.confirm(1);
    assert_eq!((unlogged.answers(), rig.visible("a")), (vec![APPLIED], vec![b"2".to_vec()]));
    assert_eq!(rig.pipeline.weakest_durability(), Durability::SkipWal);
}

#[test]
fn increments_build_on_each_other_and_share_records_while_the_log_is_busy() {
    let mut rig = Rig::new();
    (0..100).for_each(|_| drop(rig.write(increment("a"))));
    rig.sync_log();
    assert_eq!(rig.visible("a"), [100i64.to_be_bytes()]);
    assert_eq!(rig.driver.records.len(), 5);
}

#[test]
fn a_retry_gets_the_first_outcome_once_that_is_durable_and_after_a_replay() {
    let (mut rig, attempt) = (Rig::new(), || vec![(1, increment("a"), None)]);
    let (first, retry) = (rig.send(attempt()), rig.send(attempt()));
    assert!(retry.is_pending());
    rig.sync_log();
    assert_eq!(retry.answers(), first.answers());
    assert_eq!(rig.visible("a"), [1i64.to_be_bytes()]);

    let mut restarted = Rig::start(1, &rig.driver.records);
    assert_eq!(restarted.send(attempt()).answers(), first.answers());
    assert_eq!(restarted.visible("a"), [1i64.to_be_bytes()]);
}

#[test]
fn a_write_that_waits_for_a_cold_read_holds_only_its_own_row() {
    let mut rig = Rig::new();
    let cold = rig.write(cold_put("a", "1"));
    let behind = rig.write(put("a", "2").when(Condition::equals("f", "q", "1")));
    let elsewhere = rig.write(put("b", "3"));
    rig.sync_log();
    assert_eq!(elsewhere.answers(), [APPLIED]);
    assert!(cold.is_pending() && behind.is_pending());
    rig.finish_cold_read();
    rig.sync_log();
    assert_eq!([cold.answers(), behind.answers()], [[APPLIED], [APPLIED]]);
    assert_eq!(rig.visible("a"), [b"2"]);
}

#[test]
fn cold_reads_beyond_the_limit_wait_for_their_turn() {
    let mut rig = Rig::new();
    let batch = rig.write_all((0..10).map(|row| cold_put(&row.to_string(), "1")));
    for left in (1..=10).rev() {
        assert_eq!(rig.driver.cold_reads.len(), left.min(8));
        rig.finish_cold_read();
        rig.sync_log();
    }
    assert_eq!(batch.answers(), [APPLIED; 10]);
}

#[test]
fn a_lock_takes_its_turn_among_the_writes_to_its_row() {
    let mut rig = Rig::new();
    let (earlier, lock, later) =
        (rig.write(cold_put("a", "1")), rig.lock("a"), rig.write(put("a", "2")));
    assert!(rig.pipeline.locked_rows().is_empty());
    rig.finish_cold_read();
    assert!(lock.is_pending(), "the holder could not see the earlier write yet");
    rig.sync_log();
    assert_eq!([earlier.answers(), lock.answers()], [[APPLIED], [APPLIED]]);
    assert_eq!(later.answers(), [refused_by_lock("a")]);
    let by_holder = rig.send(vec![(100, put("a", "3"), Some(LOCK))]);
    rig.sync_log();
    assert_eq!(by_holder.answers(), [APPLIED]);
}

#[test]
fn a_lock_that_is_released_while_it_waits_is_not_granted() {
    let mut rig = Rig::new();
    rig.write(cold_put("a", "1"));
    let lock = rig.lock("a");
    rig.pipeline.unlock(&"a".into(), LOCK);
    rig.finish_cold_read();
    rig.sync_log();
    assert_eq!(lock.answers(), [refused_by_lock("a")]);
    assert!(rig.pipeline.locked_rows().is_empty());
}

#[test]
fn no_write_overtakes_one_of_its_batch_that_a_lock_has_refused() {
    let mut rig = Rig::new();
    rig.lock("a");
    let writes =
        vec![(1, put("a", "1"), None), (2, put("a", "2"), Some(LOCK)), (3, put("b", "3"), None)];
    let batch = rig.send(writes);
    rig.sync_log();
    assert_eq!(batch.answers(), [refused_by_lock("a"), refused_by_lock("a"), APPLIED]);
}

#[test]
fn a_barrier_waits_until_the_earlier_writes_to_its_row_are_visible() {
    let mut rig = Rig::new();
    rig.write(cold_put("a", "1"));
    let (behind, elsewhere) = (rig.barrier("a"), rig.barrier("b"));
    assert!(behind.is_pending() && !elsewhere.is_pending());
    rig.finish_cold_read();
    assert!(behind.is_pending());
    rig.sync_log();
    assert!(!behind.is_pending());
    assert_eq!(rig.visible("a"), [b"1"]);
}

#[test]
fn a_put_waits_for_the_next_millisecond_rather_than_replace_an_acknowledged_version() {
    let mut rig = Rig::start(3, &[]);
    rig.write(put("a", "1"));
    rig.sync_log();
    let second = rig.write(put("a", "2"));
    assert_eq!((rig.driver.records.len(), &rig.driver.waiting_rows[..]), (1, &["a".into()][..]));
    rig.clock.advance(Duration::from_millis(1));
    rig.pipeline.millisecond_passed(&"a".into());
    rig.advance();
    rig.sync_log();
    assert_eq!(second.answers(), [APPLIED]);
    assert_eq!(rig.visible("a"), [b"2", b"1"]);
}

#[test]
fn a_write_holds_its_row_through_both_hooks_and_takes_their_changes() {
    let mut rig = Rig::new();
    rig.pipeline.set_observed(Observed { writes: true, log: true });
    let (first, _second) = (rig.write(put("a", "1")), rig.write(put("a", "2")));
    assert_eq!(rig.driver.before_write.len(), 1);
    let write = rig.driver.before_write.remove(0);
    rig.return_from_hook(HookReturn::BeforeWrite(write, Ok(WriteVerdict::Proceed(put("a", "x")))));
    assert!(rig.driver.before_write.is_empty() && rig.driver.records.is_empty());

    let evaluated = rig.driver.before_log.remove(0);
    let verdict = LogVerdict { proceeds: true, durability: Durability::AsyncWal };
    rig.return_from_hook(HookReturn::BeforeLog(evaluated, Ok(verdict)));
    assert_eq!((first.answers(), rig.visible("a")), (vec![APPLIED], vec![b"x".to_vec()]));
    assert_eq!((rig.driver.before_write.len(), rig.pipeline.bytes_away), (1, 0));
}

#[test]
fn a_transient_failure_refuses_the_rest_of_its_batch_and_is_not_remembered() {
    let (mut rig, busy) = (Rig::new(), Error::Busy("a test".into()));
    let attempt = || vec![(1, cold_put("a", "1"), None), (2, put("a", "2"), None)];
    let batch = rig.send(attempt());
    let (write, _) = rig.driver.cold_reads.remove(0);
    rig.pipeline.cold_read_finished(write, Err(busy.clone()), &mut rig.driver);
    rig.advance();
    assert_eq!(batch.answers(), vec![Answer::Done(Err(busy)); 2]);

    let retry = rig.send(attempt());
    rig.finish_cold_read();
    rig.sync_log();
    assert_eq!(retry.answers(), [APPLIED; 2]);
}

#[test]
fn a_stopped_log_leaves_outcomes_unknown_and_the_writes_in_order() {
    let mut rig = Rig::new();
    let write = rig.write(put("a", "1"));
    rig.pipeline.log_stopped(&Error::Storage("the disk is full".into()));
    assert!(matches!(write.result(), Err(Error::OutcomeUnknown(_))));
    assert!(rig.visible("a").is_empty() && !rig.pipeline.is_drained());
    rig.sync_log();
    assert_eq!(rig.visible("a"), [b"1"]);
}

#[test]
fn a_frozen_memstore_has_only_the_writes_up_to_the_read_point() {
    let mut rig = Rig::new();
    rig.write(put("a", "1"));
    assert!(rig.pipeline.freeze(Vec::new()).is_none(), "nothing is durable yet");
    rig.write(put("b", "2"));
    rig.confirm(1);
    let frozen = rig.pipeline.memstore().clone();
    assert!(rig.pipeline.freeze(Vec::new()).is_some());
    assert_eq!((rig.pipeline.active.read_point, rig.pipeline.dirty_for()), (1, None));
    rig.confirm(2);
    assert!(frozen.row(b"a").is_some() && frozen.row(b"b").is_none());
    assert!(rig.pipeline.memstore().row(b"b").is_some());
}
