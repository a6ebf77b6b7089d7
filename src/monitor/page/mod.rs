//! The status page. It knows only what the [`Service`] tells its viewer, as a client would.

mod client;
mod heat;
mod hot_spot;
mod html;
mod overview;
mod params;
mod regions;
mod table;
mod widgets;

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode, Uri};

use self::client::AdminClient;
use self::html::{Html, html};
use self::params::Params;
use crate::model::Error;
use crate::rpc::{Caller, Identity, Service};

const STYLE: &str = include_str!("style.css");

/// The Content-Security-Policy lets nothing load or run but the one style sheet, named by its hash.
static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let hash = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{hash}'; img-src data:; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'"
    );
    policy.try_into().expect("it is ASCII")
});

struct Document {
    title: String,
    body: Html,
}

/// Answers every path but those of metrics and health checks.
pub async fn respond(service: &dyn Service, caller: &Caller, uri: &Uri) -> Response<Full<Bytes>> {
    let (client, params) = (AdminClient { service, caller }, Params::of(uri));
    let made = match uri.path() {
        "/" => overview::render(&client, &params).await,
        "/table" => table::render(&client, &params).await,
        _ => {
            let body = html!("<p>There is no such page.</p>");
            return finish(StatusCode::NOT_FOUND, caller, failure(StatusCode::NOT_FOUND, body));
        }
    };
    match made {
        Ok(document) => finish(StatusCode::OK, caller, document),
        Err(error) => {
            let status = status_of(&error);
            finish(status, caller, failure(status, widgets::problem(&error)))
        }
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::TableNotFound(_) => StatusCode::NOT_FOUND,
        Error::Denied(_) | Error::Unauthenticated(_) => StatusCode::FORBIDDEN,
        Error::Invalid(_) | Error::TooLarge { .. } => StatusCode::BAD_REQUEST,
        _ if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn failure(status: StatusCode, cause: Html) -> Document {
    let title = status.canonical_reason().unwrap_or_default();
    Document { title: title.into(), body: html!("<h1>{}</h1>{}", title, cause) }
}

fn finish(status: StatusCode, caller: &Caller, document: Document) -> Response<Full<Bytes>> {
    let viewer = match &caller.identity {
        Identity::User(name) => html!("<span class='quiet'>{}</span>", name),
        _ => Html::default(),
    };
    // Links are relative, so that a proxy can serve the page under a path of its own.
    let page = html!(
        "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\
         <title>{} · Minke</title><link rel='icon' href='data:,'><style>{}</style></head>\n\
         <body><header><a href='./'>Minke</a>{}</header>\n<main>{}</main></body></html>\n",
        document.title,
        Html::trusted(STYLE.into()),
        viewer,
        document.body
    );
    let mut response = Response::new(Full::from(page.into_string()));
    *response.status_mut() = status;
    response.headers_mut().extend([
        (header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY.clone()),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::REFERRER_POLICY, HeaderValue::from_static("no-referrer")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}
