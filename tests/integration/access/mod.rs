//! Logging in, rights, TLS and quotas.

mod leaks;
mod page;
pub mod pki;
mod quotas;
mod renewal;
mod rules;
mod snapshots;
pub mod tls;
mod users;

use minke::{
    AccessConfig, Admin, ClientOptions, Config, Connection, Error, Put, Rights, Scope, Secret,
    TableSchema,
};

pub use self::leaks::register_snoop;
use crate::rig::Rig;

pub const ROOT_TOKEN: &str = "root-token-0123456789abcdefghijklmnopqrstuvwxyz";

/// A server that makes clients log in. Its table `n:t` has the families `open` and `shut`.
pub struct Locked {
    rig: Rig,
    root: Connection,
    _files: tempfile::TempDir,
}

impl Locked {
    async fn new() -> Self {
        Self::with(|_| {}).await
    }

    async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let (files, mut access) = (tempfile::tempdir().unwrap(), AccessConfig::default());
        let file = access.root_token_file.insert(files.path().join("root.token"));
        std::fs::write(file, format!("{ROOT_TOKEN}\n")).unwrap();
        let rig = Rig::with(|config| {
            config.access = Some(access);
            adjust(config);
        })
        .await;
        let root = log_in(&rig, &Secret::new(ROOT_TOKEN)).await.unwrap();
        root.admin().create_namespace("n").await.unwrap();
        let schema = TableSchema::new("n:t").family("open").family("shut");
        root.admin().create_table(schema).await.unwrap();
        for (row, secret) in [("a", "1"), ("b", "2")] {
            let put = Put::new(row).cell("open", "q", "7").cell("shut", "q", secret);
            root.table("n:t").put(put).await.unwrap();
        }
        Self { rig, root, _files: files }
    }

    fn admin(&self) -> Admin {
        self.root.admin()
    }

    async fn token(&self, user: &str, grants: &[(Rights, Scope)]) -> Secret {
        for (rights, scope) in grants {
            self.admin().grant(user, *rights, scope.clone()).await.unwrap();
        }
        self.admin().create_token(user).await.unwrap()
    }

    async fn user(&self, user: &str, grants: &[(Rights, Scope)]) -> Connection {
        log_in(&self.rig, &self.token(user, grants).await).await.unwrap()
    }
}

async fn log_in(rig: &Rig, token: &Secret) -> minke::Result<Connection> {
    Connection::connect_with(rig.server().address(), ClientOptions::default().token(token.clone()))
        .await
}

fn open() -> Scope {
    Scope::family("n:t", "open")
}

fn shut() -> Scope {
    Scope::family("n:t", "shut")
}

/// The cause.
#[track_caller]
pub fn denied<T: std::fmt::Debug>(result: minke::Result<T>) -> String {
    match result {
        Err(Error::Denied(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn unauthenticated<T: std::fmt::Debug>(result: minke::Result<T>) -> String {
    match result {
        Err(Error::Unauthenticated(cause)) => cause,
        other => panic!("{other:?}"),
    }
}
