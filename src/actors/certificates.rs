//! A server's certificate, key and authorities, which it reads again whenever their files change.
//!
//! All the files are taken together or not at all, and only once they have stayed the same for a
//! tick, since whoever renews them writes one after another. Open connections keep what they have.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use super::off_thread;
use crate::config::TlsConfig;
use crate::model::Result;
use crate::rpc::{Tls, tls};
use crate::runtime::time::sleep;

pub struct Certificates {
    files: Files,
    current: ArcSwap<Loaded>,
    /// How this node checks the certificates of the nodes that it calls, if it is in a cluster.
    trust: Option<watch::Sender<Tls>>,
    is_refusing: AtomicBool,
}

struct Files {
    config: TlsConfig,
    /// Where other nodes reach this one, so its certificate must be valid there.
    node_address: Option<String>,
}

/// A hash of each file, which is `None` if the file cannot be read.
type Fingerprints = Vec<Option<u128>>;

struct Loaded {
    /// These are taken before the files are parsed, so a change in between is seen later.
    fingerprints: Fingerprints,
    acceptor: TlsAcceptor,
    trust: Option<Tls>,
    expiries: Vec<Expiry>,
}

#[derive(Clone)]
pub struct Expiry {
    /// The setting that names the file.
    pub setting: &'static str,
    /// When the first of the file's certificates expires, since 1970.
    pub at: Duration,
}

impl Certificates {
    pub fn load(config: &TlsConfig, node_address: Option<&str>) -> Result<Self> {
        let files = Files { config: config.clone(), node_address: node_address.map(Into::into) };
        let loaded = files.load()?;
        let trust = loaded.trust.clone().map(watch::Sender::new);
        Ok(Self { files, current: Arc::new(loaded).into(), trust, is_refusing: false.into() })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.load().acceptor.clone()
    }

    pub fn trust(&self) -> Option<watch::Receiver<Tls>> {
        self.trust.as_ref().map(watch::Sender::subscribe)
    }

    pub fn expiries(&self) -> Vec<Expiry> {
        self.current.load().expiries.clone()
    }

    /// Whether the files have changed to something that cannot be used.
    pub fn is_refusing(&self) -> bool {
        self.is_refusing.load(Ordering::Relaxed)
    }

    /// Never returns. Files that were refused are tried again, since a certificate may only have
    /// been a moment short of valid.
    pub async fn keep_current(self: Arc<Self>, tick: Duration) {
        let (mut seen, mut refused) = (Fingerprints::new(), None);
        loop {
            sleep(tick).await;
            let (this, before) = (self.clone(), seen.clone());
            let look = move || {
                let now = this.files.fingerprints();
                let outcome = (now == before).then(|| this.reload(&now));
                Ok((now, outcome))
            };
            let Ok((now, outcome)) = off_thread(look).await else { continue };
            seen = now;
            match outcome {
                Some(Err(error)) if refused.replace(seen.clone()).as_ref() != Some(&seen) => {
                    tracing::error!(
                        "the new certificates are refused, and the old ones stay: {error}"
                    );
                }
                Some(Ok(())) => refused = None,
                _ => {}
            }
            self.is_refusing.store(refused.is_some(), Ordering::Relaxed);
        }
    }

    /// Takes the files into use, unless they are in use or no longer have these fingerprints.
    fn reload(&self, settled: &Fingerprints) -> Result<()> {
        if *settled == self.current.load().fingerprints {
            return Ok(());
        }
        let loaded = self.files.load().and_then(|loaded| {
            check_dates(&self.files.config.certificate)?;
            Ok(loaded)
        });
        if self.files.fingerprints() != *settled {
            return Ok(());
        }
        let loaded = loaded?;
        if let Some((sender, trust)) = self.trust.as_ref().zip(loaded.trust.clone()) {
            sender.send_replace(trust);
        }
        self.current.store(loaded.into());
        tracing::info!("the new certificates are in use");
        Ok(())
    }
}

impl Files {
    /// The files of certificates that the server uses, each with its setting.
    fn with_certificates(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let TlsConfig { certificate, authority, client_authority, .. } = &self.config;
        let files = [
            ("certificate", Some(certificate)),
            ("authority", authority.as_ref().filter(|_| self.node_address.is_some())),
            ("client_authority", client_authority.as_ref()),
        ];
        files.into_iter().filter_map(|(setting, path)| Some((setting, path?.as_path())))
    }

    fn fingerprints(&self) -> Fingerprints {
        let paths = self.with_certificates().map(|it| it.1).chain([self.config.key.as_path()]);
        paths.map(|path| Some(xxhash_rust::xxh3::xxh3_128(&std::fs::read(path).ok()?))).collect()
    }

    fn load(&self) -> Result<Loaded> {
        let (fingerprints, config) = (self.fingerprints(), &self.config);
        let trust = |address: &String| {
            let tls = config.authority.as_ref().map_or_else(|| Ok(Tls::system()), Tls::trusting)?;
            tls.check_server(&config.certificate, address).map(|()| tls)
        };
        let expiry = |(setting, path)| Ok(Expiry { setting, at: first_expiry(path)? });
        Ok(Loaded {
            fingerprints,
            acceptor: acceptor(config)?,
            trust: self.node_address.as_ref().map(trust).transpose()?,
            expiries: self.with_certificates().map(expiry).collect::<Result<_>>()?,
        })
    }
}

/// When each certificate of a file is valid, since 1970. One that only the TLS library can parse does
/// not count, and does not stop the server.
fn validities(path: &Path) -> Result<Vec<RangeInclusive<Duration>>> {
    let certificates = tls::certificates(path)?;
    let parsed = certificates.iter().filter_map(|it| x509_cert::Certificate::from_der(it).ok());
    let range = |it: x509_cert::Certificate| {
        let validity = it.tbs_certificate().validity();
        validity.not_before.to_unix_duration()..=validity.not_after.to_unix_duration()
    };
    Ok(parsed.map(range).collect())
}

fn first_expiry(path: &Path) -> Result<Duration> {
    Ok(validities(path)?.iter().map(|it| *it.end()).min().unwrap_or(Duration::MAX))
}

/// Fails unless the server's own certificate, which is the file's first, is valid now.
fn check_dates(path: &Path) -> Result<()> {
    let now = Duration::from_secs(UnixTime::now().as_secs());
    match validities(path)?.first().is_none_or(|it| it.contains(&now)) {
        true => Ok(()),
        false => Err(tls::bad_file(path, "the certificate has expired, or is not yet valid")),
    }
}

fn acceptor(
    TlsConfig { certificate, key, client_authority, .. }: &TlsConfig,
) -> Result<TlsAcceptor> {
    let verifier = match client_authority {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => WebPkiClientVerifier::builder_with_provider(
            tls::authorities(path)?.into(),
            tls::provider(),
        )
        .allow_unauthenticated()
        .build()
        .map_err(|error| tls::bad_file(path, error))?,
    };
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .expect("the provider has every version")
        .with_client_cert_verifier(verifier)
        .with_single_cert(tls::certificates(certificate)?, tls::private_key(key)?)
        .map_err(|error| tls::unfit_key(certificate, key, &error))?;
    // A session that is resumed would outlive the certificate that opened it.
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    Ok(Arc::new(config).into())
}
