//! What all files of one HDFS share: the name nodes, what is known of the data nodes, and the name
//! under which files are written.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::data_node::Connection;
use super::messages::{
    BaseHeader, ClientOperationHeader, DataEncryptionKey, DatanodeInfo, Empty,
    GetDataEncryptionKeyResponse, GetServerDefaultsResponse, LocatedBlock, RenewLease,
    ServerDefaults,
};
use super::name_nodes::NameNodes;
use super::sasl::{self, Credential};
use super::settings::Settings;
use super::suspects::Suspects;
use crate::runtime::net::Stream;
use crate::runtime::random;
use crate::runtime::time::sleep;
use crate::storage::disk::remote::calls::within;

/// A name node may give a file to another writer once its lease is a minute old.
const LEASE_RENEWAL: Duration = Duration::from_secs(20);

pub struct Client {
    pub settings: Arc<Settings>,
    pub name_nodes: NameNodes,
    /// The holder of the leases on the files that this client writes.
    pub name: String,
    /// The data nodes that get no new blocks.
    pub suspects: Arc<Suspects>,
    defaults: OnceCell<ServerDefaults>,
    encryption_key: Mutex<Option<DataEncryptionKey>>,
    /// Each file that is being written holds a clone.
    open_files: Arc<()>,
}

impl Client {
    pub fn start(settings: Settings, root: &str, runtime: &Handle) -> Arc<Self> {
        let settings = Arc::new(settings);
        let client = Arc::new(Self {
            name_nodes: NameNodes::new(settings.clone(), format!("/{root}"), runtime.clone()),
            settings,
            name: format!("minke-{:032x}", random::unique_id()),
            suspects: Arc::default(),
            defaults: OnceCell::new(),
            encryption_key: Mutex::default(),
            open_files: Arc::default(),
        });
        let (weak, _entered) = (Arc::downgrade(&client), runtime.enter());
        crate::runtime::spawn(async move {
            loop {
                sleep(LEASE_RENEWAL).await;
                let Some(client) = weak.upgrade() else { return };
                client.renew_lease().await;
            }
        });
        client
    }

    /// The lease is renewed for as long as the result is kept.
    pub fn keep_lease(&self) -> Arc<()> {
        self.open_files.clone()
    }

    async fn renew_lease(&self) {
        if Arc::strong_count(&self.open_files) > 1 {
            let request = RenewLease { client_name: self.name.clone() };
            // The lease ends only after many failures, and its files then fail by themselves.
            drop(within(0, self.name_nodes.call::<Empty>("renewLease", request)).await);
        }
    }

    pub async fn defaults(&self) -> io::Result<&ServerDefaults> {
        let ask = async || {
            let call = self.name_nodes.call("getServerDefaults", Empty {});
            call.await.map(|response: GetServerDefaultsResponse| response.defaults)
        };
        self.defaults.get_or_try_init(ask).await
    }

    pub fn operation_header(&self, block: &LocatedBlock) -> ClientOperationHeader {
        let base = BaseHeader { block: block.block.clone(), token: block.token.clone() };
        ClientOperationHeader { base, client_name: self.name.clone() }
    }

    /// The key for connections to data nodes, if the cluster encrypts them. It is fetched apart from
    /// connecting, so that no data node is blamed for a slow name node.
    pub async fn encryption_key(&self) -> io::Result<Option<DataEncryptionKey>> {
        let known = self.encryption_key.lock().clone();
        if known.is_some() || !self.defaults().await?.encrypt_data_transfer {
            return Ok(known);
        }
        let GetDataEncryptionKeyResponse { key } =
            self.name_nodes.call("getDataEncryptionKey", Empty {}).await?;
        self.encryption_key.lock().clone_from(&key);
        Ok(key)
    }

    /// Connects to a data node that has, or is to get, this block.
    pub async fn connect(
        &self,
        node: &DatanodeInfo,
        block: &LocatedBlock,
        key: Option<&DataEncryptionKey>,
    ) -> io::Result<Connection> {
        let (id, hadoop) = (&node.id, &self.settings.hadoop);
        let by_name = hadoop.get_boolean("dfs.client.use.datanode.hostname", false);
        let host = if by_name { &id.host_name } else { &id.ip_addr };
        let stream = Stream::connect(&format!("{host}:{}", id.xfer_port)).await?;
        let connection = Connection::new(stream.reader, stream.writer);
        // Only root can listen on a low port, so Hadoop trusts a data node that does.
        let protection = self.settings.get("dfs.data.transfer.protection").filter(|_| {
            hadoop.security_enabled() && !block.token.identifier.is_empty() && id.xfer_port >= 1024
        });
        let (credential, protection) = match (key, protection) {
            (Some(key), _) => (Credential::Key(key), "privacy"),
            (None, Some(protection)) => (Credential::Token(&block.token), protection),
            (None, None) => return Ok(connection),
        };
        let protected = sasl::negotiate(connection, credential, protection).await;
        // The key may have expired.
        protected.inspect_err(|_| *self.encryption_key.lock() = None)
    }
}
