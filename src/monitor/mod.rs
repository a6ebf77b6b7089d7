//! The HTTP listener: `/metrics` for Prometheus, `/healthz`, `/readyz`, and the status page.

mod door;
mod health;
mod page;
mod scrape;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;

use crate::actors::Node;
use crate::model::Result;
use crate::rpc::Caller;
use crate::rpc::drain::Drain;
use crate::runtime::net::Stream;
use crate::runtime::time;
use crate::service::Router;

/// The longest that one connection, which has one request, may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the connections of the HTTP listener share.
pub struct Site {
    pub node: Arc<Node>,
    pub router: Arc<Router>,
    pub drain: Drain,
    /// Whether the listener is bound to a loopback address.
    pub is_loopback: bool,
}

impl Site {
    pub async fn serve(self: Arc<Self>, socket: Stream) {
        let Ok((socket, caller)) = self.node.security.accept(socket).await else { return };
        let service = service_fn(async |request| {
            let response = self.answer(&request, &caller).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|error| door::refusal(&error)))
        });
        let socket = TokioIo::new(tokio::io::join(socket.reader, socket.writer));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(socket, service);
        let (mut connection, mut guard) = (std::pin::pin!(connection), self.drain.guard());
        let serving = async {
            tokio::select! {
                biased;
                ended = &mut connection => return ended,
                () = guard.draining() => connection.as_mut().graceful_shutdown(),
            }
            connection.await
        };
        // A client that breaks off is its own concern.
        let _ = time::timeout(PATIENCE, serving).await;
    }

    async fn answer(
        &self,
        request: &hyper::Request<hyper::body::Incoming>,
        caller: &Caller,
    ) -> Result<Response<Full<Bytes>>> {
        let (Self { node, router, .. }, path) = (self, request.uri().path());
        if matches!(path, "/healthz" | "/readyz") {
            return Ok(page(path, node).await);
        }
        if self.is_loopback && node.config.access.is_none() {
            door::check_host(request.headers())?;
        }
        if path == "/metrics" {
            door::admit_scraper(&node.config, router, caller, request.headers())?;
            return Ok(page(path, node).await);
        }
        let caller = door::log_in(&node.config, &**router, caller, request.headers())?;
        Ok(page::respond(&**router, &caller, request.uri()).await)
    }
}

async fn page(path: &str, node: &Arc<Node>) -> Response<Full<Bytes>> {
    let (status, text) = match path {
        "/metrics" => scrape::page(node).await,
        "/healthz" => health::page(health::check_health(node)),
        _ => health::page(health::check_readiness(node)),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    let plain_text = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, plain_text);
    response
}
