//! Makes an S3 client from options. No message quotes a value, since some are secrets.

use std::net::IpAddr;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};

use super::Options;
use crate::model::{Error, Result};

/// A value, and the name that it was given under.
struct Setting {
    name: String,
    key: Key,
    value: String,
}

impl Setting {
    fn refusal(&self, reason: &str) -> Error {
        Error::Invalid(format!("the S3 option '{}' {reason}", self.name))
    }
}

pub fn client(bucket: &str, options: &Options) -> Result<AmazonS3> {
    let settings = settings(options)?;
    let find = |key| settings.iter().rfind(|it| it.key == key);
    let endpoint = find(Key::S3Endpoint).or(find(Key::Endpoint)).map(endpoint).transpose()?;
    let plain = endpoint.filter(|it| it.scheme_str() == Some("http"));
    // Hashing the payload adds nothing where TLS protects it, or it stays on this machine.
    let is_protected = plain.as_ref().is_none_or(|it| it.host().is_some_and(is_loopback));
    let defaults = ClientOptions::new()
        .with_allow_http(plain.is_some())
        .with_timeout_disabled()
        .with_connect_timeout(Duration::from_secs(3))
        // S3 closes idle connections after about 20 s.
        .with_pool_idle_timeout(Duration::from_secs(15));
    let mut builder = AmazonS3Builder::new()
        .with_client_options(defaults)
        .with_unsigned_payload(is_protected)
        // A retry that is hidden in the client would make a create collide with itself.
        .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
    for setting in &settings {
        let is_header =
            matches!(setting.key, Key::AccessKeyId | Key::Token | Key::Region | Key::DefaultRegion);
        // The client panics on what does not fit in a header.
        if is_header && !setting.value.chars().all(|it| it.is_ascii_graphic()) {
            return Err(setting.refusal("has a space or an unprintable character"));
        }
        builder = builder.with_config(setting.key, &setting.value);
    }
    if let Some(setting) = find(Key::Client(ClientConfigKey::AllowHttp))
        && plain.is_some()
        && setting.value == "false"
    {
        return Err(setting.refusal("forbids the endpoint, which is not https://"));
    }
    match (find(Key::AccessKeyId), find(Key::SecretAccessKey)) {
        (Some(it), None) => return Err(it.refusal("needs 'secret_access_key' too")),
        (None, Some(it)) => return Err(it.refusal("needs 'access_key_id' too")),
        _ => {}
    }
    builder.with_bucket_name(bucket).build().map_err(|error| {
        let text = error.to_string();
        match settings.iter().rfind(|it| text.contains(&format!("\"{}\"", it.value))) {
            Some(setting) => setting.refusal("has a value that is not valid"),
            None => {
                let names: Vec<_> = settings.iter().map(|it| it.name.as_str()).collect();
                Error::Invalid(format!("no S3 client can be made of [{}]", names.join(", ")))
            }
        }
    })
}

/// The `AWS_*` variables that no option overrules, then the options.
fn settings(options: &Options) -> Result<Vec<Setting>> {
    let given = options.iter().map(|(name, value)| match name.parse() {
        Ok(Key::Bucket) | Err(_) => Err(Error::Invalid(format!("S3 has no option '{name}'"))),
        Ok(key) => Ok(Setting { name: name.clone(), key, value: value.clone() }),
    });
    let given = given.collect::<Result<Vec<_>>>()?;
    // A token belongs to its keys, and of two names for one thing the client prefers one.
    let topic = |key| match key {
        Key::SecretAccessKey | Key::Token => Key::AccessKeyId,
        Key::S3Endpoint => Key::Endpoint,
        Key::DefaultRegion => Key::Region,
        key => key,
    };
    let inherited = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok().filter(|it| it.starts_with("AWS_"))?;
        let key = name.to_ascii_lowercase().parse().ok()?;
        let is_overruled = given.iter().any(|it| match (it.key, key) {
            (Key::AccessKeyId, Key::SecretAccessKey) => false,
            (Key::SecretAccessKey | Key::Token, _) => it.key == key,
            _ => topic(it.key) == topic(key),
        });
        let value = value.into_string().ok().filter(|it| !it.is_empty() && !is_overruled)?;
        Some(Setting { name, key, value })
    });
    let mut settings: Vec<_> = inherited.collect();
    settings.extend(given);
    Ok(settings)
}

fn endpoint(setting: &Setting) -> Result<hyper::Uri> {
    let is_valid = |uri: &hyper::Uri| {
        let has_port = |port: &str| port.ends_with(']') || port.parse::<u16>().is_ok();
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.host().is_some_and(|host| !host.is_empty())
            && uri
                .authority()
                .and_then(|it| it.as_str().rsplit_once(':'))
                .is_none_or(|it| has_port(it.1))
            && !setting.value.contains(['@', '?', '#'])
    };
    let refusal = || setting.refusal("must be http://host:port or https://host:port");
    setting.value.parse().ok().filter(is_valid).ok_or_else(refusal)
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback())
}
