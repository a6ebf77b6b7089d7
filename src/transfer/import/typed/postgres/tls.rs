//! TLS with as much checking of the server as `sslmode` asks for.

use std::path::Path;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::{Decode, Encode};

use super::settings::{Security, Settings};
use crate::rpc::tls::{certificates, private_key};

pub fn connector(settings: &Settings) -> Result<MakeRustlsConnect> {
    let (security, provider) = (settings.security()?, crypto::aws_lc_rs::default_provider());
    let file =
        |name, at_home| settings.file(name, at_home).filter(|_| security > Security::Disable);
    // As in libpq, a file of authorities counts in any mode.
    let trusted = match file("sslrootcert", ".postgresql/root.crt") {
        Some(path) if path == Path::new("system") => {
            Some(rustls_native_certs::load_native_certs().certs)
        }
        Some(path) => Some(certificates(&path)?),
        None if security < Security::VerifyAuthority => None,
        None => anyhow::bail!("to verify the server, set sslrootcert to a file, or to 'system'"),
    };
    let verifier = Verifier {
        trusted,
        checks_name: security == Security::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(std::sync::Arc::new(verifier));
    let Some(certificate) = file("sslcert", ".postgresql/postgresql.crt") else {
        return Ok(MakeRustlsConnect::new(builder.with_no_client_auth()));
    };
    let key = file("sslkey", ".postgresql/postgresql.key").context("sslcert needs sslkey")?;
    let config = builder.with_client_auth_cert(certificates(&certificate)?, private_key(&key)?)?;
    Ok(MakeRustlsConnect::new(config))
}

#[derive(Debug)]
struct Verifier {
    /// The trusted authorities. `None` accepts any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, mut roots) =
            (ParsedCertificate::try_from(certificate)?, RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        let all = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, all) {
            // A certificate from `openssl req -x509` is marked as an authority. rustls refuses that
            // for a server, but only after it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trusted.contains(certificate) => {}
            verified => verified?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    /// Verifies by the public key alone, since rustls cannot read the version 1 certificates that
    /// older OpenSSLs make.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = x509_cert::Certificate::from_der(certificate)
            .and_then(|it| it.tbs_certificate().subject_public_key_info().to_der())
            .map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
