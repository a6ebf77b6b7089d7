//! Turns a credential into an identity.

use std::sync::Arc;

use crate::actors::node::CatalogCache;
use crate::actors::{Node, Security};
use crate::catalog::fingerprint;
use crate::model::access::check_user_name;
use crate::model::{Error, ROOT_USER, Result};
use crate::rpc::message::{Credential, Proof};
use crate::rpc::proof::Side;
use crate::rpc::socket::Binding;
use crate::rpc::{Caller, Identity};

fn refused(cause: &str) -> Error {
    Error::Unauthenticated(cause.into())
}

pub struct Authenticator {
    has_access_control: bool,
    security: Arc<Security>,
    catalog: Arc<CatalogCache>,
}

impl Authenticator {
    pub fn new(node: &Node) -> Self {
        Self {
            has_access_control: node.config.access.is_some(),
            security: node.security.clone(),
            catalog: node.catalog.clone(),
        }
    }

    /// Counts and logs a refusal, unless its cause is an outage.
    pub fn log_in(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)> {
        self.identify(caller, credential, binding).inspect_err(|error| {
            if !error.is_transient() {
                metrics::counter!("minke_refused_logins_total").increment(1);
                tracing::warn!(client = %caller, %error, "a login was refused");
            }
        })
    }

    fn identify(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)> {
        let security = &self.security;
        let (identity, token, proof) = match credential {
            // A client that logs in believes its data to be protected, and must learn that it is
            // not.
            _ if !self.has_access_control => {
                return Err(refused("this server has no [access], and takes no credentials"));
            }
            Credential::Token(token) => match fingerprint(token) {
                print if security.root_token.as_ref() == Some(&print) => {
                    (Identity::User(ROOT_USER.into()), None, None)
                }
                print => {
                    let catalog = self.catalog.current()?;
                    let user = catalog.access.user_of_token(&print);
                    let user =
                        user.ok_or_else(|| refused("the token is unknown or has been revoked"))?;
                    (Identity::User(user.into()), Some(print.into()), None)
                }
            },
            Credential::Node { proof, user } => {
                let proven = security.node_key.as_ref().zip(binding);
                let (key, binding) = proven
                    .filter(|(key, binding)| key.accepts(Side::Caller, binding, proof))
                    .ok_or_else(|| refused("the node secret is not that of this cluster"))?;
                user.as_deref().map(check_user_name).transpose()?;
                let identity =
                    user.as_deref().map_or(Identity::Node, |it| Identity::User(it.into()));
                (identity, None, Some(key.prove(Side::Callee, binding)))
            }
        };
        Ok((Caller { identity, token, ..*caller }, proof))
    }
}
