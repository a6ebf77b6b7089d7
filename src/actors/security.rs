//! How a server secures its connections: its certificates, and the secrets that it reads at its
//! start.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use x509_cert::der::Decode;

use super::certificates::Certificates;
use crate::catalog::fingerprint;
use crate::config::Config;
use crate::model::access::check_user_name;
use crate::model::version::Versions;
use crate::model::{Error, Result, Secret};
use crate::rpc::dial::{Dialer, Login};
use crate::rpc::proof::NodeKey;
use crate::rpc::socket::Socket;
use crate::rpc::{Caller, Identity, tls};
use crate::runtime::net::Stream;
use crate::runtime::time;

const HANDSHAKE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Security {
    pub certificates: Option<Arc<Certificates>>,
    pub node_key: Option<NodeKey>,
    /// The fingerprint of the token of `root`.
    pub root_token: Option<String>,
    versions: Versions,
}

impl Security {
    /// `address` is where other nodes will reach this one, so its certificate must be valid there.
    pub fn load(config: &Config, address: &str) -> Result<Self> {
        let access = config.access.clone().unwrap_or_default();
        let [root_token, node_secret] = [access.root_token_file, access.node_secret_file]
            .map(|it| it.map(Secret::from_file).transpose());
        let (root_token, node_secret) = (root_token?, node_secret?);
        if root_token.is_some() && root_token == node_secret {
            return Err(Error::Invalid("the root token and the node secret must differ".into()));
        }
        let node_address = config.cluster.as_ref().map(|_| address);
        let load = |tls| Certificates::load(tls, node_address).map(Arc::new);
        Ok(Self {
            certificates: config.tls.as_ref().map(load).transpose()?,
            node_key: node_secret.as_ref().map(NodeKey::new),
            root_token: root_token.as_ref().map(fingerprint),
            versions: config.versions,
        })
    }

    /// A dialer that logs in to other nodes as a node, or with only the rights of `user`.
    pub fn dialer(&self, user: Option<&str>) -> Dialer {
        let login = |key| Login::Node(key, user.map(Into::into));
        Dialer {
            tls: self.certificates.as_ref().and_then(|it| it.trust()),
            login: self.node_key.clone().map_or(Login::None, login),
            versions: self.versions,
        }
    }

    /// Does the TLS handshake, if there is one. The caller is the user that the client's
    /// certificate names, and otherwise a stranger.
    pub async fn accept(&self, tcp: Stream) -> io::Result<(Socket, Caller)> {
        let mut caller = Caller::stranger(Some(tcp.peer));
        let Some(certificates) = &self.certificates else {
            return Ok((Socket::plain(tcp), caller));
        };
        let stream =
            time::timeout(HANDSHAKE, certificates.acceptor().accept(tcp.joined())).await??;
        let connection = stream.get_ref().1;
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        if let Some(name) = certificate.and_then(|it| user_of(it)) {
            caller.identity = Identity::User(name.into());
        }
        let binding = tls::binding(connection);
        Ok((Socket { binding, ..Socket::over(stream) }, caller))
    }
}

/// The user whom a certificate names as its common name.
fn user_of(certificate: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let name = certificate.tbs_certificate().subject().common_name().ok()??.value().into_owned();
    check_user_name(&name).is_ok().then_some(name)
}
