//! A user's rights, and the checks that the rules for each request are made of.

use std::fmt::Display;
use std::sync::Arc;

use crate::catalog::{Catalog, UserRights};
use crate::model::namespace::canonical;
use crate::model::{Error, Result, Rights, Scope};

/// The rights of a user who does not have them all, as they were when a request arrived.
pub struct Permit {
    pub user: Arc<str>,
    pub(super) catalog: Arc<Catalog>,
}

impl Permit {
    pub(super) fn held(&self) -> &UserRights {
        self.catalog.access.of(&self.user)
    }

    pub(super) fn denial(&self, any_of: Rights, what: impl Display) -> Error {
        let rights = match any_of {
            Rights::ALL => "any right".into(),
            _ => any_of.names().collect::<Vec<_>>().join(" or "),
        };
        Error::Denied(format!("user '{}' lacks {rights} on {what}", self.user))
    }

    /// The scope whose rights apply to a table. For an index, that is the family that it indexes.
    pub(super) fn scope_of(&self, table: &str) -> Scope {
        let Some((indexed, _)) = table.split_once('#') else { return Scope::table(table) };
        let spec = self.catalog.table(indexed).ok().map(|it| &it.spec);
        let index = spec.and_then(|spec| {
            spec.indexes.iter().find(|it| spec.index_table(it) == canonical(table))
        });
        index.map_or_else(|| Scope::table(indexed), |index| Scope::family(indexed, &index.family))
    }

    pub(super) fn need(&self, any_of: Rights, scope: &Scope) -> Result<()> {
        self.held()
            .on(scope)
            .intersects(any_of)
            .then_some(())
            .ok_or_else(|| self.denial(any_of, scope))
    }

    pub(super) fn need_on_table(&self, any_of: Rights, table: &str) -> Result<()> {
        self.need(any_of, &self.scope_of(table))
    }

    /// Needs one of the rights on the table, or on any family of it.
    pub(super) fn need_within(&self, any_of: Rights, table: &str) -> Result<()> {
        match self.held().within_table(canonical(table)).intersects(any_of) {
            true => Ok(()),
            false => self.need_on_table(any_of, table),
        }
    }

    /// Any right within a table lets a user see its schema and the bounds of its regions. The
    /// bounds of an index's regions are cell values, so those need `READ`.
    pub(super) fn need_to_describe(&self, table: &str) -> Result<()> {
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
