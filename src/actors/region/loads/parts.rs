//! The parts of bulk loads that a region has begun, and what they mean for its writes.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;

use super::part_thread::PartThread;
use crate::actors::{Reply, answer};
use crate::model::bulk::PartTerms;
use crate::model::ids::PartId;
use crate::model::{Edit, EditKind, Error, Mutation, Result};
use crate::rpc::message::LoadResponse;
use crate::storage::manifest::LoadId;
use crate::storage::write::bulk::PartFiles;

/// How long a part outlasts the last request from its client.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long writes are turned away for the sake of those under way, which may wait for an index.
const LONGEST_DRAIN: Duration = Duration::from_secs(2);

/// The phases of a part, in order. From `Draining` on, the region turns writes away.
pub enum Phase {
    /// The part takes rows.
    Open,
    /// Its files are being finished, and the memstore flushed.
    Preparing,
    /// The writes under way have been finishing since this uptime.
    Draining(PartFiles, Duration),
    /// Those writes are being flushed.
    Flushing,
    /// The part is in the manifest, and cannot be taken back.
    Committing,
    /// The commit has failed with this error, and is being repeated.
    CommitFailed(Error),
}

pub struct Part {
    pub load: LoadId,
    pub terms: PartTerms,
    pub thread: PartThread,
    pub phase: Phase,
    /// The uptime of its client's last request.
    pub heard_at: Duration,
    /// Whether one of its keys may have got a version with its own TTL since the part was begun.
    pub is_beneath_ttl: bool,
    /// The requests that wait for it to be attached.
    pub replies: Vec<Reply<LoadResponse>>,
}

impl Part {
    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn answer(&mut self, result: &Result<()>) {
        let response = result.clone().map(|()| LoadResponse::Done);
        self.replies.drain(..).for_each(|reply| answer(reply, response.clone()));
    }
}

#[derive(Default)]
pub struct Parts(HashMap<PartId, Part>);

impl Parts {
    /// Whether the region may take writes.
    pub fn check_unpaused(&self) -> Result<()> {
        self.0.values().try_for_each(|part| match &part.phase {
            Phase::Open | Phase::Preparing => Ok(()),
            Phase::Draining(..) | Phase::Flushing | Phase::Committing => Err(attaching()),
            Phase::CommitFailed(cause) => {
                Err(Error::Busy(format!("a bulk load cannot be attached: {cause}")))
            }
        })
    }

    /// A part holds all its keys, so that an index keeps the entries of rows that are yet to show.
    pub fn check_unheld(&self, rows: &[Bytes]) -> Result<()> {
        match self.0.values().any(|part| rows.iter().any(|row| part.terms.keys.contains(row))) {
            true => Err(Error::Busy("a bulk load of these rows is under way".into())),
            false => Ok(()),
        }
    }

    /// Takes note of a write in a region that has versions with their own TTL. An increment or append
    /// passes such a TTL on.
    pub fn note_write(&mut self, mutation: &Mutation) {
        let may_have_ttl = |edit: Edit| {
            edit.ttl.is_some() || matches!(edit.kind, EditKind::Increment | EditKind::Append)
        };
        for part in self.0.values_mut().filter(|it| it.terms.keys.contains(mutation.row())) {
            part.is_beneath_ttl |= mutation.edits().any(may_have_ttl);
        }
    }

    pub fn note_failed_commit(&mut self, error: &Error) {
        for part in self.0.values_mut() {
            if matches!(part.phase, Phase::Committing | Phase::CommitFailed(_)) {
                part.phase = Phase::CommitFailed(error.clone());
                part.answer(&Err(error.clone()));
            }
        }
    }

    /// Ends the drains that take too long, and drops the parts whose clients have fallen silent.
    pub fn sweep(&mut self, uptime: Duration) {
        for part in self.0.values_mut() {
            if matches!(part.phase, Phase::Draining(_, since) if uptime > since + LONGEST_DRAIN) {
                part.phase = Phase::Open;
                part.answer(&Err(Error::Busy("earlier writes have yet to finish".into())));
            }
        }
        self.0.retain(|_, part| !part.is_open() || uptime < part.heard_at + IDLE_TIMEOUT);
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    pub(super) fn insert(&mut self, part: Part) {
        self.0.insert(part.terms.part, part);
    }

    pub(super) fn get(&mut self, id: PartId) -> Option<&mut Part> {
        self.0.get_mut(&id)
    }

    /// Finds a part for a request, and takes note that its client is alive.
    pub(super) fn renew(&mut self, id: PartId, uptime: Duration) -> Result<&mut Part> {
        let lost = || Error::Unavailable("the server no longer has this part of the load".into());
        let part = self.get(id).ok_or_else(lost)?;
        part.heard_at = uptime;
        Ok(part)
    }

    pub(super) fn remove_if_open(&mut self, id: PartId) {
        if self.0.get(&id).is_some_and(Part::is_open) {
            self.0.remove(&id);
        }
    }

    /// Moves a part that is draining on to flushing, and gives it with its files.
    pub(super) fn end_a_drain(&mut self) -> Option<(&Part, PartFiles)> {
        self.0.values_mut().find_map(|part| {
            let Phase::Draining(files, _) = &mut part.phase else { return None };
            let files = std::mem::take(files);
            part.phase = Phase::Flushing;
            Some((&*part, files))
        })
    }

    /// Ends an attempt to attach a part. The part ends too, unless its client need only wait.
    pub(super) fn end_attempt(&mut self, id: PartId, result: Result<()>) {
        let Some(part) = self.get(id) else { return };
        part.phase = Phase::Open;
        part.answer(&result);
        if !matches!(result, Err(Error::Busy(_) | Error::RowLocked(_))) {
            self.0.remove(&id);
        }
    }
}

pub fn attaching() -> Error {
    Error::Busy("a bulk load is being attached".into())
}
