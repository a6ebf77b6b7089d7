//! The master's hooks.

use super::{Chain, Loaded, Role, after, before, hook};
use crate::coprocessor::{Environment, RegionMove, Verdict};
use crate::model::{Result, SchemaChange};

impl Chain {
    fn of_master(&self) -> impl Iterator<Item = &Loaded> {
        self.loaded.iter().filter(|it| it.role == Role::Master)
    }

    pub async fn before_change(
        &self,
        at: &Environment,
        change: &mut SchemaChange,
    ) -> Result<Verdict> {
        before!(self.of_master(), master_observer.before_change(at, change))
    }

    pub async fn after_change(&self, at: &Environment, change: &SchemaChange) -> Result<()> {
        after!(self.of_master(), master_observer.after_change(at, change))
    }

    pub async fn before_move(&self, at: &Environment, planned: &mut RegionMove) -> Result<Verdict> {
        before!(self.of_master(), master_observer.before_move(at, planned))
    }

    pub async fn after_move(&self, at: &Environment, made: &RegionMove) -> Result<()> {
        after!(self.of_master(), master_observer.after_move(at, made))
    }

    pub async fn before_balance(&self, at: &Environment) -> Result<Verdict> {
        before!(self.of_master(), master_observer.before_balance(at))
    }

    pub async fn after_balance(&self, at: &Environment, moves: u64) -> Result<()> {
        after!(self.of_master(), master_observer.after_balance(at, moves))
    }
}
