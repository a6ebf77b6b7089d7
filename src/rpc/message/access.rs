//! Logging in.

use serde::{Deserialize, Serialize};

use crate::model::Secret;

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
