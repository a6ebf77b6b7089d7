//! An authority, and the files that a locked server and its users need.

use std::path::PathBuf;

use minke::{AccessConfig, ClientOptions, Config, Secret, Tls, TlsConfig};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::ROOT_TOKEN;

pub struct Pki {
    issuer: Issuer<'static, KeyPair>,
    files: tempfile::TempDir,
}

impl Pki {
    pub fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pem = params.self_signed(&key).unwrap().pem();
        let pki = Self { issuer: Issuer::new(params, key), files: tempfile::tempdir().unwrap() };
        pki.write("ca.pem", &pem);
        pki
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.files.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }

    pub fn authority(&self) -> PathBuf {
        self.files.path().join("ca.pem")
    }

    /// The certificate and its key.
    pub fn issue(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> [PathBuf; 2] {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        let certificate = params.signed_by(&key, &self.issuer).unwrap().pem();
        [("pem", certificate), ("key", key.serialize_pem())]
            .map(|(kind, text)| self.write(&format!("{name}.{kind}"), &text))
    }

    pub fn lock(&self, config: &mut Config) {
        let [certificate, key] = self.issue("127.0.0.1", |_| {});
        let (mut tls, mut access) = (TlsConfig::new(certificate, key), AccessConfig::default());
        (tls.authority, tls.client_authority) = (Some(self.authority()), Some(self.authority()));
        access.root_token_file = Some(self.write("root.token", ROOT_TOKEN));
        access.node_secret_file = Some(self.write("node.secret", &"node".repeat(10)));
        (config.tls, config.access) = (Some(tls), Some(access));
    }

    pub fn tls(&self) -> Tls {
        Tls::trusting(self.authority()).unwrap()
    }

    pub fn root(&self) -> ClientOptions {
        ClientOptions::default().tls(self.tls()).token(Secret::new(ROOT_TOKEN))
    }

    /// With a certificate.
    pub fn user(&self, name: &str) -> ClientOptions {
        let [certificate, key] = self.issue(name, |_| {});
        ClientOptions::default().tls(self.tls().identity(certificate, key).unwrap())
    }
}
