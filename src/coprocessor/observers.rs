//! The hooks. A "before" hook can change what it is given, refuse it with an error, or answer it.
//! The first that refuses or answers ends the chain, and no "after" hook runs.

#![allow(unused_variables)]

use async_trait::async_trait;
use bytes::Bytes;

use super::Environment;
use crate::model::ids::RegionId;
use crate::model::{Durability, Get, Mutation, Outcome, Result, Row, Scan, SchemaChange};

/// What a "before" hook decides about a request that it does not refuse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict<T = ()> {
    /// The request goes on to the next observer, and then to the database.
    Proceed,
    /// The request is not carried out, and this is its result.
    Answer(T),
}

/// Hooks of one region. The environment says which.
///
/// A write runs the hooks of each kind of edit that it has, after those of check-and-mutate if it
/// has a condition. Its row is held from its "before" hooks until it is ordered, and cannot be
/// changed for another. Its "after" hooks run once it is durable and before it is acknowledged,
/// and again if it is retried.
#[async_trait]
pub trait RegionObserver: Send + Sync {
    /// If this is false, the hooks of gets and scans are not called, and cost them nothing.
    fn observes_reads(&self) -> bool {
        true
    }

    /// If this is false, the hooks of writes are not called, and cost them nothing.
    fn observes_writes(&self) -> bool {
        true
    }

    /// Before a get, whose row cannot be changed for another.
    async fn before_get(
        &self,
        environment: &Environment,
        get: &mut Get,
    ) -> Result<Verdict<Option<Row>>> {
        Ok(Verdict::Proceed)
    }

    /// After a get.
    async fn after_get(
        &self,
        environment: &Environment,
        get: &Get,
        row: &mut Option<Row>,
    ) -> Result<()> {
        Ok(())
    }

    /// Before each page of a scan, or of an endpoint's rows. Its range can only be narrowed. An
    /// answer stands for all the rest of this region.
    async fn before_scan(
        &self,
        environment: &Environment,
        scan: &mut Scan,
    ) -> Result<Verdict<Vec<Row>>> {
        Ok(Verdict::Proceed)
    }

    /// After each such page. The rows are whole.
    async fn after_scan(
        &self,
        environment: &Environment,
        scan: &Scan,
        rows: &mut Vec<Row>,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a write that puts.
    async fn before_put(
        &self,
        environment: &Environment,
        mutation: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        Ok(Verdict::Proceed)
    }

    /// After such a write was applied.
    async fn after_put(
        &self,
        environment: &Environment,
        mutation: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a write that deletes.
    async fn before_delete(
        &self,
        environment: &Environment,
        mutation: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        Ok(Verdict::Proceed)
    }

    /// After such a write was applied.
    async fn after_delete(
        &self,
        environment: &Environment,
        mutation: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a write that increments.
    async fn before_increment(
        &self,
        environment: &Environment,
        mutation: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        Ok(Verdict::Proceed)
    }

    /// After such a write was applied.
    async fn after_increment(
        &self,
        environment: &Environment,
        mutation: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a write that appends.
    async fn before_append(
        &self,
        environment: &Environment,
        mutation: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        Ok(Verdict::Proceed)
    }

    /// After such a write was applied.
    async fn after_append(
        &self,
        environment: &Environment,
        mutation: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a write that has a condition.
    async fn before_check_and_mutate(
        &self,
        environment: &Environment,
        mutation: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        Ok(Verdict::Proceed)
    }

    /// After such a write, whether or not the condition held.
    async fn after_check_and_mutate(
        &self,
        environment: &Environment,
        mutation: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        Ok(())
    }

    /// Before a flush. Only one that a client has asked for can be refused or answered: the server
    /// needs the others to free its memory and its log.
    async fn before_flush(&self, environment: &Environment, is_requested: bool) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After a flush.
    async fn after_flush(&self, environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// Before a compaction, which is major if it takes all the family's files. One that is refused
    /// or answered is due again in 10 s, and the table's writes wait once files have piled up.
    async fn before_compaction(
        &self,
        environment: &Environment,
        family: &str,
        is_major: bool,
    ) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After a compaction.
    async fn after_compaction(
        &self,
        environment: &Environment,
        family: &str,
        is_major: bool,
    ) -> Result<()> {
        Ok(())
    }

    /// Before the region splits at this key.
    async fn before_split(&self, environment: &Environment, key: &mut Bytes) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After a split, in the half that begins at the key.
    async fn after_split(&self, environment: &Environment, key: &[u8]) -> Result<()> {
        Ok(())
    }

    /// Before the region serves or can be read. An error keeps it closed until the next try, 10 s
    /// later.
    async fn before_open(&self, environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// Once the region serves.
    async fn after_open(&self, environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// Before the region closes, which no error prevents.
    async fn before_close(&self, environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// After the region's last flush.
    async fn after_close(&self, environment: &Environment) -> Result<()> {
        Ok(())
    }
}

/// A move of a region between two servers, given by address.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct RegionMove {
    /// The region.
    pub region: RegionId,
    /// Its table.
    pub table: String,
    /// The server that has it.
    pub from: String,
    /// The server that is to have it, which is all that a hook can change.
    pub to: String,
}

/// Hooks of the active master.
#[async_trait]
pub trait MasterObserver: Send + Sync {
    /// Before a change of a table, a family, an index or a namespace.
    async fn before_change(
        &self,
        environment: &Environment,
        change: &mut SchemaChange,
    ) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After the change is committed, and again if it is retried.
    async fn after_change(&self, environment: &Environment, change: &SchemaChange) -> Result<()> {
        Ok(())
    }

    /// Before a move that a client or the balancer wants. The regions of a server that stops or
    /// dies go to others unasked.
    async fn before_move(
        &self,
        environment: &Environment,
        planned: &mut RegionMove,
    ) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After any move between two live servers.
    async fn after_move(&self, environment: &Environment, made: &RegionMove) -> Result<()> {
        Ok(())
    }

    /// Before the balancer looks for moves.
    async fn before_balance(&self, environment: &Environment) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// After the balancer has made this many moves.
    async fn after_balance(&self, environment: &Environment, moves: u64) -> Result<()> {
        Ok(())
    }
}

/// What one write adds to the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its effect, as puts and deletes with timestamps. Changing it changes nothing.
    pub effect: Mutation,
    /// Its durability, which a "before" hook can change.
    pub durability: Durability,
}

/// Hooks of the log, for each write that has an effect. The environment is that of its region.
#[async_trait]
pub trait LogObserver: Send + Sync {
    /// Before the write is logged. An answer makes the write succeed, and have no effect.
    async fn before_log_write(
        &self,
        environment: &Environment,
        entry: &mut LogEntry,
    ) -> Result<Verdict> {
        Ok(Verdict::Proceed)
    }

    /// Once the write is as durable as it asked to be, unless the server dies just then.
    async fn after_log_write(&self, environment: &Environment, entry: &LogEntry) -> Result<()> {
        Ok(())
    }
}
