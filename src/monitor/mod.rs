//! The HTTP listener: `/metrics` for Prometheus, `/healthz`, `/readyz`, and the status page.

mod auth;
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
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;

use self::auth::HttpAuth;
use self::health::Health;
use self::scrape::Scraper;
use crate::actors::{Node, Security};
use crate::model::Result;
use crate::rpc::drain::Drain;
use crate::rpc::{Caller, Service};
use crate::runtime::net::Stream;
use crate::runtime::time;

/// A connection carries one request, and is closed after this long.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves the connections of the HTTP listener.
pub struct Monitor {
    security: Arc<Security>,
    auth: HttpAuth,
    health: Arc<Health>,
    scraper: Arc<Scraper>,
    service: Arc<dyn Service>,
    drain: Drain,
}

impl Monitor {
    /// `is_loopback` says whether the listener is bound to a loopback address.
    pub fn new(node: &Node, service: Arc<dyn Service>, drain: Drain, is_loopback: bool) -> Self {
        let health = Arc::new(Health::new(node));
        Self {
            security: node.security.clone(),
            auth: HttpAuth::new(node, service.clone(), is_loopback),
            scraper: Scraper::new(node, health.clone()).into(),
            health,
            service,
            drain,
        }
    }

    pub async fn serve(self: Arc<Self>, socket: Stream) {
        let Ok((socket, caller)) = self.security.accept(socket).await else { return };
        let service = service_fn(async |request| {
            let response = self.answer(&request, &caller).await;
            Ok::<_, Infallible>(response.unwrap_or_else(|error| auth::refusal(&error)))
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
        // A client that hangs up or stalls is not worth a line in the log.
        let _ = time::timeout(CONNECTION_TIMEOUT, serving).await;
    }

    async fn answer(
        &self,
        request: &hyper::Request<hyper::body::Incoming>,
        caller: &Caller,
    ) -> Result<Response<Full<Bytes>>> {
        let (path, headers) = (request.uri().path(), request.headers());
        match path {
            "/healthz" => return Ok(plain_text(health::page(self.health.check_health()))),
            "/readyz" => return Ok(plain_text(health::page(self.health.check_readiness()))),
            _ => self.auth.check_host(headers)?,
        }
        if path == "/metrics" {
            self.auth.authorize_metrics(caller, headers)?;
            return Ok(plain_text(self.scraper.clone().page().await));
        }
        let caller = self.auth.log_in(caller, headers)?;
        Ok(page::respond(&*self.service, &caller, request.uri()).await)
    }
}

fn plain_text((status, text): (StatusCode, String)) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    let content_type = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response
}
