//! How a client command logs in. No secret is an argument, since other users of the machine can
//! read a process's arguments.

use std::path::PathBuf;

use anyhow::Result;

use crate::{ClientOptions, Secret, Tls};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging in")]
pub struct Credentials {
    /// Log in with the token in this file. The variable MINKE_TOKEN can hold the token itself
    #[arg(long, value_name = "FILE", env = "MINKE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Connect over TLS, and trust the operating system's authorities
    #[arg(long, env = "MINKE_TLS", value_parser = clap::builder::FalseyValueParser::new())]
    tls: bool,
    /// Connect over TLS, and trust only the authorities in this PEM file
    #[arg(long, value_name = "FILE", env = "MINKE_TLS_AUTHORITY")]
    tls_authority: Option<PathBuf>,
    /// Connect over TLS, and log in with this certificate
    #[arg(long, value_name = "FILE", env = "MINKE_TLS_CERTIFICATE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", env = "MINKE_TLS_KEY", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
}

impl Credentials {
    pub fn options(&self) -> Result<ClientOptions> {
        let identity = self.tls_certificate.as_ref().zip(self.tls_key.as_ref());
        let mut tls = match &self.tls_authority {
            Some(authority) => Some(Tls::trusting(authority)?),
            None => (self.tls || identity.is_some()).then(Tls::system),
        };
        if let Some((certificate, key)) = identity {
            tls = tls.map(|tls| tls.identity(certificate, key)).transpose()?;
        }
        let variable = std::env::var("MINKE_TOKEN").ok().filter(|token| !token.is_empty());
        let token = self.token_file.as_ref().map(Secret::from_file).transpose()?;
        let token = token.or(variable.as_deref().map(Secret::new));
        Ok(ClientOptions { token, tls, ..ClientOptions::default() })
    }
}
