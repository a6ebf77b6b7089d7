//! The server's [`Service`]: it admits a request, then routes it to the actor or the view that can
//! answer. It runs on the thread of the request's connection.

mod admin;
mod admit;
mod batch;
mod gets;
mod locks;
mod pins;
mod scan;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use actix::Addr;
use metrics::{Counter, counter};

use super::Node;
use super::master::Master;
use super::region_server::RegionServer;
use crate::model::Result;
use crate::rpc::Service;
use crate::rpc::message::{Request, Response};

pub struct Router {
    node: Arc<Node>,
    master: Addr<Master>,
    server: Addr<RegionServer>,
    pins: Arc<pins::Pins>,
    /// Memstore use when the region server was last asked to flush.
    relieved_at: AtomicU64,
    batches: Counter,
    scans: Counter,
    others: Counter,
}

impl Router {
    pub fn start(node: Arc<Node>, master: Addr<Master>, server: Addr<RegionServer>) -> Arc<Self> {
        Arc::new(Self {
            pins: pins::Pins::start(&node),
            node,
            master,
            server,
            relieved_at: AtomicU64::new(0),
            batches: counter!("minke_requests_total", "kind" => "batch"),
            scans: counter!("minke_requests_total", "kind" => "scan"),
            others: counter!("minke_requests_total", "kind" => "admin"),
        })
    }
}

#[async_trait::async_trait]
impl Service for Router {
    async fn call(&self, request: Request) -> Result<Response> {
        match request {
            Request::Batch(batch) => {
                self.batches.increment(1);
                Ok(Response::Batch(self.batch(batch).await))
            }
            Request::Scan(scan) => {
                self.scans.increment(1);
                Box::pin(self.scan(scan)).await.map(Response::Scan)
            }
            Request::Peer { .. } => Ok(Response::Done),
            Request::Locate { table, .. } => {
                self.others.increment(1);
                self.locate(&table).map(Response::Locate)
            }
            Request::Admin { id, request } => {
                self.others.increment(1);
                Box::pin(self.admin(id, request)).await
            }
            Request::Lock(request) => {
                self.others.increment(1);
                Box::pin(self.lock(request)).await.map(|()| Response::Done)
            }
        }
    }
}
