//! Logging in, and requests about users and their rights.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Grant, Secret};

/// What a connection says of itself. It holds for the requests that follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Credential {
    Token(Secret),
    /// A node, which may be running an endpoint for a user, and then has only that user's rights.
    Node {
        proof: Proof,
        user: Option<String>,
    },
}

/// Shows that its sender has the cluster's secret, and is worthless on any other connection.
pub type Proof = [u8; 32];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessChange {
    Grant(Grant),
    Revoke(Grant),
    /// The client makes the token, so that a retry gives the same one.
    AddToken {
        user: String,
        token: Secret,
    },
    /// All of the user's, or the one with this id.
    RevokeTokens {
        user: String,
        id: Option<String>,
    },
}

/// For the log, and so without the token.
impl fmt::Display for AccessChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grant(Grant { user, scope, rights }) => {
                write!(out, "grant {rights} on {scope} to '{user}'")
            }
            Self::Revoke(Grant { user, scope, rights }) => {
                write!(out, "revoke {rights} on {scope} from '{user}'")
            }
            Self::AddToken { user, .. } => write!(out, "create a token for '{user}'"),
            Self::RevokeTokens { user, id: None } => write!(out, "revoke the tokens of '{user}'"),
            Self::RevokeTokens { user, id: Some(id) } => {
                write!(out, "revoke token {id} of '{user}'")
            }
        }
    }
}
