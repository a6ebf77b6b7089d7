//! A directory in HDFS.
//!
//! Minke speaks HDFS's protocols itself, on `hadoop-native`'s RPC. It needs what no Rust client
//! offers: `hflush`, several syncs in flight, and going on within moments when a data node or a name
//! node falls silent.
//!
//! | To | See |
//! |---|---|
//! | Reach the active name node | `name_nodes.rs` |
//! | Write an object | `draft.rs`, then `open_file.rs` and `block_writer.rs` |
//! | Append to the log | `appender.rs`, then the same two |
//! | Read | `read.rs`, then `block_reader.rs` |

mod appender;
mod block_reader;
mod block_writer;
mod client;
mod data_node;
mod draft;
mod messages;
mod name_nodes;
mod namespace;
mod open_file;
mod read;
mod replica;
mod sasl;
mod settings;
mod suspects;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use appender::Appender;
use async_trait::async_trait;
use client::Client;
use draft::Draft;
use futures::FutureExt;
use futures::future::BoxFuture;
use messages::{RecoverLease, Source, Verdict};
use name_nodes::is_exception;
use namespace::Namespace;
use object_store::{GetOptions, GetResult, PutPayload};
use read::Reader;
use settings::Settings;

use super::calls::{Runner, retry, within};
use super::{Backend, Options, UploadSession};
use crate::model::Result;
use crate::storage::disk::append::{AppendFile, Appendable, CHUNK};

#[derive(Clone)]
pub struct Hdfs {
    client: Arc<Client>,
    namespace: Arc<Namespace>,
    reader: Arc<Reader>,
    runner: Arc<Runner>,
}

impl Hdfs {
    pub fn open(
        authority: &str,
        root: String,
        options: &Options,
        runner: Arc<Runner>,
    ) -> Result<Self> {
        let client = Client::start(Settings::read(authority, options)?, &root, &runner.handle());
        let namespace = Arc::new(Namespace::new(client.clone(), root));
        Ok(Self { reader: Reader::new(client.clone()), client, namespace, runner })
    }

    async fn draft(&self, name: &str) -> io::Result<Draft> {
        Draft::start(self.client.clone(), self.namespace.private_path(name).await?).await
    }

    /// Asks the name node whether a file is closed, in one way or another.
    fn ask_if_closed(
        &self,
        method: &'static str,
        request: impl prost::Message + Clone + 'static,
    ) -> io::Result<bool> {
        let client = self.client.clone();
        let asking = async move {
            retry(0, || within(0, client.name_nodes.call(method, request.clone()))).await
        };
        match self.runner.spawn(asking).wait() {
            Err(error) if is_exception(&error, "FileNotFoundException") => {
                Err(ErrorKind::NotFound.into())
            }
            answer => answer.map(|Verdict { result }| result),
        }
    }
}

#[async_trait]
impl Backend for Hdfs {
    async fn create(&self, name: &str, payload: PutPayload) -> io::Result<()> {
        let draft = self.draft(name).await?;
        let created = draft.finish(payload.into()).await;
        if created.is_err() {
            // If this fails, a listing removes the draft when it is old.
            drop(draft.abort().await);
        }
        created
    }

    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>> {
        Ok(Arc::new(self.draft(name).await?))
    }

    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult> {
        self.reader.get(&self.namespace.path(name), options).await
    }

    async fn list(&self, folder: &str, _: &str) -> io::Result<Vec<String>> {
        self.namespace.list(folder).await
    }

    async fn delete(&self, names: &[String]) -> io::Result<()> {
        names.iter().for_each(|name| self.reader.forget(&self.namespace.path(name)));
        self.namespace.delete(names).await
    }

    fn reconnect(&self) {
        self.client.name_nodes.reconnect();
        self.reader.reconnect();
    }

    fn appendable(&self) -> Option<Arc<dyn Appendable>> {
        Some(Arc::new(self.clone()))
    }
}

impl Appendable for Hdfs {
    fn create_open(
        &self,
        name: &str,
        head: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Box<dyn AppendFile>>> {
        let (this, name) = (self.clone(), name.to_owned());
        let creating = async move {
            let path = this.namespace.private_path(&name).await?;
            Ok(Box::new(Appender::create(this.client, path, head).await?) as Box<dyn AppendFile>)
        };
        within(0, creating).boxed()
    }

    fn recover_lease(&self, name: &str) -> io::Result<bool> {
        let (src, client_name) = (self.namespace.path(name), self.client.name.clone());
        self.ask_if_closed("recoverLease", RecoverLease { src, client_name })
    }

    fn is_closed(&self, name: &str) -> io::Result<bool> {
        self.ask_if_closed("isFileClosed", Source { src: self.namespace.path(name) })
    }

    fn read_start(&self, name: &str, len: u64) -> io::Result<Vec<u8>> {
        let (reader, path) = (self.reader.clone(), self.namespace.path(name));
        let reading =
            async move { retry(len, || within(len, reader.read_start(&path, len))).await };
        self.runner.spawn(reading).wait()
    }
}
