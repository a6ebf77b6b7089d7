//! A module as an observer of regions and of the log: what each hook is given, and can give back.

use async_trait::async_trait;
use bytes::Bytes;

use super::abi::{Hook, Kind, fault};
use super::fields::{Reader, Writer};
use super::module::{Module, nothing};
use crate::coprocessor::{Environment, LogEntry, LogObserver, RegionObserver, Verdict};
use crate::model::{Escaped, Get, KeyRange, Mutation, Outcome, Result, Row, Scan, limits};

impl Module {
    async fn before_write(
        &self,
        call: (Hook, &Environment),
        it: &mut Mutation,
    ) -> Result<Verdict<Outcome>> {
        let answer = |output: &mut Reader, it: &Mutation| output.outcome_of(it.row());
        let (input, old) = (|out: &mut Writer| out.mutation(it), || it.clone());
        Ok(self.decide(call, input, old, (Some(changed_mutation), Some(answer))).await?.apply(it))
    }

    async fn after_write(
        &self,
        call: (Hook, &Environment),
        it: &Mutation,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let input = |out: &mut Writer| {
            out.mutation(it);
            out.outcome(outcome);
        };
        let change = |output: &mut Reader, row: &Bytes| output.outcome_of(row);
        let deciding =
            self.decide::<_, _, ()>(call, input, || it.row.clone(), (Some(change), None));
        deciding.await?.apply(outcome);
        Ok(())
    }
}

fn region_keys(at: &Environment) -> KeyRange {
    at.region().map(|(_, keys)| keys.clone()).unwrap_or_default()
}

/// A page can have only rows of its own region.
fn in_region(scan: &Scan, at: &Environment) -> Scan {
    scan.clone().within(scan.range().intersect(&region_keys(at)))
}

fn changed_mutation(output: &mut Reader, old: &Mutation) -> Result<Mutation> {
    let mutation = output.mutation(old)?;
    check_same_row(mutation.row(), old.row()).and(mutation.validate()).map(|()| mutation)
}

fn changed_get(output: &mut Reader, old: &Get) -> Result<Get> {
    let get = output.get(old)?;
    check_same_row(get.row(), old.row()).and(get.validate()).map(|()| get)
}

/// The chain checks this too, but only after the faulty instance has gone back to the pool.
fn check_same_row(new: &[u8], old: &[u8]) -> Result<()> {
    if new == old { Ok(()) } else { Err(fault("it changed the row")) }
}

fn changed_scan(output: &mut Reader, old: &Scan) -> Result<Scan> {
    let scan = output.scan(old)?;
    if (scan.reverse, scan.limit) != (old.reverse, old.limit) {
        return Err(fault("the direction and limit of a scan cannot be changed"));
    }
    scan.validate().map(|()| scan)
}

fn split_key(output: &mut Reader, keys: &KeyRange) -> Result<Bytes> {
    let key = output.rest();
    limits::check_row_key(&key)?;
    if !keys.contains(&key) || key == keys.start {
        return Err(fault(format!("'{}' is not inside the region", Escaped::brief(&key))));
    }
    Ok(key)
}

fn compaction(family: &str, is_major: bool) -> impl FnOnce(&mut Writer) {
    move |out| {
        out.bytes(family.as_bytes());
        out.number(is_major);
    }
}

/// `async_trait` cannot see methods that a macro makes inside it, so the macro goes outside.
macro_rules! region_observer {
    (
        writes { $($before:ident $Before:ident $after:ident $After:ident,)* }
        events { $($event:ident $Event:ident,)* }
    ) => {
        #[async_trait]
        impl RegionObserver for Module {
            fn observes_reads(&self) -> bool {
                self.exports.has_any(Kind::Read)
            }

            fn observes_writes(&self) -> bool {
                self.exports.has_any(Kind::Write)
            }

            async fn before_get(
                &self,
                at: &Environment,
                get: &mut Get,
            ) -> Result<Verdict<Option<Row>>> {
                let answer = |output: &mut Reader, get: &Get| output.row_of(get.row());
                let (call, input) = ((Hook::BeforeGet, at), |out: &mut Writer| out.get(get));
                let deciding =
                    self.decide(call, input, || get.clone(), (Some(changed_get), Some(answer)));
                Ok(deciding.await?.apply(get))
            }

            async fn after_get(
                &self,
                at: &Environment,
                get: &Get,
                row: &mut Option<Row>,
            ) -> Result<()> {
                let input = |out: &mut Writer| {
                    out.get(get);
                    out.rows(&*row);
                };
                let change = |output: &mut Reader, key: &Bytes| output.row_of(key);
                let (call, key) = ((Hook::AfterGet, at), || get.row.clone());
                self.decide::<_, _, ()>(call, input, key, (Some(change), None)).await?.apply(row);
                Ok(())
            }

            async fn before_scan(
                &self,
                at: &Environment,
                scan: &mut Scan,
            ) -> Result<Verdict<Vec<Row>>> {
                let (call, input) = ((Hook::BeforeScan, at), |out: &mut Writer| out.scan(scan));
                let old = || (scan.clone(), in_region(scan, at));
                let change = |output: &mut Reader, old: &(Scan, Scan)| changed_scan(output, &old.0);
                let answer = |output: &mut Reader, old: &(Scan, Scan)| output.rows_of(&old.1);
                Ok(self.decide(call, input, old, (Some(change), Some(answer))).await?.apply(scan))
            }

            async fn after_scan(
                &self,
                at: &Environment,
                scan: &Scan,
                rows: &mut Vec<Row>,
            ) -> Result<()> {
                let input = |out: &mut Writer| {
                    out.scan(scan);
                    out.rows(&*rows);
                };
                let (call, page) = ((Hook::AfterScan, at), || in_region(scan, at));
                let deciding =
                    self.decide::<_, _, ()>(call, input, page, (Some(Reader::rows_of), None));
                deciding.await?.apply(rows);
                Ok(())
            }

            $(
                async fn $before(
                    &self,
                    at: &Environment,
                    it: &mut Mutation,
                ) -> Result<Verdict<Outcome>> {
                    self.before_write((Hook::$Before, at), it).await
                }

                async fn $after(
                    &self,
                    at: &Environment,
                    it: &Mutation,
                    outcome: &mut Outcome,
                ) -> Result<()> {
                    self.after_write((Hook::$After, at), it, outcome).await
                }
            )*

            async fn before_flush(&self, at: &Environment, is_requested: bool) -> Result<Verdict> {
                self.ask((Hook::BeforeFlush, at), |out| out.number(is_requested)).await
            }

            async fn before_compaction(
                &self,
                at: &Environment,
                family: &str,
                is_major: bool,
            ) -> Result<Verdict> {
                self.ask((Hook::BeforeCompaction, at), compaction(family, is_major)).await
            }

            async fn after_compaction(
                &self,
                at: &Environment,
                family: &str,
                is_major: bool,
            ) -> Result<()> {
                self.tell((Hook::AfterCompaction, at), compaction(family, is_major)).await
            }

            async fn before_split(&self, at: &Environment, key: &mut Bytes) -> Result<Verdict> {
                let (call, input) = ((Hook::BeforeSplit, at), |out: &mut Writer| out.rest(key));
                let deciding =
                    self.decide(call, input, || region_keys(at), (Some(split_key), Some(nothing)));
                Ok(deciding.await?.apply(key))
            }

            async fn after_split(&self, at: &Environment, key: &[u8]) -> Result<()> {
                self.tell((Hook::AfterSplit, at), |out| out.rest(key)).await
            }

            $(
                async fn $event(&self, at: &Environment) -> Result<()> {
                    self.tell((Hook::$Event, at), |_| {}).await
                }
            )*
        }
    };
}

region_observer! {
    writes {
        before_put BeforePut after_put AfterPut,
        before_delete BeforeDelete after_delete AfterDelete,
        before_increment BeforeIncrement after_increment AfterIncrement,
        before_append BeforeAppend after_append AfterAppend,
        before_check_and_mutate BeforeCheckAndMutate after_check_and_mutate AfterCheckAndMutate,
    }
    events {
        after_flush AfterFlush,
        before_open BeforeOpen,
        after_open AfterOpen,
        before_close BeforeClose,
        after_close AfterClose,
    }
}

fn log_entry(entry: &LogEntry) -> impl FnOnce(&mut Writer) {
    |out| out.mutation(&Mutation { durability: Some(entry.durability), ..entry.effect.clone() })
}

#[async_trait]
impl LogObserver for Module {
    async fn before_log_write(&self, at: &Environment, entry: &mut LogEntry) -> Result<Verdict> {
        let change = |output: &mut Reader, (): &()| {
            output.durability()?.ok_or_else(|| fault("a log entry needs a durability"))
        };
        let call = (Hook::BeforeLogWrite, at);
        let deciding = self.decide(call, log_entry(entry), || (), (Some(change), Some(nothing)));
        Ok(deciding.await?.apply(&mut entry.durability))
    }

    async fn after_log_write(&self, at: &Environment, entry: &LogEntry) -> Result<()> {
        self.tell((Hook::AfterLogWrite, at), log_entry(entry)).await
    }
}
