//! Coprocessors that are compiled into the server.

mod endpoints;
mod hooks;
mod index;
mod isolation;
mod master;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use minke::coprocessor::{
    Arguments, Call, Coprocessor, CustomFilter, Endpoint, Environment, Judge, LogEntry,
    LogObserver, MasterObserver, RegionMove, RegionObserver, Verdict, async_trait,
};
use minke::{
    Cell, Config, CoprocessorSpec, Durability, Error, Get, Mutation, Outcome, Put, Result, Row,
    Scan, SchemaChange, Table, TableSchema,
};

use crate::rig::Rig;

/// What a probe does in one hook, besides noting the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    Change,
    Refuse,
    Answer,
    Panic,
    Dawdle,
    Hang,
}

/// Steers the probes of a server, and keeps the names of the hooks that they were called in.
#[derive(Clone, Default)]
pub struct Script(Arc<Mutex<(Vec<String>, Option<Plan>)>>);

/// A hook, and what to do in it.
type Plan = (&'static str, Deed);

impl Script {
    pub fn register(&self, config: &mut Config) {
        for name in ["probe", "second", "third"] {
            let script = self.clone();
            let make = move |arguments: &Arguments| {
                Ok(Probe {
                    script: script.clone(),
                    label: arguments.get("label").cloned().unwrap_or_default(),
                })
            };
            config.coprocessors.registry.register(name, make);
        }
    }

    pub fn set(&self, hook: &'static str, deed: Deed) {
        *self.0.lock().unwrap() = (Vec::new(), Some((hook, deed)));
    }

    pub fn clear(&self) {
        *self.0.lock().unwrap() = Default::default();
    }

    pub fn calls(&self) -> Vec<String> {
        self.0.lock().unwrap().0.clone()
    }

    /// The calls since the last time.
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().0)
    }

    pub async fn until_called(&self, hook: &str) {
        crate::rig::eventually(hook, async || self.calls().iter().any(|it| it == hook)).await;
    }
}

/// A server whose table `t` has a probe, once that is open.
async fn probed() -> (Rig, Table, Script) {
    probed_with(|_| {}).await
}

async fn probed_with(adjust: impl FnOnce(&mut Config)) -> (Rig, Table, Script) {
    let script = Script::default();
    let rig = Rig::with(|config| {
        script.register(config);
        adjust(config);
    })
    .await;
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("probe"));
    rig.admin().create_table(schema).await.unwrap();
    // The one that was only tried out has stopped long before.
    script.until_called("after_open").await;
    script.clear();
    let table = rig.table();
    (rig, table, script)
}

fn cause(result: Result<impl std::fmt::Debug>) -> String {
    result.unwrap_err().to_string()
}

fn row(key: &[u8], value: &str) -> Row {
    Row::new(key, [Cell { family: "f", qualifier: b"q", timestamp: 1, value: value.as_bytes() }])
}

struct Probe {
    script: Script,
    label: String,
}

impl Probe {
    /// Does what the script says, with `change` for a change and `answer` for an answer.
    async fn act<T>(&self, hook: &str, change: impl FnOnce(), answer: T) -> Result<Verdict<T>> {
        let deed = {
            let (calls, planned) = &mut *self.script.0.lock().unwrap();
            calls.push(format!("{}{hook}", self.label));
            planned.filter(|(planned, _)| *planned == hook).map(|(_, deed)| deed)
        };
        match deed {
            None => {}
            Some(Deed::Change) => change(),
            Some(Deed::Refuse) => return Err(Error::Invalid("not today".into())),
            Some(Deed::Answer) => return Ok(Verdict::Answer(answer)),
            Some(Deed::Panic) => panic!("as planned"),
            Some(Deed::Dawdle) => tokio::time::sleep(Duration::from_millis(100)).await,
            Some(Deed::Hang) => std::future::pending().await,
        }
        Ok(Verdict::Proceed)
    }

    async fn note(&self, hook: &str, change: impl FnOnce()) -> Result<()> {
        self.act(hook, change, ()).await.map(drop)
    }

    async fn before(&self, hook: &str, mutation: &mut Mutation) -> Result<Verdict<Outcome>> {
        let answer = Outcome { applied: true, row: Some(row(mutation.row(), "answered")) };
        let mark = Mutation::from(Put::new(mutation.row()).cell("f", "mark", hook));
        self.act(
            hook,
            || *mutation = mutation.with_edits(mutation.edits().chain(mark.edits())),
            answer,
        )
        .await
    }

    async fn after(&self, hook: &str, outcome: &mut Outcome) -> Result<()> {
        self.note(hook, || outcome.row = Some(row(b"r", hook))).await
    }
}

#[async_trait]
impl Coprocessor for Probe {
    async fn start(&self, _: &Environment) -> Result<()> {
        self.note("start", || {}).await
    }
    async fn stop(&self, _: &Environment) -> Result<()> {
        self.note("stop", || {}).await
    }
    fn region_observer(&self) -> Option<&dyn RegionObserver> {
        Some(self)
    }
    fn master_observer(&self) -> Option<&dyn MasterObserver> {
        Some(self)
    }
    fn log_observer(&self) -> Option<&dyn LogObserver> {
        Some(self)
    }
    fn endpoint(&self) -> Option<&dyn Endpoint> {
        Some(self)
    }
    fn filter(&self) -> Option<&dyn CustomFilter> {
        Some(self)
    }
}

#[async_trait]
impl RegionObserver for Probe {
    async fn before_get(&self, _: &Environment, get: &mut Get) -> Result<Verdict<Option<Row>>> {
        let answer = Some(row(get.row(), "answered"));
        self.act("before_get", || *get = get.clone().column("f", "other"), answer).await
    }
    async fn after_get(&self, _: &Environment, _: &Get, row: &mut Option<Row>) -> Result<()> {
        self.note("after_get", || drop(row.take_if(|row| row.value("f", "q") == Some(b"secret"))))
            .await
    }
    async fn before_scan(&self, _: &Environment, scan: &mut Scan) -> Result<Verdict<Vec<Row>>> {
        self.act("before_scan", || *scan = scan.clone().start("m"), vec![row(b"answered", "")])
            .await
    }
    async fn after_scan(&self, _: &Environment, _: &Scan, rows: &mut Vec<Row>) -> Result<()> {
        self.note("after_scan", || rows.retain(|row| row.value("f", "q") != Some(b"secret"))).await
    }
    async fn before_put(&self, _: &Environment, it: &mut Mutation) -> Result<Verdict<Outcome>> {
        self.before("before_put", it).await
    }
    async fn after_put(&self, _: &Environment, _: &Mutation, it: &mut Outcome) -> Result<()> {
        self.after("after_put", it).await
    }
    async fn before_delete(&self, _: &Environment, it: &mut Mutation) -> Result<Verdict<Outcome>> {
        self.before("before_delete", it).await
    }
    async fn after_delete(&self, _: &Environment, _: &Mutation, it: &mut Outcome) -> Result<()> {
        self.after("after_delete", it).await
    }
    async fn before_increment(
        &self,
        _: &Environment,
        it: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        self.before("before_increment", it).await
    }
    async fn after_increment(&self, _: &Environment, _: &Mutation, it: &mut Outcome) -> Result<()> {
        self.after("after_increment", it).await
    }
    async fn before_append(&self, _: &Environment, it: &mut Mutation) -> Result<Verdict<Outcome>> {
        self.before("before_append", it).await
    }
    async fn after_append(&self, _: &Environment, _: &Mutation, it: &mut Outcome) -> Result<()> {
        self.after("after_append", it).await
    }
    async fn before_check_and_mutate(
        &self,
        _: &Environment,
        it: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        self.before("before_check_and_mutate", it).await
    }
    async fn after_check_and_mutate(
        &self,
        _: &Environment,
        _: &Mutation,
        it: &mut Outcome,
    ) -> Result<()> {
        self.after("after_check_and_mutate", it).await
    }
    async fn before_flush(&self, _: &Environment, _: bool) -> Result<Verdict> {
        self.act("before_flush", || {}, ()).await
    }
    async fn after_flush(&self, _: &Environment) -> Result<()> {
        self.note("after_flush", || {}).await
    }
    async fn before_compaction(&self, _: &Environment, _: &str, _: bool) -> Result<Verdict> {
        self.act("before_compaction", || {}, ()).await
    }
    async fn after_compaction(&self, _: &Environment, family: &str, is_major: bool) -> Result<()> {
        self.note(&format!("after_compaction {family} {is_major}"), || {}).await
    }
    async fn before_split(&self, _: &Environment, key: &mut Bytes) -> Result<Verdict> {
        self.act("before_split", || key.truncate(1), ()).await
    }
    async fn after_split(&self, at: &Environment, key: &[u8]) -> Result<()> {
        assert_eq!(at.region().unwrap().1.start, key);
        self.note("after_split", || {}).await
    }
    async fn before_open(&self, _: &Environment) -> Result<()> {
        self.note("before_open", || {}).await
    }
    async fn after_open(&self, _: &Environment) -> Result<()> {
        self.note("after_open", || {}).await
    }
    async fn before_close(&self, _: &Environment) -> Result<()> {
        self.note("before_close", || {}).await
    }
    async fn after_close(&self, _: &Environment) -> Result<()> {
        self.note("after_close", || {}).await
    }
}

#[async_trait]
impl LogObserver for Probe {
    async fn before_log_write(&self, _: &Environment, entry: &mut LogEntry) -> Result<Verdict> {
        self.act("before_log_write", || entry.durability = Durability::SkipWal, ()).await
    }
    async fn after_log_write(&self, _: &Environment, entry: &LogEntry) -> Result<()> {
        assert!(entry.effect.edits().all(|edit| edit.timestamp.is_some()));
        self.note("after_log_write", || {}).await
    }
}

#[async_trait]
impl MasterObserver for Probe {
    async fn before_change(&self, _: &Environment, change: &mut SchemaChange) -> Result<Verdict> {
        let add_family = || {
            if let SchemaChange::CreateTable { schema, .. } = change {
                *schema = schema.clone().family("added");
            }
        };
        self.act("before_change", add_family, ()).await
    }
    async fn after_change(&self, _: &Environment, change: &SchemaChange) -> Result<()> {
        self.script.0.lock().unwrap().0.push(format!("{change:?}"));
        self.note("after_change", || {}).await
    }
    async fn before_move(&self, _: &Environment, planned: &mut RegionMove) -> Result<Verdict> {
        self.act("before_move", || planned.to = planned.from.clone(), ()).await
    }
    async fn after_move(&self, _: &Environment, made: &RegionMove) -> Result<()> {
        self.note(&format!("after_move {} {}", made.table, made.to), || {}).await
    }
    async fn before_balance(&self, _: &Environment) -> Result<Verdict> {
        self.act("before_balance", || {}, ()).await
    }
    async fn after_balance(&self, _: &Environment, moves: u64) -> Result<()> {
        self.note(&format!("after_balance {moves}"), || {}).await
    }
}

/// Gives the keys that it is shown, each followed by the argument.
#[async_trait]
impl Endpoint for Probe {
    async fn call(&self, _: &Environment, call: &mut Call) -> Result<Vec<u8>> {
        self.note("call", || {}).await?;
        let mut keys = Vec::new();
        while call.method != "lazy"
            && let Some(rows) = call.next_rows().await?
        {
            rows.iter().for_each(|row| keys.extend([row.key(), &call.argument].concat()));
            // A call is given rows for a quarter of its timeout, and a slow call outlasts that.
            tokio::time::sleep(std::time::Duration::from_millis(if call.method == "slow" {
                1100
            } else {
                0
            }))
            .await;
        }
        Ok(keys)
    }
}

/// Passes the rows whose key, and the cells whose value, lack the argument.
impl CustomFilter for Probe {
    fn start(&self, argument: &[u8]) -> Result<Box<dyn Judge>> {
        Ok(Box::new(Lacking(*argument.first().ok_or(Error::Invalid("it needs a byte".into()))?)))
    }
}

struct Lacking(u8);

impl Judge for Lacking {
    fn passes_key(&mut self, key: &[u8]) -> Result<bool> {
        assert_ne!(self.0, b'!', "as planned");
        Ok(!key.contains(&self.0))
    }
    fn passes_cell(&mut self, cell: &Cell<'_>) -> Result<bool> {
        Ok(!cell.value.contains(&self.0))
    }
}
