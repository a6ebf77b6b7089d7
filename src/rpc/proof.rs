//! What the nodes of a cluster derive from the secret that they share. It is never sent itself.

use aws_lc_rs::hmac;

use super::message::Proof;
use super::socket::Binding;
use crate::model::Secret;
use crate::model::hex;

/// The two ends of a connection give different proofs, so that neither can echo the other's.
#[derive(Clone, Copy)]
pub enum Side {
    Caller,
    Callee,
}

#[derive(Clone, Debug)]
pub struct NodeKey(hmac::Key);

fn message(side: Side, binding: &Binding) -> Vec<u8> {
    [&[side as u8], &binding[..]].concat()
}

impl NodeKey {
    pub fn new(secret: &Secret) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.reveal().as_bytes()))
    }

    pub fn prove(&self, side: Side, binding: &Binding) -> Proof {
        let tag = hmac::sign(&self.0, &message(side, binding));
        tag.as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    pub fn accepts(&self, side: Side, binding: &Binding, proof: &Proof) -> bool {
        hmac::verify(&self.0, &message(side, binding), proof).is_ok()
    }

    /// Signs what a node has written where others could write too.
    pub fn sign(&self, text: &[u8]) -> String {
        hex(hmac::sign(&self.0, &[b"signed", text].concat()).as_ref())
    }

    /// ZooKeeper is sent this in the clear, and it tells nothing of the secret.
    pub fn zookeeper_password(&self) -> Secret {
        Secret::new(&hex(hmac::sign(&self.0, b"zookeeper").as_ref()))
    }
}
