//! Authenticates HTTP requests, and decides who may read the metrics.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Response, StatusCode, header};

use crate::actors::Node;
use crate::actors::node::CatalogCache;
use crate::catalog::fingerprint;
use crate::config::Config;
use crate::model::{Error, ROOT_USER, Result, Rights, Secret};
use crate::rpc::message::Credential;
use crate::rpc::{Caller, Identity, Service};

pub struct HttpAuth {
    config: Arc<Config>,
    catalog: Arc<CatalogCache>,
    service: Arc<dyn Service>,
    /// Whether the listener is bound to a loopback address.
    is_loopback: bool,
}

impl HttpAuth {
    pub fn new(node: &Node, service: Arc<dyn Service>, is_loopback: bool) -> Self {
        Self { config: node.config.clone(), catalog: node.catalog.clone(), service, is_loopback }
    }

    /// Guards against DNS rebinding. Without access control, only being on loopback protects row
    /// keys and table names, and any site could send a browser there by pointing its own name at
    /// it.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<()> {
        if !self.is_loopback || self.config.access.is_some() {
            return Ok(());
        }
        match headers.get_all(header::HOST).iter().collect::<Vec<_>>()[..] {
            [host] if host.to_str().is_ok_and(cannot_be_rebound) => Ok(()),
            _ => Err(Error::Denied(
                "with no [access], the Host header must be localhost or an IP address".into(),
            )),
        }
    }

    /// The caller of one request. With access control, that is always a user.
    pub fn log_in(&self, caller: &Caller, headers: &HeaderMap) -> Result<Caller> {
        match token(headers) {
            // The header is ignored, since it may be meant for a proxy with a login of its own.
            _ if self.config.access.is_none() => Ok(caller.clone()),
            Some(token) => Ok(self.service.log_in(caller, &Credential::Token(token), None)?.0),
            None if caller.identity == Identity::Stranger => Err(no_credentials()),
            None => Ok(caller.clone()),
        }
    }

    /// Metrics name every table and family, so only admins and `metrics_users` may read them.
    ///
    /// They matter most while a node is cut off from its cluster, so this goes by the users and
    /// rights that the node last knew of, however out of date.
    pub fn authorize_metrics(&self, caller: &Caller, headers: &HeaderMap) -> Result<()> {
        let Some(config) = &self.config.access else { return Ok(()) };
        let access = self.catalog.last_known_access();
        let identity = match token(headers).and_then(|it| access.user_of_token(&fingerprint(&it))) {
            Some(user) => Identity::User(user.into()),
            None => self.log_in(caller, headers)?.identity,
        };
        let user = identity.user().ok_or_else(no_credentials)?;
        if user == ROOT_USER
            || access.of(user).on_cluster().intersects(Rights::ADMIN)
            || config.metrics_users.iter().any(|it| it == user)
        {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "user '{user}' lacks ADMIN on the cluster, and is not among metrics_users"
        )))
    }
}

fn no_credentials() -> Error {
    Error::Unauthenticated("give a token as the password, or a certificate".into())
}

/// Reads a bearer token, or the password that a browser sends. The user name is ignored.
fn token(headers: &HeaderMap) -> Option<Secret> {
    match headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(Secret::new(token)),
        (scheme, pair) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?).ok()?;
            Some(Secret::new(pair.split_once(':')?.1))
        }
        _ => None,
    }
}

fn cannot_be_rebound(host: &str) -> bool {
    let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = with_port.map_or(host, |(name, _)| name);
    match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => name.eq_ignore_ascii_case("localhost") || name.parse::<Ipv4Addr>().is_ok(),
    }
}

pub fn refusal(error: &Error) -> Response<Full<Bytes>> {
    let response = Response::builder().header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    let response = match error {
        Error::Unauthenticated(_) => response
            .status(StatusCode::UNAUTHORIZED)
            .header(header::WWW_AUTHENTICATE, "Basic realm=\"Minke\""),
        Error::Denied(_) => response.status(StatusCode::FORBIDDEN),
        _ => response.status(StatusCode::SERVICE_UNAVAILABLE),
    };
    response.body(format!("{error}\n").into()).expect("the headers are constants")
}
