//! Turns a credential into an identity.

use crate::catalog::fingerprint;
use crate::model::access::check_user_name;
use crate::model::{Error, ROOT_USER, Result, Rights, Secret};
use crate::rpc::message::{Credential, Proof};
use crate::rpc::proof::Side;
use crate::rpc::socket::Binding;
use crate::rpc::{Caller, Identity};
use crate::service::Router;

fn refused(cause: &str) -> Error {
    Error::Unauthenticated(cause.into())
}

impl Router {
    pub(in crate::service) fn identify(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)> {
        let security = &self.node.security;
        let (identity, token, proof) = match credential {
            // Whoever brings a token counts on a lock that is not there.
            _ if self.node.config.access.is_none() => {
                return Err(refused("this server has no [access], and takes no credentials"));
            }
            Credential::Token(token) => match fingerprint(token) {
                print if security.root_token.as_ref() == Some(&print) => {
                    (Identity::User(ROOT_USER.into()), None, None)
                }
                print => {
                    let catalog = self.node.catalog.current()?;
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
        Ok((Caller { address: caller.address, identity, token }, proof))
    }

    pub(in crate::service) fn note_refusal(&self, caller: &Caller, error: &Error) {
        if error.is_transient() {
            return;
        }
        metrics::counter!("minke_refused_logins_total").increment(1);
        tracing::warn!(client = %caller, %error, "a login was refused");
    }

    /// Metrics matter most while a node is out of touch, so for them a token that it last knew of
    /// will do.
    pub fn identify_scraper(&self, token: &Secret) -> Option<Identity> {
        let access = self.node.catalog.last_known_access();
        Some(Identity::User(access.user_of_token(&fingerprint(token))?.into()))
    }

    /// Metrics name every table and family.
    pub fn authorize_metrics(&self, caller: &Caller) -> Result<()> {
        let Some(access) = &self.node.config.access else { return Ok(()) };
        let Identity::User(user) = &caller.identity else { return Err(super::not_logged_in()) };
        let rights = self.node.catalog.last_known_access().of(user).on_cluster();
        if &**user == ROOT_USER
            || rights.intersects(Rights::ADMIN)
            || access.metrics_users.iter().any(|it| *it == **user)
        {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "user '{user}' lacks ADMIN on the cluster, and is not among metrics_users"
        )))
    }
}
