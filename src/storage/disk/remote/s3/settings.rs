//! Makes an S3 client from options, the `AWS_*` variables and a profile, which count in that order.
//! No message quotes a value, since some are secrets.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider,
};
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};

use super::metering::MeteredConnector;
use super::profile::{Profile, ProfileCredentials};
use super::refresh::Refreshed;
use super::{Environment, Options, fits_header};
use crate::meters::s3::{Bill, Prices};
use crate::model::{Error, Result};

/// The one option that is not the client's own.
const PROFILE: &str = "profile";
const AMAZON_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];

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

    fn is_true(&self) -> bool {
        ["1", "true", "on", "yes", "y"].contains(&self.value.to_ascii_lowercase().as_str())
    }
}

pub struct Settings {
    bucket: String,
    /// Of two with one key, the later counts.
    all: Vec<Setting>,
    endpoint: Option<hyper::Uri>,
    /// The keys or the command of a profile, and its name for messages.
    profile_source: Option<(AwsCredentialProvider, String)>,
}

impl Settings {
    /// Reads a profile's files if need be, and contacts nobody.
    pub fn resolve(bucket: &str, options: &Options, environment: &Environment) -> Result<Self> {
        let all = given_and_inherited(options, environment)?;
        let mut this = Self { bucket: bucket.into(), all, endpoint: None, profile_source: None };
        let variable = |name| environment.get(name);
        let name = options.get(PROFILE).or(variable("AWS_PROFILE"));
        let name = name.or(variable("AWS_DEFAULT_PROFILE")).map(String::as_str);
        let has_credentials = this.has_credentials(options);
        let is_complete = has_credentials && (this.has(Key::Endpoint) || this.has(Key::Region));
        if (name.is_some() || !is_complete)
            && let Some(profile) = Profile::find(name, environment)?
        {
            this.add_profile(&profile, has_credentials)?;
        }
        this.endpoint =
            this.get(Key::S3Endpoint).or(this.get(Key::Endpoint)).map(endpoint).transpose()?;
        this.validate().map(|()| this)
    }

    fn get(&self, key: Key) -> Option<&Setting> {
        self.all.iter().rfind(|it| it.key == key)
    }

    fn has(&self, key: Key) -> bool {
        self.all.iter().any(|it| topic(it.key) == key)
    }

    fn has_web_identity(&self) -> bool {
        self.has(Key::WebIdentityTokenFile) && self.has(Key::RoleArn)
    }

    /// Whether there are credentials that go before a profile's.
    fn has_credentials(&self, options: &Options) -> bool {
        let services = [
            Key::MetadataEndpoint,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ];
        self.get(Key::AccessKeyId).or(self.get(Key::SecretAccessKey)).is_some()
            || self.has_web_identity()
            || self.get(Key::SkipSignature).is_some_and(Setting::is_true)
            || self
                .all
                .iter()
                .any(|it| services.contains(&it.key) && options.contains_key(&it.name))
    }

    fn add_profile(&mut self, profile: &Profile, has_credentials: bool) -> Result<()> {
        // Going on without that section could send the data to Amazon instead.
        if profile.get("services").is_some() && !self.has(Key::Endpoint) {
            return Err(profile.refusal("has services, which Minke does not read; set 'endpoint'"));
        }
        let mut wanted = vec![("region", Key::Region), ("endpoint_url", Key::Endpoint)];
        match (!has_credentials).then(|| profile.credentials()).transpose()? {
            None | Some(ProfileCredentials::Absent) => {}
            Some(ProfileCredentials::WebIdentity) => wanted.extend([
                ("role_arn", Key::RoleArn),
                ("role_session_name", Key::RoleSessionName),
                ("web_identity_token_file", Key::WebIdentityTokenFile),
            ]),
            Some(ProfileCredentials::Source(source)) => {
                self.profile_source = Some((source, profile.describe()));
            }
        }
        for (name, key) in wanted {
            if let Some(value) = profile.get(name).filter(|_| !self.has(key)) {
                self.all.push(Setting { name: name.into(), key, value: value.into() });
            }
        }
        Ok(())
    }

    fn validate(&self) -> Result<()> {
        let headers = [Key::AccessKeyId, Key::Token, Key::Region, Key::DefaultRegion];
        let mut headers = self.all.iter().filter(|it| headers.contains(&it.key));
        if let Some(setting) = headers.find(|it| !fits_header(&it.value)) {
            return Err(setting.refusal("has a space or an unprintable character"));
        }
        if let Some(setting) = self.get(Key::Client(ClientConfigKey::AllowHttp))
            && self.plain_endpoint().is_some()
            && setting.value == "false"
        {
            return Err(setting.refusal("forbids the endpoint, which is not https://"));
        }
        if let Some(setting) = self.get(Key::S3Express).filter(|it| it.is_true())
            && !self.has_express_name()
        {
            return Err(setting.refusal("needs a directory bucket, named NAME--ZONE--x-s3"));
        }
        // The region is a part of the bucket's host name, and is `us-east-1` unless it is given.
        if self.is_express() && !self.has(Key::Region) && !self.bucket.contains("--use1-") {
            let cause = format!("the directory bucket {} needs the option 'region'", self.bucket);
            return Err(Error::Invalid(cause));
        }
        match (self.get(Key::AccessKeyId), self.get(Key::SecretAccessKey)) {
            (Some(it), None) => Err(it.refusal("needs 'secret_access_key' too")),
            (None, Some(it)) => Err(it.refusal("needs 'access_key_id' too")),
            _ => Ok(()),
        }
    }

    fn plain_endpoint(&self) -> Option<&hyper::Uri> {
        self.endpoint.as_ref().filter(|it| it.scheme_str() == Some("http"))
    }

    fn is_amazon(&self) -> bool {
        let host = self.endpoint.as_ref().and_then(|it| it.host()).map(str::to_ascii_lowercase);
        host.is_none_or(|host| {
            AMAZON_DOMAINS.iter().any(|it| host.trim_end_matches('.').ends_with(it))
        })
    }

    /// Amazon reserves these endings for S3 Express One Zone.
    fn has_express_name(&self) -> bool {
        self.bucket.ends_with("--x-s3") || self.bucket.ends_with("--xa-s3")
    }

    pub fn is_express(&self) -> bool {
        let by_name = self.has_express_name() && self.is_amazon();
        self.get(Key::S3Express).map_or(by_name, Setting::is_true)
    }

    /// A bill with nothing on it yet.
    pub fn bill(&self) -> Bill {
        let prices = if self.is_express() { Prices::EXPRESS } else { Prices::STANDARD };
        Bill::new(self.is_amazon(), prices)
    }

    pub fn builder(&self) -> AmazonS3Builder {
        let plain = self.plain_endpoint();
        // Hashing the payload adds nothing where TLS protects it, or it stays on this machine.
        let is_protected = plain.is_none_or(|it| it.host().is_some_and(is_loopback));
        let defaults = ClientOptions::new()
            .with_allow_http(plain.is_some())
            .with_timeout_disabled()
            .with_connect_timeout(Duration::from_secs(3))
            // S3 closes idle connections after about 20 s.
            .with_pool_idle_timeout(Duration::from_secs(15));
        let builder = AmazonS3Builder::new()
            .with_client_options(defaults)
            .with_unsigned_payload(is_protected)
            .with_s3_express(self.is_express());
        let builder = self.all.iter().fold(builder, |all, it| all.with_config(it.key, &it.value));
        builder.with_bucket_name(&self.bucket)
    }

    pub fn client(&self, bill: Arc<Bill>) -> Result<AmazonS3> {
        let mut builder = self
            .builder()
            .with_http_connector(MeteredConnector(bill))
            // A retry that is hidden in the client would make a create collide with itself.
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        if self.get(Key::AccessKeyId).is_none() {
            let (source, origin) = self.credential_source()?;
            builder = builder.with_credentials(Arc::new(Refreshed::new(source, origin)));
        }
        self.build(builder)
    }

    /// The source of credentials that are not among the settings, and its name for messages.
    fn credential_source(&self) -> Result<(AwsCredentialProvider, String)> {
        if let Some(source) = &self.profile_source {
            return Ok(source.clone());
        }
        let is_in_container = self.has(Key::ContainerCredentialsRelativeUri)
            || self.has(Key::ContainerCredentialsFullUri)
                && self.has(Key::ContainerAuthorizationTokenFile);
        let origin = match (self.has_web_identity(), is_in_container) {
            (true, _) => "STS for the web identity",
            (_, true) => "the container's endpoint",
            _ => "the instance's metadata service",
        };
        // The client's own sources are private to it, so a second client is made for its source.
        let retry_timeout = Duration::from_secs(2);
        let retries = RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() };
        Ok((self.build(self.builder().with_retry(retries))?.credentials().clone(), origin.into()))
    }

    fn build(&self, builder: AmazonS3Builder) -> Result<AmazonS3> {
        builder.build().map_err(|error| {
            let text = error.to_string();
            match self.all.iter().rfind(|it| text.contains(&format!("\"{}\"", it.value))) {
                Some(setting) => setting.refusal("has a value that is not valid"),
                None => {
                    let names: Vec<_> = self.all.iter().map(|it| it.name.as_str()).collect();
                    Error::Invalid(format!("no S3 client can be made of [{}]", names.join(", ")))
                }
            }
        })
    }
}

/// A token belongs to its keys, and of two names for one thing the client prefers one.
fn topic(key: Key) -> Key {
    match key {
        Key::SecretAccessKey | Key::Token => Key::AccessKeyId,
        Key::S3Endpoint => Key::Endpoint,
        Key::DefaultRegion => Key::Region,
        key => key,
    }
}

/// The `AWS_*` variables that no option overrules, then the options.
fn given_and_inherited(options: &Options, environment: &Environment) -> Result<Vec<Setting>> {
    let given = options.iter().filter(|(name, _)| *name != PROFILE);
    let given = given.map(|(name, value)| match name.parse() {
        Ok(Key::Bucket) | Err(_) => Err(Error::Invalid(format!("S3 has no option '{name}'"))),
        Ok(key) => Ok(Setting { name: name.clone(), key, value: value.clone() }),
    });
    let given = given.collect::<Result<Vec<_>>>()?;
    let identity =
        [Key::AccessKeyId, Key::RoleArn, Key::RoleSessionName, Key::WebIdentityTokenFile];
    let inherited = environment.iter().filter(|(name, _)| name.starts_with("AWS_"));
    let inherited = inherited.filter_map(|(name, value)| {
        let key = name.to_ascii_lowercase().parse().ok()?;
        let is_overruled = given.iter().any(|it| match (it.key, key) {
            (Key::AccessKeyId, Key::SecretAccessKey) => false,
            (Key::SecretAccessKey | Key::Token, _) => it.key == key,
            _ => topic(it.key) == topic(key),
        });
        let yields_to_profile = options.contains_key(PROFILE) && identity.contains(&topic(key));
        (!is_overruled && !yields_to_profile).then(|| Setting {
            name: name.clone(),
            key,
            value: value.clone(),
        })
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
