//! ZooKeeper as the coordinator.
//!
//! `<path>/id` holds the cluster's id. Each member is an ephemeral `<path>/servers/<id in hex>`
//! that holds it as JSON. Members are ordered by the creation of those znodes. A challenge is an
//! ephemeral `<path>/challenges/<suspect's id>-<challenger's session>`, which the suspect answers by
//! deleting it.
//!
//! A healthy cluster writes nothing: `quorum.rs` proves a membership by reading.
//!
//! With a node key, these znodes have an ACL. Its password travels in the clear, so each member's
//! entry is also signed: clients send their tokens to the addresses that are found here.
//!
//! `zookeeper-client` reconnects by itself, but calls a session expired after 1.4 timeouts without
//! a server. A ZooKeeper that restarts keeps its sessions however long it was down. So a session
//! is taken up again on a new client, and has ended only when a server says so.

mod quorum;
mod version;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use quorum::{Proof, QuorumReader};
use zookeeper_client::{self as zk, Acls, Client, CreateMode, CreateOptions};

use super::{Coordinator, Member, Session, ZnodeStore};
use crate::model::ids::ServerId;
use crate::model::{Error, Result};
use crate::rpc::proof::NodeKey;
use crate::runtime::lease::LeaseTerms;
use crate::runtime::time;

/// A successor waits for the lease of a node that it may never have met, so this is no setting, and a
/// release that raises it is not safe beside one that does not.
const LEASE: Duration = Duration::from_secs(2);
/// How many times longer than its peers ZooKeeper waits for a silent member. The peers expel those
/// that have failed, so a session need only end when none is left to do that. A short one would end
/// whenever ZooKeeper itself was paused.
const SESSION_FACTOR: u32 = 5;
/// Renewals in a row that needed a write, after which the operator is told.
const WRITES_BEFORE_WARNING: u64 = 150;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// A member that cannot leave in this time is left to expire.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct ZooKeeper {
    servers: String,
    path: String,
    /// The setting `session_timeout`: how long a member may be silent.
    silence: Duration,
    key: Option<NodeKey>,
}

impl ZooKeeper {
    /// `connect` is `host:port,host:port/path`, where the path defaults to `/minke`. No server is
    /// contacted yet.
    pub fn new(connect: &str, session_timeout: Duration) -> Result<Self> {
        let (servers, path) = connect.split_once('/').unwrap_or((connect, ""));
        let servers: Vec<_> = servers.split(',').map(str::trim).collect();
        let path = Some(path.trim_end_matches('/')).filter(|it| !it.is_empty()).unwrap_or("minke");
        let is_server = |server: &&str| {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._:[]".contains(it);
            server.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty()
                    && host.chars().all(is_plain)
                    && port.parse().is_ok_and(|it: u16| it > 0)
            })
        };
        let is_name =
            |name: &str| !matches!(name, "" | "." | "..") && !name.contains(char::is_control);
        if !servers.iter().all(is_server) || !path.split('/').all(is_name) {
            return Err(Error::Invalid(
                "ZooKeeper's address must be host:port,host:port/path".into(),
            ));
        }
        if !(1..=i32::MAX as u128 / u128::from(SESSION_FACTOR))
            .contains(&session_timeout.as_millis())
        {
            return Err(Error::Invalid("the session timeout must be from 1 ms to 4 days".into()));
        }
        Ok(Self {
            servers: servers.join(","),
            path: format!("/{path}"),
            silence: session_timeout,
            key: None,
        })
    }

    /// Protects the cluster's znodes with an ACL, and signs its members' entries.
    pub(crate) fn protected(self, key: NodeKey) -> Self {
        Self { key: Some(key), ..self }
    }

    fn entry(&self, member: &Member) -> Vec<u8> {
        let mut json = serde_json::to_vec(member).expect("plain data is JSON");
        json.extend(
            self.key.iter().flat_map(|key| key.sign(&json).into_bytes()).collect::<Vec<_>>(),
        );
        json
    }

    /// The JSON of an entry, unless it lacks the signature that it needs.
    fn verified<'a>(&self, entry: &'a [u8]) -> Option<&'a [u8]> {
        let Some(key) = &self.key else { return Some(entry) };
        let (json, signature) = entry.split_last_chunk::<64>()?;
        let is_signed =
            aws_lc_rs::constant_time::verify_slices_are_equal(key.sign(json).as_bytes(), signature);
        is_signed.is_ok().then_some(json)
    }

    fn options(&self, mode: CreateMode) -> CreateOptions<'static> {
        mode.with_acls(if self.key.is_some() { Acls::creator_all() } else { Acls::anyone_all() })
    }

    /// Creates the cluster's znodes, and adds the ACL to those of a cluster that had no key before.
    /// Gives false if members without the key are still running.
    async fn prepare(&self, client: &Client) -> Result<bool, zk::Error> {
        let (members, id) = (self.members_path(), format!("{}/id", self.path));
        // The znodes above the cluster's path get no ACL, since other programs may need them.
        if let Some((above, _)) = self.path.rsplit_once('/').filter(|it| !it.0.is_empty())
            && client.check_stat(above).await?.is_none()
        {
            client.mkdir(above, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        }
        client.mkdir(&members, &self.options(CreateMode::Persistent)).await?;
        let (challenges, witnesses) = (self.challenges_path(), self.witnesses_path());
        for folder in [&challenges, &witnesses] {
            client.mkdir(folder, &self.options(CreateMode::Persistent)).await?;
        }
        let paths = [&members, &challenges, &witnesses, &id, &self.path];
        for path in paths.into_iter().filter(|_| self.key.is_some()) {
            let Some((acls, stat)) = if_present(client.get_acl(path).await)? else { continue };
            let is_open = acls.iter().any(|acl| acl.scheme() == "world");
            if is_open && *path == members && stat.num_children > 0 {
                return Ok(false);
            } else if is_open || acls.len() > 1 {
                client.set_acl(path, &Acls::creator_all(), None).await?;
            }
        }
        Ok(true)
    }

    /// What it connects tries each server once. It leaves one that has been silent for two fifths of
    /// what a member may be, so that there is time to try another.
    fn connector(&self, session_timeout: Duration) -> zk::Connector {
        let connector = Client::connector()
            .with_session_timeout(session_timeout)
            .with_connection_timeout(self.silence * 2 / 5)
            .with_fail_eagerly();
        self.key.iter().fold(connector, |connector, key| {
            connector.with_auth(
                "digest",
                format!("minke:{}", key.zookeeper_password().reveal()).as_bytes(),
            )
        })
    }

    /// Opens a member's session, or resumes the given one.
    async fn dial(&self, session: Option<zk::SessionInfo>) -> Result<Client, zk::Error> {
        let connector = self.connector(self.silence * SESSION_FACTOR);
        session
            .into_iter()
            .fold(connector, zk::Connector::with_session)
            .connect(&self.servers)
            .await
    }

    fn failure(&self, error: &zk::Error) -> Error {
        let reason = match error {
            zk::Error::NoHosts => "no server accepts a connection".into(),
            zk::Error::Timeout => "no answer in time".into(),
            zk::Error::NoAuth => {
                "its ACLs refuse this node; if they are a cluster's, the node needs that one's node_secret_file".into()
            }
            error => error.to_string(),
        };
        Error::Unavailable(format!("ZooKeeper at {}{}: {reason}", self.servers, self.path))
    }

    async fn with_timeout<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.silence.max(Duration::from_secs(2));
        time::timeout(limit, call).await.map_err(|_| self.failure(&zk::Error::Timeout))?
    }

    fn members_path(&self) -> String {
        format!("{}/servers", self.path)
    }

    fn member_path(&self, member: ServerId) -> String {
        format!("{}/{member:016x}", self.members_path())
    }

    fn challenges_path(&self) -> String {
        format!("{}/challenges", self.path)
    }

    fn witnesses_path(&self) -> String {
        format!("{}/witnesses", self.path)
    }
}

#[async_trait::async_trait(?Send)]
impl Coordinator for ZooKeeper {
    async fn connect(&self) -> Result<Rc<dyn Session>> {
        let dial = async { self.dial(None).await.map_err(|error| self.failure(&error)) };
        let client = self.with_timeout(dial).await?;
        let session = ZooKeeperSession {
            config: self.clone(),
            client: Some(client).into(),
            resuming: Default::default(),
            member: None.into(),
            has_joined: false.into(),
            quorum: None.into(),
            writes_in_a_row: 0.into(),
        };
        if session
            .call(async |client| client.check_stat(version::CONFIG_PATH).await)
            .await?
            .is_none()
        {
            return Err(version::too_old(&self.servers).await);
        }
        if !session.call(async |client| self.prepare(client).await).await? {
            let cause = "nodes without [access] are still running; stop them all first";
            return Err(Error::Invalid(cause.into()));
        }
        Ok(Rc::new(session))
    }
}

/// The session closes when this is dropped.
struct ZooKeeperSession {
    config: ZooKeeper,
    /// `None` once the session has ended.
    client: RefCell<Option<Client>>,
    /// Held while the session is resumed, since two clients of one would take it from each other.
    resuming: tokio::sync::Mutex<()>,
    /// Set before joining, since a join whose answer is lost must still be undone on leaving.
    member: RefCell<Option<Member>>,
    has_joined: Cell<bool>,
    /// `None` before the node joins, and once the session has ended.
    quorum: RefCell<Option<Rc<QuorumReader>>>,
    writes_in_a_row: Cell<u64>,
}

fn ended() -> Error {
    Error::Superseded("its ZooKeeper session has ended".into())
}

impl ZooKeeperSession {
    async fn client(&self) -> Result<Client> {
        let _alone = self.resuming.lock().await;
        let client = self.client.borrow().clone().ok_or_else(ended)?;
        if !client.state().is_terminated() {
            return Ok(client);
        }
        match self.config.dial(Some(client.into_session())).await {
            Ok(resumed) => {
                // The member may have left meanwhile.
                let mut client = self.client.borrow_mut();
                *client.as_mut().ok_or_else(ended)? = resumed.clone();
                Ok(resumed)
            }
            Err(zk::Error::SessionExpired) => Err(self.end()),
            Err(error) => Err(self.config.failure(&error)),
        }
    }

    fn end(&self) -> Error {
        self.client.take();
        self.quorum.take();
        ended()
    }

    /// Repeats a request whose connection was lost, so it must be safe to repeat.
    async fn call<T>(&self, request: impl AsyncFn(&Client) -> Result<T, zk::Error>) -> Result<T> {
        use zk::Error::{ClientClosed, ConnectionLoss, Custom, SessionExpired, SessionMoved};
        let attempts = async {
            loop {
                match request(&self.client().await?).await {
                    Err(
                        ClientClosed | ConnectionLoss | Custom(_) | SessionExpired | SessionMoved,
                    ) => {
                        time::sleep(RETRY_PAUSE).await;
                    }
                    result => return result.map_err(|error| self.config.failure(&error)),
                }
            }
        };
        self.config.with_timeout(attempts).await
    }

    fn joined(&self) -> Option<Member> {
        self.member.borrow().clone().filter(|_| self.has_joined.get())
    }

    /// Whether the znode exists, as of some moment after the call began. It waits for a connection.
    async fn exists(&self, path: &str) -> Result<bool> {
        let is_connected = |it: &Client| it.state() == zk::SessionState::SyncConnected;
        let writer = loop {
            let quorum = self.quorum.borrow().clone().ok_or_else(ended)?;
            let client = match quorum.prove(path).await {
                Proof::Exists => {
                    self.writes_in_a_row.set(0);
                    return Ok(true);
                }
                Proof::NeedsWrite(client) => Some(client),
                // ZooKeeper may have refused the further connections that the proof needs.
                Proof::NoAnswer => self.client.borrow().clone().filter(is_connected),
            };
            match client {
                Some(client) => break client,
                None => time::sleep(RETRY_PAUSE).await,
            }
        };
        if self.writes_in_a_row.replace(self.writes_in_a_row.get() + 1) == WRITES_BEFORE_WARNING {
            tracing::warn!(
                zookeeper = self.config.servers,
                "these addresses do not reach a majority of ZooKeeper's servers, so the lease needs \
                 writes, which fill ZooKeeper's disk unless it has autopurge; list every server"
            );
        }
        exists_by_writing(&writer, path).await.map_err(|error| self.config.failure(&error))
    }
}

/// Makes the smallest write there is: a transaction that only checks.
async fn exists_by_writing(client: &Client, path: &str) -> Result<bool, zk::Error> {
    match client.new_check_writer(path, None)?.commit().await {
        Err(zk::CheckWriteError::CheckFailed { source: zk::Error::NoNode }) => Ok(false),
        checked => Ok(checked.map(|_| true)?),
    }
}

/// Gives `None` in place of the error for a missing znode.
fn if_present<T>(result: Result<T, zk::Error>) -> Result<Option<T>, zk::Error> {
    match result {
        Err(zk::Error::NoNode) => Ok(None),
        result => result.map(Some),
    }
}

/// Ends when the watch fires, or when the connection changes, since the watch may then be lost.
fn change_of(
    watcher: zk::OneshotWatcher,
    mut state: zk::StateWatcher,
) -> LocalBoxFuture<'static, ()> {
    let changed = async move {
        tokio::select! {
            _ = watcher.changed() => {}
            _ = state.changed() => {}
        }
    };
    changed.boxed_local()
}

/// Creates a znode unless it exists, and gives what is there then.
async fn create_or_get(
    client: &Client,
    path: &str,
    data: &[u8],
    options: &CreateOptions<'_>,
) -> Result<(Vec<u8>, zk::Stat), zk::Error> {
    match client.create(path, data, options).await {
        Err(zk::Error::NodeExists) => client.get_data(path).await,
        created => created.map(|(stat, _)| (data.into(), stat)),
    }
}

#[async_trait::async_trait(?Send)]
impl Session for ZooKeeperSession {
    fn lease_terms(&self) -> LeaseTerms {
        LeaseTerms::of(LEASE)
    }

    async fn cluster_id(&self, proposal: Option<&str>) -> Result<Option<String>> {
        let path = format!("{}/id", self.config.path);
        let found = self.call(async |client| match proposal {
            Some(id) => create_or_get(
                client,
                &path,
                id.as_bytes(),
                &self.config.options(CreateMode::Persistent),
            )
            .await
            .map(Some),
            None => {
                client.sync(&path).await?;
                if_present(client.get_data(&path).await)
            }
        });
        Ok(found.await?.map(|(id, _)| String::from_utf8_lossy(&id).into()))
    }

    async fn join(&self, member: &Member) -> Result<()> {
        let (path, json) = (self.config.member_path(member.id), self.config.entry(member));
        self.quorum.borrow_mut().get_or_insert_with(|| QuorumReader::start(&self.config).into());
        self.member.replace(Some(member.clone()));
        let is_ours = self.call(async |client| {
            let (_, stat) =
                create_or_get(client, &path, &json, &self.config.options(CreateMode::Ephemeral))
                    .await?;
            Ok(stat.ephemeral_owner == client.session_id().0)
        });
        if !is_ours.await? {
            self.member.take();
            return Err(Error::Superseded(format!("another ZooKeeper session holds {path}")));
        }
        self.has_joined.set(true);
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        let path = self.config.member_path(self.joined().ok_or_else(ended)?.id);
        if self.config.with_timeout(self.exists(&path)).await? { Ok(()) } else { Err(self.end()) }
    }

    async fn members(&self) -> Result<(Vec<Member>, LocalBoxFuture<'static, ()>)> {
        let (folder, own) = (self.config.members_path(), self.joined());
        let read = self.call(async |client| {
            let state = client.state_watcher();
            // The server that answers may lag behind the leader.
            client.sync(&folder).await?;
            loop {
                let listed = if_present(client.list_and_watch_children(&folder).await)?;
                let Some((names, children)) = listed else { return Ok(None) };
                let paths: Vec<_> = names.iter().map(|name| format!("{folder}/{name}")).collect();
                let nodes = join_all(paths.iter().map(|path| client.get_data(path))).await;
                // If a member has gone since the listing, it is all read again. Leaving that one
                // out could give a list that was never true.
                if let Some(nodes) = if_present(nodes.into_iter().collect::<Result<Vec<_>, _>>())? {
                    return Ok(Some((nodes, children, state)));
                }
            }
        });
        let (mut nodes, children, state) = read.await?.ok_or_else(|| self.end())?;
        // A persistent znode was made by hand, and is no member.
        nodes.retain(|(_, stat)| stat.ephemeral_owner != 0);
        nodes.sort_by_key(|(_, stat)| stat.czxid);
        let members = nodes
            .iter()
            .filter_map(|(entry, _)| self.config.verified(entry))
            .map(serde_json::from_slice);
        let members: Vec<Member> = members.collect::<Result<_, _>>().map_err(|error| {
            Error::Incompatible(format!("ZooKeeper has an unreadable member in {folder}: {error}"))
        })?;
        if own.is_some_and(|own| members.iter().all(|it| it.id != own.id)) {
            return Err(self.end());
        }
        Ok((members, change_of(children, state)))
    }

    async fn expel(&self, member: ServerId, grace: Duration) -> Result<bool> {
        // Each challenger has its own znode, or one could take another's fresh challenge for its own.
        let session = self.client.borrow().as_ref().ok_or_else(ended)?.session_id().0;
        let challenge = format!("{}/{member:016x}-{session:016x}", self.config.challenges_path());
        let entry = self.config.member_path(member);
        let options = self.config.options(CreateMode::Ephemeral);
        let raise = self.call(async |client| {
            let state = client.state_watcher();
            match client.create(&challenge, &[], &options).await {
                Ok(_) | Err(zk::Error::NodeExists) => Ok(state),
                Err(error) => Err(error),
            }
        });
        // The member may have lost its connection too, and with it the chance to answer.
        if time::timeout(grace, raise.await?.changed()).await.is_ok() {
            return Err(self.config.failure(&zk::Error::ConnectionLoss));
        }
        let remove = async |client: &Client| {
            let mut both = client.new_multi_writer();
            both.add_delete(&challenge, None)?;
            both.add_delete(&entry, None)?;
            match both.commit().await {
                Err(zk::MultiWriteError::OperationFailed {
                    index: 1,
                    source: zk::Error::NoNode,
                }) => if_present(client.delete(&challenge, None).await).map(|_| false),
                removed => if_present(removed.map_err(zk::Error::from)).map(|it| it.is_some()),
            }
        };
        self.call(remove).await
    }

    async fn answer_challenges(&self, member: ServerId) -> Result<LocalBoxFuture<'static, ()>> {
        let (folder, prefix) = (self.config.challenges_path(), format!("{member:016x}-"));
        let answer = async |client: &Client| {
            let state = client.state_watcher();
            let (names, watcher) = client.list_and_watch_children(&folder).await?;
            for name in names.iter().filter(|name| name.starts_with(&prefix)) {
                if_present(client.delete(&format!("{folder}/{name}"), None).await)?;
            }
            Ok(change_of(watcher, state))
        };
        self.call(answer).await
    }

    async fn leave(&self) {
        // Closing the session would remove the znode too, but gives nothing to wait for.
        if let Some(member) = self.member.take() {
            let path = self.config.member_path(member.id);
            let delete = self.call(async |client| client.delete(&path, None).await);
            drop(time::timeout(LEAVE_TIMEOUT, delete).await);
        }
        self.end();
    }

    fn znode_store(&self) -> Option<&dyn ZnodeStore> {
        Some(self)
    }
}

#[async_trait::async_trait(?Send)]
impl ZnodeStore for ZooKeeperSession {
    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let found = self.call(async |client| if_present(client.get_data(path).await)).await?;
        Ok(found.map(|(content, _)| content))
    }

    async fn has_children(&self, path: &str) -> Result<bool> {
        let found = self.call(async |client| client.check_stat(path).await).await?;
        Ok(found.is_some_and(|stat| stat.num_children > 0))
    }

    async fn post(&self, parent: &str, name: &str, content: &[u8], is_lasting: bool) -> Result<()> {
        let readable = [
            zk::Acl::new(zk::Permission::READ, zk::AuthId::anyone()),
            zk::Acl::new(zk::Permission::ALL, zk::AuthId::authed()),
        ];
        let acls =
            || if self.config.key.is_some() { Acls::new(&readable) } else { Acls::anyone_all() };
        let mode = if is_lasting { CreateMode::Persistent } else { CreateMode::Ephemeral };
        let path = format!("{parent}/{name}");
        let replace = async |client: &Client| {
            if client.check_stat(parent).await?.is_none() {
                client.mkdir(parent, &CreateMode::Persistent.with_acls(acls())).await?;
            }
            // A persistent znode must not be missing for a moment.
            if is_lasting && if_present(client.set_data(&path, content, None).await)?.is_some() {
                return Ok(());
            }
            if_present(client.delete(&path, None).await)?;
            client.create(&path, content, &mode.with_acls(acls())).await.map(drop)
        };
        self.call(replace).await
    }
}
