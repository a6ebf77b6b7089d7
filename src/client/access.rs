//! Users, their rights, and the quotas of namespaces.

use super::Admin;
use crate::model::access::AccessChange;
use crate::model::{Grant, Quota, QuotaUse, Result, Rights, Scope, Secret, TokenInfo};
use crate::rpc::message::{AdminRequest, Response};
use crate::rpc::unexpected_response;
use crate::runtime::random::unique_id;

impl Admin {
    /// The user that this connection is logged in as. `None` if the server asks nobody to log in.
    pub async fn whoami(&self) -> Result<Option<String>> {
        match self.call(AdminRequest::WhoAmI).await? {
            Response::User(user) => Ok(user),
            _ => Err(unexpected_response()),
        }
    }

    /// Adds to the rights that a user has on a scope. They hold on every server when it returns.
    pub async fn grant(&self, user: &str, rights: Rights, scope: Scope) -> Result<()> {
        self.change_access(AccessChange::Grant(Grant { user: user.into(), scope, rights })).await
    }

    /// Takes back what was granted on exactly this scope, and not on those around or inside it.
    pub async fn revoke(&self, user: &str, rights: Rights, scope: Scope) -> Result<()> {
        self.change_access(AccessChange::Revoke(Grant { user: user.into(), scope, rights })).await
    }

    /// One's own grants, and those on the scopes that one administers, in order of user.
    pub async fn list_grants(&self) -> Result<Vec<Grant>> {
        match self.call(AdminRequest::ListGrants).await? {
            Response::Grants(grants) => Ok(grants),
            _ => Err(unexpected_response()),
        }
    }

    /// Makes a token with which a user can log in. The database keeps only its hash.
    pub async fn create_token(&self, user: &str) -> Result<Secret> {
        let token = Secret::new(&format!("minke_{:032x}{:032x}", unique_id(), unique_id()));
        let change = AccessChange::AddToken { user: user.into(), token: token.clone() };
        self.change_access(change).await.map(|()| token)
    }

    /// Ends all of a user's tokens, or the one with this id, for open connections too.
    pub async fn revoke_tokens(&self, user: &str, id: Option<&str>) -> Result<()> {
        self.change_access(AccessChange::RevokeTokens { user: user.into(), id: id.map(Into::into) })
            .await
    }

    /// One's own tokens, or everybody's for an admin of the cluster.
    pub async fn list_tokens(&self) -> Result<Vec<TokenInfo>> {
        match self.call(AdminRequest::ListTokens).await? {
            Response::Tokens(tokens) => Ok(tokens),
            _ => Err(unexpected_response()),
        }
    }

    /// Limits a namespace, or lifts the limit.
    pub async fn set_quota(&self, namespace: &str, quota: Quota, limit: Option<u64>) -> Result<()> {
        let limit = limit.map(|limit| limit.to_string());
        self.alter_namespace(namespace, &[(quota.property(), limit.as_deref())]).await
    }

    /// The quotas of the namespaces on which one has a right, in order of namespace.
    pub async fn list_quotas(&self) -> Result<Vec<QuotaUse>> {
        match self.call(AdminRequest::ListQuotas).await? {
            Response::Quotas(quotas) => Ok(quotas),
            _ => Err(unexpected_response()),
        }
    }

    async fn change_access(&self, change: AccessChange) -> Result<()> {
        self.run(AdminRequest::ChangeAccess(change)).await
    }
}
