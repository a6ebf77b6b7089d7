//! Turns the names and modules of coprocessors into running ones.

use std::sync::Arc;

use crate::actors::{Node, interrupted, off_thread};
use crate::catalog::modules;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, Loaded, Role};
use crate::model::spec::TableSpec;
use crate::model::{CoprocessorSpec, Module, Result};

pub async fn start_system(node: &Arc<Node>) -> Result<Vec<Loaded>> {
    let lists = &node.config.coprocessors;
    let mut specs = Vec::new();
    for (list, role) in
        [(&lists.region, Role::Region), (&lists.master, Role::Master), (&lists.log, Role::Log)]
    {
        for entry in list {
            specs.push((entry.spec()?, role));
        }
    }
    start_all(node, specs, &node.coprocessors.environment(None)).await
}

pub async fn start_table(node: &Arc<Node>, table: &TableSpec) -> Result<(Arc<Chain>, Environment)> {
    let (host, specs) =
        (&node.coprocessors, table.coprocessors.iter().map(|it| (it.clone(), Role::Table)));
    let environment = host.environment(Some(&table.name));
    let mut loaded = host.system.get().cloned().unwrap_or_default();
    loaded.extend(start_all(node, specs.collect(), &environment).await?);
    let indexes = table.indexes.iter().map(|index| host.indexer(table, index));
    Ok((Chain::new(loaded, indexes.collect()).into(), environment))
}

/// All or none: if one fails, those before it are stopped.
pub async fn start_all(
    node: &Arc<Node>,
    specs: Vec<(CoprocessorSpec, Role)>,
    environment: &Environment,
) -> Result<Vec<Loaded>> {
    let mut started = Vec::new();
    for (spec, role) in specs {
        let starting = async {
            let loaded = load(node.clone(), spec, role).await?;
            loaded.start(environment).await.map(|()| loaded)
        };
        match starting.await {
            Ok(loaded) => started.push(loaded),
            Err(error) => {
                Chain::new(started, Vec::new()).stop(|_| true, environment).await;
                return Err(error);
            }
        }
    }
    Ok(started)
}

async fn load(node: Arc<Node>, spec: CoprocessorSpec, role: Role) -> Result<Loaded> {
    let (arguments, timeout) =
        (spec.arguments.iter().cloned().collect(), node.config.coprocessors.timeout);
    let (disk, sandbox) = (node.engine.disk.clone(), node.coprocessors.sandbox.clone());
    let code = match spec.module.clone() {
        None => {
            let registry = &node.config.coprocessors.registry;
            return Loaded::new(&spec, role, timeout, || registry.make(&spec.name, &arguments));
        }
        Some(Module::Code(code)) => code,
        Some(Module::Stored(id)) => off_thread(move || modules::read(&*disk, id)).await?.into(),
    };
    let compile = move || Loaded::new(&spec, role, timeout, || sandbox.load(&code, &arguments));
    node.coprocessors.sandbox.run_blocking(compile).await.unwrap_or_else(|| Err(interrupted()))
}
