//! Who is on the other end of a request.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::model::version::Versions;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// A client that has not logged in.
    Stranger,
    User(Arc<str>),
    /// This server, or another of its cluster.
    Node,
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` within the server.
    pub address: Option<SocketAddr>,
    pub identity: Identity,
    /// The fingerprint of the token that proved it, which can be revoked at any time.
    pub token: Option<Arc<str>>,
    /// The protocol version of its connection. A response must hold nothing that is newer.
    pub version: u32,
}

impl Caller {
    /// The server itself, for its coprocessors and indexes.
    pub const OWN: Self = Self {
        address: None,
        identity: Identity::Node,
        token: None,
        version: Versions::CURRENT.newest,
    };

    pub fn stranger(address: Option<SocketAddr>) -> Self {
        Self { address, identity: Identity::Stranger, ..Self::OWN }
    }
}

impl Identity {
    pub fn user(&self) -> Option<&str> {
        if let Self::User(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Identity::User(name) = &self.identity {
            write!(out, "{name}@")?;
        }
        match self.address {
            Some(address) => address.fmt(out),
            None => out.write_str("this server"),
        }
    }
}
