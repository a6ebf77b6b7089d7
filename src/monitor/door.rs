//! Who may see what over HTTP.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Response, StatusCode, header};

use crate::config::Config;
use crate::model::{Error, Result, Secret};
use crate::rpc::message::Credential;
use crate::rpc::{Caller, Identity, Service};
use crate::service::Router;

/// A token comes as a bearer's, or from a browser as the password of any name.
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

/// The caller of one request, who is no stranger if the server has access control.
pub fn log_in(
    config: &Config,
    service: &dyn Service,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Caller> {
    match token(headers) {
        // A proxy in front may have a login of its own.
        _ if config.access.is_none() => Ok(caller.clone()),
        Some(token) => Ok(service.log_in(caller, &Credential::Token(token), None)?.0),
        None if caller.identity == Identity::Stranger => {
            Err(Error::Unauthenticated("give a token as the password, or a certificate".into()))
        }
        None => Ok(caller.clone()),
    }
}

pub fn admit_scraper(
    config: &Config,
    router: &Router,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<()> {
    let known = match token(headers).and_then(|token| router.identify_scraper(&token)) {
        Some(identity) => Caller { identity, ..caller.clone() },
        None => log_in(config, router, caller, headers)?,
    };
    router.authorize_metrics(&known)
}

/// Guards against DNS rebinding. With no login, only being on loopback protects row keys and the
/// names of tables, and any site could get a browser there by pointing a name of its own at it.
pub fn check_host(headers: &HeaderMap) -> Result<()> {
    match headers.get_all(header::HOST).iter().collect::<Vec<_>>()[..] {
        [host] if host.to_str().is_ok_and(cannot_be_rebound) => Ok(()),
        _ => Err(Error::Denied(
            "with no [access], the Host header must be localhost or an IP address".into(),
        )),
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
