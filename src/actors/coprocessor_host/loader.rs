//! Turns the names and modules of coprocessors into running ones.

use std::sync::Arc;

use crate::actors::{interrupted, off_thread};
use crate::catalog::modules;
use crate::config::Config;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, Loaded, Role};
use crate::coprocessor::wasm::Sandbox;
use crate::model::{CoprocessorSpec, Module, Result};
use crate::storage::disk::Disk;

#[derive(Clone)]
pub struct Loader {
    config: Arc<Config>,
    disk: Arc<dyn Disk>,
    sandbox: Arc<Sandbox>,
}

impl Loader {
    pub fn new(config: Arc<Config>, disk: Arc<dyn Disk>, sandbox: Arc<Sandbox>) -> Self {
        Self { config, disk, sandbox }
    }

    /// Starts the system coprocessors, which are those that the config file lists.
    pub async fn start_system(&self, environment: &Environment) -> Result<Vec<Loaded>> {
        let lists = &self.config.coprocessors;
        let mut specs = Vec::new();
        for (list, role) in
            [(&lists.region, Role::Region), (&lists.master, Role::Master), (&lists.log, Role::Log)]
        {
            for entry in list {
                specs.push((entry.spec()?, role));
            }
        }
        self.start_all(specs, environment).await
    }

    /// Starts coprocessors that are attached to a table.
    pub async fn start_for_table(
        &self,
        specs: &[CoprocessorSpec],
        environment: &Environment,
    ) -> Result<Vec<Loaded>> {
        let specs = specs.iter().map(|spec| (spec.clone(), Role::Table)).collect();
        self.start_all(specs, environment).await
    }

    /// Starts all or none: if one fails, those before it are stopped.
    async fn start_all(
        &self,
        specs: Vec<(CoprocessorSpec, Role)>,
        environment: &Environment,
    ) -> Result<Vec<Loaded>> {
        let mut started = Vec::new();
        for (spec, role) in specs {
            let starting = async {
                let loaded = self.load(spec, role).await?;
                loaded.start(environment).await.map(|()| loaded)
            };
            match starting.await {
                Ok(loaded) => started.push(loaded),
                Err(error) => {
                    stop_all(started, environment).await;
                    return Err(error);
                }
            }
        }
        Ok(started)
    }

    async fn load(&self, spec: CoprocessorSpec, role: Role) -> Result<Loaded> {
        let arguments = spec.arguments.iter().cloned().collect();
        let timeout = self.config.coprocessors.timeout;
        let (disk, sandbox) = (self.disk.clone(), self.sandbox.clone());
        let code = match spec.module.clone() {
            None => {
                let registry = &self.config.coprocessors.registry;
                return Loaded::new(&spec, role, timeout, || registry.make(&spec.name, &arguments));
            }
            Some(Module::Code(code)) => code,
            Some(Module::Stored(id)) => off_thread(move || modules::read(&*disk, id)).await?.into(),
        };
        let compile = move || Loaded::new(&spec, role, timeout, || sandbox.load(&code, &arguments));
        self.sandbox.run_blocking(compile).await.unwrap_or_else(|| Err(interrupted()))
    }
}

/// Stops coprocessors, in the reverse of the order in which their hooks run.
pub async fn stop_all(loaded: Vec<Loaded>, environment: &Environment) {
    Chain::new(loaded, Vec::new()).stop(|_| true, environment).await;
}
