//! Who the caller is, and whether they may. Every kind of request is matched by name, here and in
//! [`admin`], so that a new one does not compile until it has a rule.

mod admin;
mod data;
mod login;

use std::fmt::Display;
use std::sync::Arc;

use super::Router;
use crate::catalog::{Catalog, Held};
use crate::model::namespace::canonical;
use crate::model::{Error, ROOT_USER, Result, Rights, Scope};
use crate::rpc::message::{AGGREGATION, Origin, Request};
use crate::rpc::{Caller, Identity};

/// The rights of a user who does not have them all, as of one request.
pub struct Permit {
    pub user: Arc<str>,
    catalog: Arc<Catalog>,
}

fn not_logged_in() -> Error {
    Error::Unauthenticated("this server takes only users with a token or a certificate".into())
}

impl Router {
    /// Narrows a read to the families that the caller may read. The actions of a batch are checked
    /// one by one with the permit, and the response to an admin request is censored with it. With no
    /// permit, nothing is hidden.
    #[inline]
    pub(super) fn authorize(
        &self,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<Option<Permit>> {
        if self.node.config.access.is_none() {
            return Ok(None);
        }
        let user = match &caller.identity {
            Identity::Node => return Ok(None),
            Identity::Stranger => return Err(not_logged_in()),
            Identity::User(user) => user,
        };
        if matches!(request, Request::Peer { .. }) || request.origin() == Origin::Index {
            return Err(Error::Denied("only a node of the cluster may ask that".into()));
        } else if &**user == ROOT_USER {
            return Ok(None);
        }
        let permit = Permit { user: user.clone(), catalog: self.node.catalog.current()? };
        if caller.token.as_ref().is_some_and(|it| permit.catalog.access.user_of_token(it).is_none())
        {
            return Err(Error::Unauthenticated("the token has been revoked".into()));
        }
        match request {
            Request::Batch(_) | Request::LogIn(_) | Request::Peer { .. } => {}
            Request::Scan(scan) => {
                permit.narrow(&*self.node.regions.get(scan.region)?, &mut scan.query)?
            }
            Request::Call(call) => {
                let region = self.node.regions.get(call.scan.region)?;
                permit.narrow(&region, &mut call.scan.query)?;
                // The built-in one tells nothing that a scan would not.
                if call.endpoint != AGGREGATION {
                    permit.need_within(Rights::EXECUTE, &region.view.region.table.name)?;
                }
            }
            Request::Locate { table, .. } => permit.need_sight(table)?,
            Request::Lock(lock) => {
                permit.need_all_families(Rights::WRITE, &*self.node.regions.get(lock.region)?)?
            }
            Request::Load(load) => permit.check_load(&*self.node.regions.get(load.region)?)?,
            Request::Admin { request, .. } => permit.check_admin(request)?,
        }
        Ok(Some(permit))
    }
}

impl Permit {
    fn held(&self) -> &Held {
        self.catalog.access.of(&self.user)
    }

    fn denial(&self, any_of: Rights, what: impl Display) -> Error {
        let rights = match any_of {
            Rights::ALL => "any right".into(),
            _ => any_of.names().collect::<Vec<_>>().join(" or "),
        };
        Error::Denied(format!("user '{}' lacks {rights} on {what}", self.user))
    }

    /// Rights on an index are those on the family that it indexes.
    fn scope_of(&self, table: &str) -> Scope {
        let Some((indexed, _)) = table.split_once('#') else { return Scope::table(table) };
        let spec = self.catalog.table(indexed).ok().map(|it| &it.spec);
        let index = spec.and_then(|spec| {
            spec.indexes.iter().find(|it| spec.index_table(it) == canonical(table))
        });
        index.map_or_else(|| Scope::table(indexed), |index| Scope::family(indexed, &index.family))
    }

    fn need(&self, any_of: Rights, scope: &Scope) -> Result<()> {
        self.held()
            .on(scope)
            .intersects(any_of)
            .then_some(())
            .ok_or_else(|| self.denial(any_of, scope))
    }

    fn need_on_table(&self, any_of: Rights, table: &str) -> Result<()> {
        self.need(any_of, &self.scope_of(table))
    }

    /// On the table, or on some family of it.
    fn need_within(&self, any_of: Rights, table: &str) -> Result<()> {
        match self.held().within_table(canonical(table)).intersects(any_of) {
            true => Ok(()),
            false => self.need_on_table(any_of, table),
        }
    }

    /// To see a table's schema and the bounds of its regions. Those of an index are values.
    fn need_sight(&self, table: &str) -> Result<()> {
        match table.split_once('#') {
            Some((indexed, _)) if self.catalog.table(table).is_err() => {
                self.need_within(Rights::ALL, indexed)
            }
            Some((indexed, _)) => {
                self.need_within(Rights::ALL, indexed)?;
                self.need_on_table(Rights::READ, table)
            }
            None => self.need_within(Rights::ALL, table),
        }
    }
}
