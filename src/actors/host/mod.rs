//! Loads, orders, limits and stops the server's coprocessors, and runs their calls on a thread of
//! its own. A table that has none sends it nothing.

mod hooks;
mod loading;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use dashmap::DashMap;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
pub use hooks::{Attachment, Hooks, MOMENT};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use super::mailbox::{Post, counted};
use super::{Node, Reply, Security, answer, ask};
use crate::client::Connection;
use crate::client::joined_rows::JoinedRows;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, Loaded, Role};
use crate::coprocessor::index::Indexer;
use crate::coprocessor::wasm::Sandbox;
use crate::model::ids::TableId;
use crate::model::spec::RegionSpec;
use crate::model::spec::{Index, TableSpec};
use crate::model::{CoprocessorSpec, Result};
use crate::rpc::links::Links;
use crate::rpc::message::Origin;
use crate::rpc::{Caller, Identity, Service};
use crate::runtime;
use crate::runtime::actor_system::ActorThread;

/// Ticks for which coprocessors outlast their last region here, as they do in a split.
const IDLE_TICKS: u32 = 3;

/// Makes the environment through which coprocessors read their own region.
pub type RegionEnvironment = fn(&Arc<Node>, &RegionSpec) -> Environment;

/// A table and its revision.
type Key = (TableId, u64);

enum ToHost {
    /// Loads those of the config file.
    Start(Reply<Vec<Loaded>>),
    /// Counts one more region of a table, or one less.
    Attach(Key),
    Detach(Key),
    Chain(Arc<TableSpec>, Reply<Arc<Chain>>),
    Run(Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>),
    Stop(Reply<()>),
}

impl Message for ToHost {
    type Result = ();
}

#[derive(Default)]
struct Tenant {
    regions: usize,
    idle_ticks: u32,
    chain: Rc<OnceCell<(Arc<Chain>, Environment)>>,
}

struct CoprocessorHost {
    node: Arc<Node>,
    tenants: HashMap<Key, Tenant>,
    stopping: Vec<JoinHandle<()>>,
}

/// The handle through which the rest of a server uses coprocessors.
#[derive(Default)]
pub struct Coprocessors(OnceLock<Host>);

impl std::ops::Deref for Coprocessors {
    type Target = Host;

    fn deref(&self) -> &Host {
        self.0.get().expect("the host is launched before the node joins")
    }
}

pub struct Host {
    node: Weak<Node>,
    address: Addr<CoprocessorHost>,
    service: Weak<dyn Service>,
    region_environment: RegionEnvironment,
    connection: Connection,
    /// For the endpoints that each user calls, which have no more rights than the user.
    user_connections: DashMap<Arc<str>, Connection>,
    /// Carries only index entries, which wait for nothing, so that it is never full of requests that
    /// wait for them.
    index_connection: Connection,
    pub sandbox: Arc<Sandbox>,
    /// Those of the config file.
    system: OnceLock<Vec<Loaded>>,
    master: OnceLock<Option<Arc<Chain>>>,
}

impl Host {
    /// Fails if a coprocessor of the config file cannot be loaded.
    pub async fn launch(
        node: &Arc<Node>,
        thread: &ActorThread,
        service: Weak<dyn Service>,
        region_environment: RegionEnvironment,
    ) -> Result<()> {
        let (hosted, limits) = (node.clone(), &node.config.coprocessors);
        let create = |_: &mut _| CoprocessorHost {
            node: hosted,
            tenants: HashMap::new(),
            stopping: Vec::new(),
        };
        let connect = || {
            connect(
                &node.membership.member.address,
                &node.security,
                service.clone(),
                Caller::OWN,
                None,
            )
        };
        let (connection, index_connection) = (connect()?, connect()?);
        let host = node.coprocessors.0.get_or_init(|| Self {
            node: Arc::downgrade(node),
            address: thread.start(create),
            service,
            region_environment,
            connection,
            user_connections: DashMap::new(),
            index_connection,
            sandbox: Sandbox::new(limits.timeout, limits.module_memory),
            system: OnceLock::new(),
            master: OnceLock::new(),
        });
        let system = ask(&host.address, ToHost::Start).await?;
        host.master.get_or_init(|| {
            (!limits.master.is_empty()).then(|| Chain::new(system.clone(), Vec::new()).into())
        });
        host.system.get_or_init(|| system);
        Ok(())
    }

    fn node(&self) -> Arc<Node> {
        self.node.upgrade().expect("the host's actor holds the node")
    }

    /// Whether the table has a coprocessor or an index.
    pub fn are_needed(&self, table: &TableSpec) -> bool {
        Attachment::is_needed(&self.node(), table)
    }

    /// `None` if the region's table needs no coprocessor.
    pub fn attach(&self, region: &RegionSpec) -> Option<Attachment> {
        Attachment::of(&self.node(), region)
    }

    pub async fn stop(&self) -> Result<()> {
        ask(&self.address, ToHost::Stop).await
    }

    pub fn indexer(&self, table: &TableSpec, index: &Index) -> Indexer {
        Indexer::new([&self.connection, &self.index_connection], table, index)
    }

    pub fn environment(&self, table: Option<&str>) -> Environment {
        let (connection, table) = (self.connection.clone(), table.map(Into::into));
        Environment { connection, origin: Origin::Client, table, region: None }
    }

    pub fn connection_for(&self, node: &Node, user: &Arc<str>) -> Result<Connection> {
        let connect = || {
            connect(
                &node.membership.member.address,
                &node.security,
                self.service.clone(),
                Caller { identity: Identity::User(user.clone()), ..Caller::OWN },
                None,
            )
        };
        Ok(self.user_connections.entry(user.clone()).or_try_insert_with(connect)?.clone())
    }

    /// `None` if the master has no observer.
    pub fn master_hooks(&self) -> Option<Hooks> {
        let chain = self.master.get()?.clone()?;
        Some(Hooks::new(chain, self.environment(None), self.address.clone(), self.sandbox.clone()))
    }

    /// Runs work on the host's thread, for as long as the future is kept.
    pub fn run<
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        W: FnOnce() -> F + Send + 'static,
    >(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, F, W> {
        run(&self.address, work)
    }

    /// Loads, starts and stops a coprocessor, to see that a table can have it.
    pub async fn try_out(&self, table: &str, spec: CoprocessorSpec) -> Result<()> {
        let node = &self.node();
        let (loader, environment) = (node.clone(), node.coprocessors.environment(Some(table)));
        let trying = async move || {
            let loaded =
                loading::start_all(&loader, vec![(spec, Role::Table)], &environment).await?;
            Chain::new(loaded, Vec::new()).stop(|_| true, &environment).await;
            Ok(())
        };
        node.coprocessors.run(trying).await
    }
}

/// A client within this server.
pub fn connect(
    address: &str,
    security: &Security,
    service: Weak<dyn Service>,
    caller: Caller,
    joined_rows: Option<Arc<JoinedRows>>,
) -> Result<Connection> {
    let links = Links::new(security.dialer(caller.identity.user()));
    Connection::within(address, links.within(address.into(), service, caller), joined_rows)
}

fn run<
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
    W: FnOnce() -> F + Send + 'static,
>(
    host: &Addr<CoprocessorHost>,
    work: W,
) -> impl Future<Output = Result<T>> + use<T, F, W> {
    let (mut reply, result) = tokio::sync::oneshot::channel();
    let run = async move || {
        tokio::select! {
            result = work() => answer(reply, result),
            () = reply.closed() => {}
        }
    };
    host.post(ToHost::Run(Box::new(move || run().boxed_local())));
    result.map(|result| result.unwrap_or_else(|_| Err(super::interrupted())))
}

impl CoprocessorHost {
    fn stop_tenants(&mut self, is_due: impl Fn(&Tenant) -> bool) {
        self.stopping.retain(|stopping| !stopping.is_finished());
        for (_, tenant) in self.tenants.extract_if(|_, tenant| is_due(tenant)) {
            self.stopping.push(runtime::spawn_local(async move {
                // One that is still starting is waited for.
                if let Ok((chain, environment)) =
                    tenant.chain.get_or_try_init(async || Err(())).await
                {
                    chain.stop(|role| role == Role::Table, environment).await;
                }
            }));
        }
    }
}

impl Actor for CoprocessorHost {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, |host, _| {
            for tenant in host.tenants.values_mut() {
                tenant.idle_ticks = if tenant.regions == 0 { tenant.idle_ticks + 1 } else { 0 };
            }
            host.stop_tenants(|tenant| tenant.idle_ticks >= IDLE_TICKS);
        });
    }
}

counted!(CoprocessorHost, ToHost, CoprocessorHost);

impl Handler<ToHost> for CoprocessorHost {
    type Result = ();

    fn handle(&mut self, message: ToHost, _: &mut Context<Self>) {
        let node = self.node.clone();
        match message {
            ToHost::Start(reply) => drop(runtime::spawn_local(async move {
                answer(reply, loading::start_system(&node).await)
            })),
            ToHost::Attach(key) => self.tenants.entry(key).or_default().regions += 1,
            ToHost::Detach(key) => {
                self.tenants.entry(key).and_modify(|tenant| tenant.regions -= 1);
            }
            ToHost::Chain(table, reply) => {
                let cell =
                    self.tenants.entry((table.id, table.revision)).or_default().chain.clone();
                runtime::spawn_local(async move {
                    let loaded = cell.get_or_try_init(|| loading::start_table(&node, &table)).await;
                    answer(reply, loaded.map(|(chain, _)| chain.clone()));
                });
            }
            ToHost::Run(work) => drop(runtime::spawn_local(work())),
            ToHost::Stop(reply) => {
                self.stop_tenants(|_| true);
                let stopping = std::mem::take(&mut self.stopping);
                runtime::spawn_local(async move {
                    join_all(stopping).await;
                    let system = node.coprocessors.system.get().cloned().unwrap_or_default();
                    Chain::new(system, Vec::new())
                        .stop(|_| true, &node.coprocessors.environment(None))
                        .await;
                    answer(reply, Ok(()));
                });
            }
        }
    }
}
