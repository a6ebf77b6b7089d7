//! A module as a custom filter. A read keeps one instance, and runs it on its own thread.

use std::sync::Arc;
use std::time::Duration;

use super::abi::{CHANGE, Exports, Hook, PROCEED, fault};
use super::fields::Writer;
use super::instance::Instance;
use super::module::Module;
use super::pool::Pool;
use crate::filter::{CustomFilter, Judge};
use crate::model::{Cell, Result};

/// A module's filter during one read.
struct ModuleFilter {
    pool: Arc<Pool>,
    exports: Exports,
    /// `None` once a call has failed.
    instance: Option<Box<Instance>>,
    timeout: Duration,
    time_left: Duration,
}

impl CustomFilter for Module {
    fn start(&self, argument: &[u8]) -> Result<Box<dyn Judge>> {
        let mut filter = ModuleFilter {
            pool: self.pool.clone(),
            exports: self.exports,
            instance: Some(self.pool.take()?),
            timeout: self.sandbox.timeout,
            time_left: self.sandbox.timeout,
        };
        filter.ask(Hook::StartFilter, |out| out.rest(argument))?;
        Ok(Box::new(filter))
    }
}

impl ModuleFilter {
    fn ask(&mut self, hook: Hook, input: impl FnOnce(&mut Writer)) -> Result<bool> {
        if !self.exports.has(hook) {
            return Ok(true);
        }
        let asking = || {
            let mut instance = self.instance.take().ok_or_else(|| fault("it has failed"))?;
            let code = instance.call_blocking(hook, Writer::with(input), &mut self.time_left)?;
            let late = || fault(format!("it took more than {:?} in one read", self.timeout));
            let passes = match instance.finish(code.ok_or_else(late)?) {
                Ok(reply) if ![PROCEED, CHANGE].contains(&reply.code) => return reply.unexpected(),
                reply => reply.map(|reply| reply.code == CHANGE),
            };
            self.instance = Some(instance);
            passes
        };
        asking().map_err(|error| fault(format!("{}: {error}", hook.name())))
    }
}

impl Judge for ModuleFilter {
    fn passes_key(&mut self, key: &[u8]) -> Result<bool> {
        self.ask(Hook::PassesKey, |out| out.rest(key))
    }

    fn passes_cell(&mut self, cell: &Cell<'_>) -> Result<bool> {
        self.ask(Hook::PassesCell, |out| cell.write(&mut out.0))
    }
}

impl Drop for ModuleFilter {
    fn drop(&mut self) {
        if let Some(instance) = self.instance.take() {
            self.pool.put_back(instance);
        }
    }
}
