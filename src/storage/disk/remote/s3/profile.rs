//! A profile of AWS's shared files, `~/.aws/config` and `~/.aws/credentials`. No message quotes a
//! line of them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};

use super::Environment;
use super::process::CredentialProcess;
use crate::model::{Error, Result};
use crate::runtime::threads;

const DEFAULT: &str = "default";

#[derive(Clone)]
pub struct Profile {
    name: String,
    /// The config file and then the credentials file, whose values take precedence.
    files: [Option<PathBuf>; 2],
    values: BTreeMap<String, String>,
}

/// Where a profile's credentials come from.
pub enum ProfileCredentials {
    /// The profile has none, and leaves them to the container or the instance.
    Absent,
    /// A role and a token file, which are settings of the S3 client.
    WebIdentity,
    Source(AwsCredentialProvider),
}

impl Profile {
    /// Loads the profile of this name, which must exist, or else the default one if there is any.
    pub fn find(name: Option<&str>, environment: &Environment) -> Result<Option<Self>> {
        let home = environment.get("HOME").map(PathBuf::from);
        let file = |variable: &str, usual: &str| {
            let path = environment.get(variable).map_or(usual, String::as_str);
            path.strip_prefix("~/").map_or(Some(path.into()), |it| Some(home.as_ref()?.join(it)))
        };
        let files = [
            file("AWS_CONFIG_FILE", "~/.aws/config"),
            file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        ];
        let mut profile =
            Self { name: name.unwrap_or(DEFAULT).into(), files, values: BTreeMap::new() };
        match (profile.read(name.is_some())?, name) {
            (true, _) => Ok(Some(profile)),
            (false, None) => Ok(None),
            (false, Some(_)) => {
                let files = profile.files.iter().flatten().map(|it| it.display().to_string());
                Err(profile.refusal(&format!("is not in [{}]", Vec::from_iter(files).join(", "))))
            }
        }
    }

    /// Reads the values afresh, and says whether either file has the profile.
    fn read(&mut self, is_required: bool) -> Result<bool> {
        let (mut values, mut is_found) = (BTreeMap::new(), false);
        for (path, is_config) in self.files.iter().zip([true, false]) {
            let Some(path) = path else { continue };
            let text = match std::fs::read(path) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                // A service's HOME is often a folder that it cannot enter.
                Err(error) if error.kind() == ErrorKind::NotFound || !is_required => continue,
                Err(error) => return Err(Error::Invalid(format!("{}: {error}", path.display()))),
            };
            let is_wanted = |header: &str| match header.split_once(char::is_whitespace) {
                Some(("profile", name)) if is_config => name.trim().trim_matches('"') == self.name,
                _ => header == self.name && (!is_config || header == DEFAULT),
            };
            let found = section(&text, is_wanted);
            is_found |= found.is_some();
            values.extend(found.unwrap_or_default());
        }
        self.values = values;
        Ok(is_found)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn describe(&self) -> String {
        format!("the AWS profile '{}'", self.name)
    }

    pub fn refusal(&self, reason: &str) -> Error {
        Error::Invalid(format!("{} {reason}", self.describe()))
    }

    pub fn credentials(&self) -> Result<ProfileCredentials> {
        let has = |key| self.values.contains_key(key);
        let unsupported = |key| {
            Err(self.refusal(&format!(
                "has {key}, which Minke does not support; use another profile with \
                 credential_process = aws configure export-credentials --profile {}",
                self.name
            )))
        };
        if has("role_arn") && has("web_identity_token_file") {
            Ok(ProfileCredentials::WebIdentity)
        } else if has("role_arn") {
            unsupported("role_arn without web_identity_token_file")
        } else if has("aws_access_key_id") || has("aws_secret_access_key") {
            self.keys().map(|_| ProfileCredentials::Source(Arc::new(self.clone())))
        } else if let Some(command) = self.get("credential_process") {
            Ok(ProfileCredentials::Source(Arc::new(CredentialProcess::new(command))))
        } else {
            let others =
                ["sso_session", "sso_start_url", "login_session", "web_identity_token_file"];
            others
                .into_iter()
                .find(|key| has(key))
                .map_or(Ok(ProfileCredentials::Absent), unsupported)
        }
    }

    fn keys(&self) -> Result<AwsCredential> {
        let required = |key| self.get(key).ok_or_else(|| self.refusal(&format!("lacks {key}")));
        Ok(AwsCredential {
            key_id: required("aws_access_key_id")?.into(),
            secret_key: required("aws_secret_access_key")?.into(),
            token: self.get("aws_session_token").map(String::from),
        })
    }
}

/// Leaves out the values, which hold secrets.
impl std::fmt::Debug for Profile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.describe())
    }
}

/// Gives the keys that the files have now, since tools that renew temporary keys rewrite them.
#[async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut profile = self.clone();
        let keys =
            threads::spawn_blocking(move || profile.read(false).and_then(|_| profile.keys()));
        let keys = keys.await.unwrap_or_else(|| Err(self.refusal("cannot be read")));
        keys.map(Arc::new)
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// The values in the sections of an INI file whose header is wanted. `None` if there is no such
/// section.
fn section(text: &str, is_wanted: impl Fn(&str) -> bool) -> Option<BTreeMap<String, String>> {
    let (mut values, mut is_inside, mut key_indent) = (None::<BTreeMap<_, _>>, false, usize::MAX);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if let Some((header, _)) = content.strip_prefix('[').and_then(|it| it.split_once(']')) {
            (is_inside, key_indent) = (is_wanted(header.trim()), usize::MAX);
            if is_inside {
                values.get_or_insert_default();
            }
            continue;
        }
        // Lines that are indented further than a key are nested settings of that key.
        if !is_inside || content.starts_with(['#', ';']) || indent > key_indent {
            continue;
        }
        let Some((key, value)) = content.split_once('=') else { continue };
        key_indent = indent;
        let value = value.split(" #").next().unwrap_or_default().trim();
        if !value.is_empty() {
            values.get_or_insert_default().insert(key.trim().to_ascii_lowercase(), value.into());
        }
    }
    values
}
