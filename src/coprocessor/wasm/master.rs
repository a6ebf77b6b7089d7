//! A module as an observer of the master.

use async_trait::async_trait;
use bytes::Bytes;

use super::abi::{Hook, fault};
use super::fields::{Reader, Writer};
use super::module::{Module, nothing};
use crate::coprocessor::{Environment, MasterObserver, RegionMove, Verdict};
use crate::model::{self, CoprocessorSpec, Result, SchemaChange, TableChange, limits};

/// JSON can decode to ten times its size.
const MAX_JSON: usize = 4 << 20;

fn attached(change: &mut SchemaChange) -> Vec<&mut CoprocessorSpec> {
    match change {
        SchemaChange::CreateTable { schema, .. } => schema.coprocessors.iter_mut().collect(),
        SchemaChange::AlterTable { changes, .. } => changes
            .iter_mut()
            .filter_map(|it| if let TableChange::AddCoprocessor(it) = it { Some(it) } else { None })
            .collect(),
        _ => Vec::new(),
    }
}

fn no_code() -> Option<model::Module> {
    Some(model::Module::Code(Bytes::new()))
}

/// Leaves out the code of modules, which as JSON might not fit in the observer's memory.
fn show_change(change: &SchemaChange) -> impl FnOnce(&mut Writer) {
    |out| {
        let mut change = change.clone();
        for spec in attached(&mut change) {
            if matches!(spec.module, Some(model::Module::Code(_))) {
                spec.module = no_code();
            }
        }
        out.0 = serde_json::to_vec(&change).unwrap_or_default();
    }
}

fn read_change(output: &mut Reader, old: &SchemaChange) -> Result<SchemaChange> {
    let (json, mut old) = (output.rest(), old.clone());
    limits::check_size("the change", json.len(), MAX_JSON)?;
    let mut change = serde_json::from_slice(&json).map_err(|error| fault(error.to_string()))?;
    let given = attached(&mut old);
    for spec in attached(&mut change).into_iter().filter(|spec| spec.module == no_code()) {
        if let Some(given) = given.iter().find(|it| it.name == spec.name) {
            spec.module = given.module.clone();
        }
    }
    Ok(change)
}

fn show_move(it: &RegionMove) -> impl FnOnce(&mut Writer) {
    |out| {
        out.number(it.region);
        [&it.table, &it.from, &it.to].into_iter().for_each(|text| out.bytes(text.as_bytes()));
    }
}

#[async_trait]
impl MasterObserver for Module {
    async fn before_change(&self, at: &Environment, change: &mut SchemaChange) -> Result<Verdict> {
        let (call, input, old) = ((Hook::BeforeChange, at), show_change(change), || change.clone());
        Ok(self.decide(call, input, old, (Some(read_change), Some(nothing))).await?.apply(change))
    }

    async fn after_change(&self, at: &Environment, change: &SchemaChange) -> Result<()> {
        self.tell((Hook::AfterChange, at), show_change(change)).await
    }

    async fn before_move(&self, at: &Environment, planned: &mut RegionMove) -> Result<Verdict> {
        let (call, change) = ((Hook::BeforeMove, at), |output: &mut Reader, (): &()| output.text());
        let deciding = self.decide(call, show_move(planned), || (), (Some(change), Some(nothing)));
        Ok(deciding.await?.apply(&mut planned.to))
    }

    async fn after_move(&self, at: &Environment, made: &RegionMove) -> Result<()> {
        self.tell((Hook::AfterMove, at), show_move(made)).await
    }

    async fn before_balance(&self, at: &Environment) -> Result<Verdict> {
        self.ask((Hook::BeforeBalance, at), |_| {}).await
    }

    async fn after_balance(&self, at: &Environment, moves: u64) -> Result<()> {
        self.tell((Hook::AfterBalance, at), |out| out.number(moves)).await
    }
}
