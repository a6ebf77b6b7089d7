//! Certificates, and the client's end of TLS.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ConnectionCommon, RootCertStore};
use tokio_rustls::TlsConnector;

use super::socket::{Binding, Socket};
use crate::model::{Error, Result};
use crate::runtime::net::Stream;

/// Whom a client trusts, and what it shows. Files are PEM.
#[derive(Clone)]
pub struct Tls {
    authorities: Arc<RootCertStore>,
    config: Arc<ClientConfig>,
}

pub(crate) fn bad_file(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{}: {cause}", path.display()))
}

pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

/// The errors of the PEM reader quote the file, which may hold a key.
fn read_pem(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).map_err(|error| bad_file(path, error))?;
    Ok(text.trim_start_matches('\u{FEFF}').into())
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| bad_file(path, "it holds no certificate in PEM"))
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(read_pem(path)?.as_bytes())
        .map_err(|_| bad_file(path, "it holds no private key in PEM, or one with a passphrase"))
}

pub(crate) fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    for certificate in certificates(path)? {
        store.add(certificate).map_err(|error| bad_file(path, error))?;
    }
    Ok(store)
}

pub(crate) fn unfit_key(certificate: &Path, key: &Path, error: &rustls::Error) -> Error {
    bad_file(key, format_args!("it does not go with {}: {error}", certificate.display()))
}

pub(crate) fn binding<Side>(connection: &ConnectionCommon<Side>) -> Option<Binding> {
    connection.export_keying_material([0; 32], b"EXPORTER-minke-node", None).ok()
}

fn builder(
    authorities: &Arc<RootCertStore>,
) -> rustls::ConfigBuilder<ClientConfig, rustls::client::WantsClientCert> {
    let versions =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    versions.expect("the provider has every version").with_root_certificates(authorities.clone())
}

fn server_name(address: &str) -> Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| Error::Invalid(format!("no certificate can be for '{host}'")))
}

impl Tls {
    /// Trusts the authorities that the operating system does.
    pub fn system() -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::with(store)
    }

    /// Trusts only the authorities in this file.
    pub fn trusting(file: impl AsRef<Path>) -> Result<Self> {
        authorities(file.as_ref()).map(Self::with)
    }

    fn with(authorities: RootCertStore) -> Self {
        let authorities = Arc::new(authorities);
        Self { config: builder(&authorities).with_no_client_auth().into(), authorities }
    }

    /// Logs in with a certificate, as the user that its common name names.
    pub fn identity(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let (certificate, key) = (certificate.as_ref(), key.as_ref());
        let config = builder(&self.authorities)
            .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
            .map_err(|error| unfit_key(certificate, key, &error))?;
        Ok(Self { config: config.into(), ..self })
    }

    /// Whether it would accept a server that had this certificate at this address.
    #[cfg(feature = "server")]
    pub(crate) fn check_server(&self, certificate: &Path, address: &str) -> Result<()> {
        use rustls::client::WebPkiServerVerifier;
        use rustls::client::danger::ServerCertVerifier;

        let refused = |error: &dyn std::fmt::Display| {
            bad_file(certificate, format_args!("other nodes would refuse it at {address}: {error}"))
        };
        let verifier =
            WebPkiServerVerifier::builder_with_provider(self.authorities.clone(), provider());
        let (chain, now) = (certificates(certificate)?, rustls::pki_types::UnixTime::now());
        let verifier = verifier.build().map_err(|error| refused(&error))?;
        let verified =
            verifier.verify_server_cert(&chain[0], &chain[1..], &server_name(address)?, &[], now);
        verified.map(drop).map_err(|error| refused(&error))
    }

    pub(super) async fn connect(&self, address: &str, tcp: Stream) -> std::io::Result<Socket> {
        let connector = TlsConnector::from(self.config.clone());
        let stream = connector
            .connect(server_name(address).map_err(std::io::Error::other)?, tcp.joined())
            .await?;
        let binding = binding(stream.get_ref().1);
        Ok(Socket { binding, ..Socket::over(stream) })
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// The failure of a handshake that another attempt would only repeat.
pub(super) fn refusal(address: &str, error: &std::io::Error) -> Option<Error> {
    Some(Error::Unauthenticated(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidMessage(_) => format!("{address} does not speak TLS"),
        rustls::Error::AlertReceived(alert) => {
            format!("{address} refuses this client's TLS: {alert:?}")
        }
        error => format!("{address} cannot be trusted: {error}"),
    }))
}
