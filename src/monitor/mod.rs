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
use tokio::net::TcpStream;

use crate::actors::Node;
use crate::actors::service::Router;
use crate::rpc::Caller;

/// The longest that one connection, which has one request, may take.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn serve(socket: TcpStream, node: Arc<Node>, router: Arc<Router>) {
    let Ok((socket, caller)) = node.security.accept(socket).await else { return };
    let service = service_fn(async |request| {
        Ok::<_, Infallible>(answer(&request, &node, &router, &caller).await)
    });
    let socket = TokioIo::new(tokio::io::join(socket.reader, socket.writer));
    let connection = http1::Builder::new().keep_alive(false).serve_connection(socket, service);
    // A client that breaks off is its own concern.
    let _ = tokio::time::timeout(PATIENCE, connection).await;
}

async fn answer(
    request: &hyper::Request<hyper::body::Incoming>,
    node: &Arc<Node>,
    router: &Router,
    caller: &Caller,
) -> Response<Full<Bytes>> {
    let (path, headers) = (request.uri().path(), request.headers());
    let allowed = match path {
        "/healthz" | "/readyz" => Ok(()),
        "/metrics" => door::admit_scraper(&node.config, router, caller, headers),
        _ => match door::log_in(&node.config, router, caller, headers)
            .and_then(|it| door::check_host(&node.config, headers).map(|()| it))
        {
            Ok(caller) => return page::respond(router, &caller, request.uri()).await,
            Err(error) => Err(error),
        },
    };
    match allowed {
        Ok(()) => page(path, node).await,
        Err(error) => door::refusal(&error),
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
