//! The settings for TLS and access control. `config/secure.toml` explains each.

use std::path::PathBuf;

use serde::Deserialize;

use super::Config;
use crate::model::{Error, Result};

/// Encrypts every listener, and the calls between nodes. Files are PEM.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsConfig {
    /// The server's certificate, then any that lead from it to its authority.
    pub certificate: PathBuf,
    /// The key of that certificate.
    pub key: PathBuf,
    /// The authority that signs the other nodes' certificates, if the operating system does not
    /// trust it.
    pub authority: Option<PathBuf>,
    /// The authority that signs the certificates with which users log in, if any do.
    pub client_authority: Option<PathBuf>,
}

impl TlsConfig {
    /// Uses this certificate and key, and sets neither authority.
    pub fn new(certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            certificate: certificate.into(),
            key: key.into(),
            authority: None,
            client_authority: None,
        }
    }
}

/// Makes clients log in, and lets them do only what they have been granted.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AccessConfig {
    /// The file that holds the token of the user `root`.
    pub root_token_file: Option<PathBuf>,
    /// The file that holds the secret by which the nodes of a cluster recognize each other.
    pub node_secret_file: Option<PathBuf>,
    /// Who may read `/metrics`, besides the cluster's admins.
    pub metrics_users: Vec<String>,
}

impl Config {
    pub(super) fn validate_security(&self) -> Result<()> {
        let takes_certificates =
            self.tls.as_ref().is_some_and(|tls| tls.client_authority.is_some());
        let problem = match &self.access {
            None if takes_certificates => {
                "client_authority needs [access], or anyone may do anything"
            }
            Some(access) if access.root_token_file.is_none() && !takes_certificates => {
                "[access] needs root_token_file, or client_authority in [tls]"
            }
            Some(_) if self.cluster.is_some() && self.tls.is_none() => {
                "[access] in a cluster needs [tls]"
            }
            Some(access) if self.cluster.is_some() && access.node_secret_file.is_none() => {
                "[access] in a cluster needs node_secret_file"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(problem.into()))
    }

    /// Whether the server may listen on addresses other than loopback.
    pub(crate) fn may_be_exposed(&self) -> bool {
        self.insecure || (self.tls.is_some() && self.access.is_some())
    }
}
