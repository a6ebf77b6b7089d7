//! Calls to whichever name node of a name service is active.
//!
//! A call goes to the name node that answered last. If that one fails, is a standby or stays silent
//! for a moment, the call goes to all the others too, and the first real answer counts. A standby
//! refuses every call, and HDFS's journal lets only one name node commit. So a call still takes
//! effect at most once, unless the active name node changes meanwhile.
//!
//! A name node that has been replaced without hearing of it answers reads from its stale state, until
//! it next commits. Fencing needs reads that see earlier writes. So the answer of any name node but
//! the last one counts only once that name node has committed a change.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hadoop_native::HadoopError;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::KerberosServerPrincipal;
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::messages::SetTimes;
use super::settings::Settings;
use crate::runtime::threads::spawn_blocking;
use crate::runtime::time::timeout;
use crate::storage::disk::remote::calls::{brief, root_cause};

/// How long a name node may be silent before the others are asked.
const PATIENCE: Duration = Duration::from_millis(500);

/// An exception that a name node has thrown.
#[derive(Debug, thiserror::Error)]
#[error("{}", brief(&format!("{class}: {message}")))]
struct Exception {
    /// The class without its package.
    class: String,
    message: String,
}

pub fn is_exception(error: &io::Error, class: &str) -> bool {
    error.get_ref().and_then(|it| it.downcast_ref()).is_some_and(|it: &Exception| it.class == class)
}

fn explain(error: HadoopError) -> io::Error {
    match error {
        HadoopError::RPCError(class, message) | HadoopError::FatalRPCError(class, message) => {
            let class = class.rsplit('.').next().unwrap_or_default().to_owned();
            let kind = match &*class {
                "AccessControlException" => ErrorKind::PermissionDenied,
                _ => ErrorKind::Other,
            };
            io::Error::new(kind, Exception { class, message })
        }
        error => root_cause(&error),
    }
}

/// Whether an error comes from the active name node, so that no other would answer differently.
fn is_final(error: &io::Error) -> bool {
    let is_standby =
        ["StandbyException", "ObserverRetryOnActiveException"].map(|it| is_exception(error, it));
    error.get_ref().is_some_and(|it| it.is::<Exception>()) && !is_standby.contains(&true)
}

/// A connection that is made by the first call that needs it.
type Connection = Arc<OnceCell<RpcConnection<()>>>;

pub struct NameNodes {
    settings: Arc<Settings>,
    /// The path whose modification time is set to make a name node commit.
    root: String,
    runtime: Handle,
    /// One for each of the settings' name nodes.
    connections: Vec<Mutex<Connection>>,
    active: AtomicUsize,
}

impl NameNodes {
    pub fn new(settings: Arc<Settings>, root: String, runtime: Handle) -> Self {
        let connections = settings.name_nodes.iter().map(|_| Mutex::default()).collect();
        Self { settings, root, runtime, connections, active: AtomicUsize::new(0) }
    }

    /// This may wait for ever, so the caller must apply a timeout.
    pub async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> io::Result<R> {
        let response = self.call_active(method, &request.encode_length_delimited_to_vec()).await?;
        R::decode_length_delimited(response).map_err(io::Error::other)
    }

    async fn call_active(&self, method: &str, request: &[u8]) -> io::Result<Bytes> {
        let first = self.active.load(Ordering::Relaxed);
        let ask = |node| async move { (node, self.call_if_active(node, method, request).await) };
        let mut calls = FuturesUnordered::from_iter([ask(first)]);
        let mut unasked: Vec<_> = (0..self.connections.len()).filter(|it| *it != first).collect();
        // The name nodes that have refused or failed since the last pause.
        let (mut refusing, mut failure) = (Vec::new(), None);
        loop {
            match timeout(PATIENCE, calls.next()).await {
                Ok(Some((node, Err(error)))) if !is_final(&error) => {
                    refusing.push(node);
                    failure = Some(error);
                }
                Ok(Some((node, answer))) => {
                    if self.active.swap(node, Ordering::Relaxed) != node {
                        let address = &self.settings.name_nodes[node];
                        tracing::info!("the active name node is {address}");
                    }
                    return answer;
                }
                Ok(None) => return Err(failure.expect("every call has failed")),
                // A standby may become active while another name node stays silent.
                Err(_) => unasked.append(&mut refusing),
            }
            calls.extend(unasked.drain(..).map(ask));
        }
    }

    async fn call_if_active(&self, node: usize, method: &str, request: &[u8]) -> io::Result<Bytes> {
        let answer = self.call_one(node, method, request).await;
        if self.active.load(Ordering::Relaxed) != node && answer.as_ref().err().is_none_or(is_final)
        {
            #[expect(
                clippy::disallowed_methods,
                reason = "a simulation replaces this whole back end"
            )]
            let mtime = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
            let touch = SetTimes { src: self.root.clone(), mtime, atime: u64::MAX };
            // A client that may not write, or whose root does not exist yet, fences nobody.
            match self.call_one(node, "setTimes", &touch.encode_length_delimited_to_vec()).await {
                Err(error) if !is_final(&error) => return Err(error),
                _ => {}
            }
        }
        answer
    }

    async fn call_one(&self, node: usize, method: &str, request: &[u8]) -> io::Result<Bytes> {
        let connection = {
            let mut connection = self.connections[node].lock();
            // A name node closes a connection that has been idle.
            if connection.get().is_some_and(|it| !it.is_alive()) {
                *connection = Connection::default();
            }
            connection.clone()
        };
        let connection = connection.get_or_try_init(|| self.connect(node)).await?;
        connection.call(method, request).await.map_err(|error| explain(error.into_error()))
    }

    async fn connect(&self, node: usize) -> io::Result<RpcConnection<()>> {
        let Settings { hadoop, authority, user, .. } = &*self.settings;
        let settings = self.settings.clone();
        let address = spawn_blocking(move || settings.current_address(node)).await;
        let address = [address.ok_or(ErrorKind::Interrupted)?];
        let principal = match self.settings.get("dfs.namenode.kerberos.principal") {
            Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
            None => {
                let pattern = self.settings.get("dfs.namenode.kerberos.principal.pattern");
                KerberosServerPrincipal::Pattern(pattern.unwrap_or("*").into())
            }
        };
        let options = RpcConnectionSettings {
            protocol: "org.apache.hadoop.hdfs.protocol.ClientProtocol",
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &format!("ha-hdfs:{authority}"),
            token_service_aliases: &address,
            effective_user: user.clone(),
            server_principal: Some(principal),
            auth: None,
            token: None,
        };
        let connecting = RpcConnection::connect(&address[0], options, None, hadoop, &self.runtime);
        connecting.await.map_err(explain)
    }

    /// Makes later calls use new connections. One to a machine that has lost its power would
    /// otherwise be used until TCP gives up.
    pub fn reconnect(&self) {
        self.connections.iter().for_each(|connection| *connection.lock() = Connection::default());
    }
}
