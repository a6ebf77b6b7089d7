//! The hooks of a region and of its log.

use bytes::Bytes;
use futures::future::try_join_all;

use super::{Chain, Loaded, after, before, failure, hook};
use crate::coprocessor::{Environment, LogEntry, Verdict};
use crate::model::{EditKind, Error, Get, Mutation, Outcome, Result, Row, Scan};

/// An event in the life of a region that observers are told of.
#[derive(Clone, Copy)]
pub enum RegionEvent {
    BeforeOpen,
    AfterOpen,
    AfterFlush,
    BeforeClose,
    AfterClose,
}

/// A write on its way to the log, and the log observers' verdict on it.
pub struct LoggedWrite {
    pub environment: Environment,
    pub entry: LogEntry,
    pub verdict: Result<Verdict>,
}

/// The kinds of write that have hooks of their own. One mutation can be of several.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    CheckAndMutate,
    Put,
    Delete,
    Increment,
    Append,
}

impl Kind {
    const ALL: [Self; 5] =
        [Self::CheckAndMutate, Self::Put, Self::Delete, Self::Increment, Self::Append];

    fn is_in(self, mutation: &Mutation) -> bool {
        let of = |kind| match kind {
            EditKind::Put => Self::Put,
            EditKind::Increment => Self::Increment,
            EditKind::Append => Self::Append,
            _ => Self::Delete,
        };
        match self {
            Self::CheckAndMutate => mutation.condition().is_some(),
            _ => mutation.edits().any(|edit| of(edit.kind) == self),
        }
    }
}

/// Checks a request that a hook may have changed. Its row must be the same, since the request was
/// routed and is ordered by that row.
fn check_changed(loaded: &Loaded, rows: [&[u8]; 2], validity: Result<()>) -> Result<()> {
    let moved = (rows[0] != rows[1]).then(|| Error::Invalid("it changed the row".into()));
    moved.map_or(validity, Err).map_err(|error| failure(&loaded.name, error))
}

impl Chain {
    fn of_reads(&self) -> impl Iterator<Item = &Loaded> {
        self.of_region().filter(|it| it.observes.reads)
    }

    fn of_writes(&self) -> impl Iterator<Item = &Loaded> {
        self.of_region().filter(|it| it.observes.writes)
    }

    pub async fn before_get(
        &self,
        at: &Environment,
        get: &mut Get,
    ) -> Result<Verdict<Option<Row>>> {
        let row = get.row.clone();
        for loaded in self.of_reads() {
            if let answer @ Verdict::Answer(_) =
                hook!(loaded, region_observer.before_get(at, get), Verdict::Proceed)?
            {
                return Ok(answer);
            }
            check_changed(loaded, [&row, get.row()], get.validate())?;
        }
        Ok(Verdict::Proceed)
    }

    pub async fn after_get(
        &self,
        at: &Environment,
        get: &Get,
        row: &mut Option<Row>,
    ) -> Result<()> {
        after!(self.of_reads(), region_observer.after_get(at, get, row))
    }

    pub async fn before_scan(
        &self,
        at: &Environment,
        scan: &mut Scan,
    ) -> Result<Verdict<Vec<Row>>> {
        before!(self.of_reads(), region_observer.before_scan(at, scan))
    }

    pub async fn after_scan(
        &self,
        at: &Environment,
        scan: &Scan,
        rows: &mut Vec<Row>,
    ) -> Result<()> {
        after!(self.of_reads(), region_observer.after_scan(at, scan, rows))
    }

    pub async fn before_write(
        &self,
        at: &Environment,
        it: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        let row = it.row.clone();
        for loaded in self.of_writes() {
            for kind in Kind::ALL {
                let verdict = match kind {
                    _ if !kind.is_in(it) => continue,
                    Kind::CheckAndMutate => hook!(
                        loaded,
                        region_observer.before_check_and_mutate(at, it),
                        Verdict::Proceed
                    ),
                    Kind::Put => {
                        hook!(loaded, region_observer.before_put(at, it), Verdict::Proceed)
                    }
                    Kind::Delete => {
                        hook!(loaded, region_observer.before_delete(at, it), Verdict::Proceed)
                    }
                    Kind::Increment => {
                        hook!(loaded, region_observer.before_increment(at, it), Verdict::Proceed)
                    }
                    Kind::Append => {
                        hook!(loaded, region_observer.before_append(at, it), Verdict::Proceed)
                    }
                };
                if let answer @ Verdict::Answer(_) = verdict? {
                    return Ok(answer);
                }
                check_changed(loaded, [&row, it.row()], it.validate())?;
            }
        }
        Ok(Verdict::Proceed)
    }

    pub async fn after_write(
        &self,
        at: &Environment,
        it: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let is_applied = outcome.applied;
        for loaded in self.of_writes() {
            for kind in Kind::ALL.into_iter().filter(|kind| kind.is_in(it)) {
                match kind {
                    Kind::CheckAndMutate => {
                        hook!(loaded, region_observer.after_check_and_mutate(at, it, outcome), ())
                    }
                    _ if !is_applied => continue,
                    Kind::Put => hook!(loaded, region_observer.after_put(at, it, outcome), ()),
                    Kind::Delete => {
                        hook!(loaded, region_observer.after_delete(at, it, outcome), ())
                    }
                    Kind::Increment => {
                        hook!(loaded, region_observer.after_increment(at, it, outcome), ())
                    }
                    Kind::Append => {
                        hook!(loaded, region_observer.after_append(at, it, outcome), ())
                    }
                }?;
            }
        }
        Ok(())
    }

    pub async fn before_log_write(&self, mut write: LoggedWrite) -> LoggedWrite {
        let (effect, at, entry) =
            (write.entry.effect.clone(), &write.environment, &mut write.entry);
        write.verdict =
            async { before!(self.of_log(), log_observer.before_log_write(at, entry)) }.await;
        write.entry.effect = effect;
        write
    }

    /// Makes the index entries of the writes that proceed.
    pub async fn index(&self, writes: &mut [(usize, LoggedWrite)]) {
        let proceeding =
            || writes.iter().map(|it| &it.1).filter(|it| it.verdict == Ok(Verdict::Proceed));
        let prepared =
            self.indexes.iter().map(|index| index.prepare(proceeding().map(|it| &it.entry.effect)));
        if let Err(error) = try_join_all(prepared).await {
            let cause = format!("an index cannot be written: {error}");
            let is_lasting = matches!(error, Error::Damaged { .. } | Error::Storage(_));
            let error = if is_lasting { error } else { Error::Unavailable(cause) };
            for (_, write) in writes.iter_mut().filter(|it| it.1.verdict == Ok(Verdict::Proceed)) {
                write.verdict = Err(error.clone());
            }
        }
    }

    pub async fn after_log_write(&self, at: &Environment, entry: &LogEntry) -> Result<()> {
        after!(self.of_log(), log_observer.after_log_write(at, entry))
    }

    pub async fn before_flush(&self, at: &Environment, is_requested: bool) -> Result<Verdict> {
        before!(self.of_region(), region_observer.before_flush(at, is_requested))
    }

    pub async fn before_compaction(
        &self,
        at: &Environment,
        family: &str,
        is_major: bool,
    ) -> Result<Verdict> {
        before!(self.of_region(), region_observer.before_compaction(at, family, is_major))
    }

    pub async fn after_compaction(
        &self,
        at: &Environment,
        family: &str,
        is_major: bool,
    ) -> Result<()> {
        after!(self.of_region(), region_observer.after_compaction(at, family, is_major))
    }

    pub async fn before_split(&self, at: &Environment, key: &mut Bytes) -> Result<Verdict> {
        before!(self.of_region(), region_observer.before_split(at, key))
    }

    pub async fn after_split(&self, at: &Environment, key: &[u8]) -> Result<()> {
        after!(self.of_region(), region_observer.after_split(at, key))
    }

    pub async fn announce(&self, at: &Environment, event: RegionEvent) -> Result<()> {
        match event {
            RegionEvent::BeforeOpen => after!(self.of_region(), region_observer.before_open(at)),
            RegionEvent::AfterOpen => after!(self.of_region(), region_observer.after_open(at)),
            RegionEvent::AfterFlush => after!(self.of_region(), region_observer.after_flush(at)),
            RegionEvent::BeforeClose => after!(self.of_region(), region_observer.before_close(at)),
            RegionEvent::AfterClose => after!(self.of_region(), region_observer.after_close(at)),
        }
    }
}
