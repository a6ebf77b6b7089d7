//! The catalog's grants and tokens. A grant refers to a namespace, table or family by name, and is
//! removed when that is dropped.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::model::Secret;
use crate::model::access::{AccessChange, check_user_name};
use crate::model::hex;
use crate::model::{
    Error, Escaped, Grant, Namespace, ROOT_USER, Result, Rights, Scope, Timestamp, TokenInfo,
};

/// How many digits of a token's fingerprint make up the id that people see.
const ID_LEN: usize = 12;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    users: BTreeMap<String, UserRights>,
    /// The tokens, by their fingerprints.
    tokens: BTreeMap<String, Token>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Token {
    user: String,
    created: Timestamp,
}

/// The grants of one user.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UserRights {
    cluster: Rights,
    namespaces: BTreeMap<String, Rights>,
    tables: BTreeMap<String, Rights>,
    /// The rights on families, by table and then by family.
    families: BTreeMap<String, BTreeMap<String, Rights>>,
}

static NOTHING: UserRights = UserRights {
    cluster: Rights::NONE,
    namespaces: BTreeMap::new(),
    tables: BTreeMap::new(),
    families: BTreeMap::new(),
};

fn rights_on(rights: &BTreeMap<String, Rights>, name: &str) -> Rights {
    rights.get(name).copied().unwrap_or_default()
}

/// Each method includes the rights granted on enclosing scopes. Names of tables must be canonical.
impl UserRights {
    pub fn on_cluster(&self) -> Rights {
        self.cluster
    }

    pub fn on_namespace(&self, name: &str) -> Rights {
        self.cluster | rights_on(&self.namespaces, name)
    }

    pub fn on_table(&self, name: &str) -> Rights {
        self.on_namespace(Namespace::split(name).0) | rights_on(&self.tables, name)
    }

    pub fn on_family(&self, table: &str, family: &str) -> Rights {
        self.on_table(table)
            | self.families.get(table).map_or(Rights::NONE, |it| rights_on(it, family))
    }

    pub fn on(&self, scope: &Scope) -> Rights {
        match (scope, scope.table_name()) {
            (Scope::Family { family, .. }, Some(table)) => self.on_family(table, family),
            (_, Some(table)) => self.on_table(table),
            (Scope::Namespace(name), _) => self.on_namespace(name),
            _ => self.cluster,
        }
    }

    /// The rights held on the table or on any of its families.
    pub fn within_table(&self, name: &str) -> Rights {
        let families = self.families.get(name).into_iter().flat_map(BTreeMap::values);
        families.fold(self.on_table(name), |all, rights| all | *rights)
    }

    pub fn has_any_in_namespace(&self, name: &str) -> bool {
        let mut tables = self.tables.keys().chain(self.families.keys());
        self.on_namespace(name) != Rights::NONE || tables.any(|it| Namespace::split(it).0 == name)
    }

    fn grants(&self) -> impl Iterator<Item = (Scope, Rights)> {
        let namespaces = self.namespaces.iter().map(|(name, it)| (Scope::namespace(name), *it));
        let tables = self.tables.iter().map(|(name, it)| (Scope::table(name), *it));
        let families = self.families.iter().flat_map(|(table, families)| {
            families.iter().map(move |(family, it)| (Scope::family(table, family), *it))
        });
        let all = [(Scope::Cluster, self.cluster)].into_iter().chain(namespaces).chain(tables);
        all.chain(families).filter(|(_, rights)| *rights != Rights::NONE)
    }
}

impl Access {
    pub fn of(&self, user: &str) -> &UserRights {
        self.users.get(user).unwrap_or(&NOTHING)
    }

    pub fn user_of_token(&self, fingerprint: &str) -> Option<&str> {
        self.tokens.get(fingerprint).map(|token| &token.user[..])
    }

    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        self.users.iter().flat_map(|(user, held)| {
            held.grants().map(|(scope, rights)| Grant { user: user.clone(), scope, rights })
        })
    }

    /// All tokens, in order of user and then of age.
    pub fn tokens(&self) -> Vec<TokenInfo> {
        let info = |(print, Token { user, created }): (&String, &Token)| TokenInfo {
            user: user.clone(),
            id: print.chars().take(ID_LEN).collect(),
            created: *created,
        };
        let mut tokens: Vec<_> = self.tokens.iter().map(info).collect();
        tokens.sort_by(|one, other| (&one.user, one.created).cmp(&(&other.user, other.created)));
        tokens
    }

    /// Changes a user's rights on a scope, and removes the entries that are left without any.
    fn edit(&mut self, user: &str, scope: &Scope, edit: impl FnOnce(Rights) -> Rights) {
        let held = self.users.entry(user.into()).or_default();
        let rights = match (scope, scope.table_name()) {
            (Scope::Family { family, .. }, Some(table)) => {
                held.families.entry(table.into()).or_default().entry(family.clone()).or_default()
            }
            (_, Some(table)) => held.tables.entry(table.into()).or_default(),
            (Scope::Namespace(name), _) => held.namespaces.entry(name.clone()).or_default(),
            _ => &mut held.cluster,
        };
        *rights = edit(*rights).without(Rights::NONE);
        for map in
            [&mut held.namespaces, &mut held.tables].into_iter().chain(held.families.values_mut())
        {
            map.retain(|_, rights| *rights != Rights::NONE);
        }
        held.families.retain(|_, families| !families.is_empty());
        if *held == NOTHING {
            self.users.remove(user);
        }
    }
}

impl Catalog {
    pub fn change_access(&mut self, change: AccessChange, now: Timestamp) -> Result<()> {
        match change {
            AccessChange::Grant(Grant { user, .. })
            | AccessChange::Revoke(Grant { user, .. })
            | AccessChange::AddToken { user, .. }
                if user == ROOT_USER =>
            {
                let cause = "has every right, and its token is in the server's root_token_file";
                return Err(Error::Invalid(format!("'{ROOT_USER}' {cause}")));
            }
            AccessChange::Grant(Grant { user, scope, rights }) => {
                check_user_name(&user)?;
                self.check_scope(&scope)?;
                Arc::make_mut(&mut self.access).edit(&user, &scope, |held| held | rights);
            }
            AccessChange::Revoke(Grant { user, scope, rights }) => {
                check_user_name(&user)?;
                self.check_scope(&scope)?;
                Arc::make_mut(&mut self.access).edit(&user, &scope, |held| held.without(rights));
            }
            AccessChange::AddToken { user, token } => {
                check_user_name(&user)?;
                token.validate()?;
                let tokens = &mut Arc::make_mut(&mut self.access).tokens;
                if tokens.insert(fingerprint(&token), Token { user, created: now }).is_some() {
                    return Err(Error::Invalid("that token exists already".into()));
                }
            }
            AccessChange::RevokeTokens { user, id } => {
                let is_meant = |print: &String, token: &mut Token| {
                    token.user == user
                        && id.as_deref().is_none_or(|id| print.get(..ID_LEN) == Some(id))
                };
                if Arc::make_mut(&mut self.access).tokens.extract_if(.., is_meant).count() == 0 {
                    let (user, such) =
                        (Escaped::brief(user.as_bytes()), id.map_or("", |_| "such "));
                    return Err(Error::Invalid(format!("user '{user}' has no {such}token")));
                }
            }
        }
        Ok(())
    }

    fn check_scope(&self, scope: &Scope) -> Result<()> {
        match scope {
            Scope::Cluster => Ok(()),
            Scope::Namespace(name) => self.namespace(name).map(drop),
            Scope::Table(name) => self.user_table(name).map(drop),
            Scope::Family { table, family } => {
                self.user_table(table)?.spec.family_index(family).map(drop)
            }
        }
    }

    /// Whether an alteration has dropped the family, and added one of its name.
    fn has_new_family(&self, before: &Self, scope: &Scope) -> Option<bool> {
        let Scope::Family { table, family } = scope else { return None };
        let (old, new) = (&before.tables.get(table)?.spec, &self.tables.get(table)?.spec);
        Some(
            old.id == new.id
                && old.family_by_id(new.families[new.family_index(family).ok()?].id).is_none(),
        )
    }

    /// Refuses a change that removes a coprocessor, unless its author may do that. The service
    /// checks this too, but a whole schema that it has let through lacks any coprocessor attached
    /// since.
    pub fn check_keeps_coprocessors(&self, before: &Self, author: &str) -> Result<()> {
        if author == ROOT_USER || before.access.of(author).on_cluster().intersects(Rights::ADMIN) {
            return Ok(());
        }
        for (name, old) in &before.tables {
            let Some(new) = self.tables.get(name) else { continue };
            if let Some(lost) =
                old.spec.coprocessors.iter().find(|it| !new.spec.coprocessors.contains(it))
            {
                let lost = &lost.name;
                return Err(Error::Denied(format!(
                    "user '{author}' lacks ADMIN on the cluster, which removing coprocessor '{lost}' needs"
                )));
            }
        }
        Ok(())
    }

    /// Runs in every client's change. The author gets all rights on the tables that it creates.
    /// Grants on what it drops are removed, so that they do not pass to whatever takes the name
    /// next.
    pub fn update_grants(&mut self, before: &Self, author: Option<&str>) {
        let has_ended = |grant: &Grant| {
            self.check_scope(&grant.scope).is_err()
                || self.has_new_family(before, &grant.scope) == Some(true)
        };
        let ended: Vec<_> = self.access.grants().filter(has_ended).collect();
        for Grant { user, scope, .. } in ended {
            Arc::make_mut(&mut self.access).edit(&user, &scope, |_| Rights::NONE);
        }
        let Some(author) = author.filter(|author| *author != ROOT_USER) else { return };
        for (name, table) in &self.tables {
            if table.spec.index_state.is_none() && !before.tables.contains_key(name) {
                Arc::make_mut(&mut self.access).edit(author, &Scope::table(name), |_| Rights::ALL);
            }
        }
    }
}

/// The hash of a token, which is all that is kept of it.
pub fn fingerprint(token: &Secret) -> String {
    hex(digest::digest(&digest::SHA256, token.reveal().as_bytes()).as_ref())
}
