//! The HTTP listener: `/metrics` for Prometheus, `/healthz`, and the status page.

mod door;
mod page;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpStream;

use crate::actors::Node;
use crate::actors::service::Router;
use crate::rpc::Caller;

/// The longest that one connection, which has one request, may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// Starts recording, for the whole process. `None` if its program has a recorder of its own.
pub fn recorder() -> Option<&'static PrometheusHandle> {
    static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();
    RECORDER.get_or_init(|| PrometheusBuilder::new().install_recorder().ok()).as_ref()
}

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
    node: &Node,
    router: &Router,
    caller: &Caller,
) -> Response<Full<Bytes>> {
    let (path, caller) =
        (request.uri().path(), door::log_in(&node.config, router, caller, request.headers()));
    let allowed = match path {
        "/healthz" => Ok(()),
        "/metrics" => caller.and_then(|caller| router.authorize_metrics(&caller)),
        _ => match caller
            .and_then(|it| door::check_host(&node.config, request.headers()).map(|()| it))
        {
            Ok(caller) => return page::respond(router, &caller, request.uri()).await,
            Err(error) => Err(error),
        },
    };
    allowed.map_or_else(|error| door::refusal(&error), |()| page(path, node))
}

fn page(path: &str, node: &Node) -> Response<Full<Bytes>> {
    let failure = node.log_failure.load().as_deref().cloned().or(node.current_catalog().err());
    let (status, text) = match (path, failure) {
        ("/metrics", _) => {
            (StatusCode::OK, recorder().map(PrometheusHandle::render).unwrap_or_default())
        }
        (_, None) => (StatusCode::OK, "ok\n".into()),
        (_, Some(error)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    let plain_text = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, plain_text);
    response
}
