//! Credentials that a profile's `credential_process` prints. No message quotes its output.

use std::io;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::runtime::clock::{Clock, SystemClock};
use crate::runtime::threads;
use crate::runtime::time::sleep;

/// The command runs again this long before its credentials expire.
const RENEW_BEFORE_MS: i64 = 5 * 60 * 1000;
const POLL_EVERY: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Output {
    version: u32,
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

#[derive(Clone)]
struct Issued {
    credential: Arc<AwsCredential>,
    /// In milliseconds since 1970.
    renew_at: i64,
}

pub struct CredentialProcess {
    command: String,
    issued: Mutex<Option<Issued>>,
}

/// Leaves out the command, whose arguments may be secret.
impl std::fmt::Debug for CredentialProcess {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("credential_process")
    }
}

impl CredentialProcess {
    pub fn new(command: &str) -> Self {
        Self { command: command.into(), issued: Mutex::default() }
    }

    async fn run(&self) -> io::Result<Issued> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &self.command]).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = KilledOnDrop(shell.spawn()?);
        let stdout = child.0.stdout.take().expect("it is piped");
        let printed = threads::spawn_blocking(move || io::read_to_string(stdout)).await;
        let status = loop {
            match child.0.try_wait()? {
                Some(status) => break status,
                None => sleep(POLL_EVERY).await,
            }
        };
        if !status.success() {
            return Err(io::Error::other(format!("its credential_process failed with {status}")));
        }
        let issued = printed.and_then(|it| parse(&it.ok()?));
        issued
            .ok_or_else(|| io::Error::other("its credential_process printed no valid credentials"))
    }
}

fn parse(printed: &str) -> Option<Issued> {
    let output = serde_json::from_str::<Output>(printed).ok().filter(|it| it.version == 1)?;
    let renew_at = match output.expiration {
        Some(date) => date.parse::<jiff::Timestamp>().ok()?.as_millisecond() - RENEW_BEFORE_MS,
        None => i64::MAX,
    };
    let credential = AwsCredential {
        key_id: output.access_key_id,
        secret_key: output.secret_access_key,
        token: output.session_token,
    };
    Some(Issued { credential: credential.into(), renew_at })
}

#[async_trait]
impl CredentialProvider for CredentialProcess {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let now = SystemClock::default().now() as i64;
        if let Some(issued) = self.issued.lock().clone().filter(|it| now < it.renew_at) {
            return Ok(issued.credential);
        }
        let issued = self.run().await;
        let issued =
            issued.map_err(|e| object_store::Error::Generic { store: "S3", source: e.into() })?;
        Ok(self.issued.lock().insert(issued).credential.clone())
    }
}

/// Ends a command that its caller has given up on.
struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        // Both succeed at once for a command that has ended.
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
