//! Access control: rights, the scopes that they cover, grants and login tokens.

use std::fmt;
use std::ops::BitOr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::namespace::canonical;
use super::{Error, Escaped, Namespace, Result};

/// The user who has every right, and needs no grant.
pub const ROOT_USER: &str = "root";

/// A set of rights. As in HBase, none implies another.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights(u8);

impl Rights {
    /// No right.
    pub const NONE: Self = Self(0);
    /// Reading cells.
    pub const READ: Self = Self(1);
    /// Putting and deleting cells.
    pub const WRITE: Self = Self(2);
    /// Calling endpoints.
    pub const EXECUTE: Self = Self(4);
    /// Creating, changing and dropping tables.
    pub const CREATE: Self = Self(8);
    /// Granting rights, and managing tables and regions.
    pub const ADMIN: Self = Self(16);
    /// Every right.
    pub const ALL: Self = Self(31);

    const NAMED: [(Self, char, &str); 5] = [
        (Self::READ, 'R', "READ"),
        (Self::WRITE, 'W', "WRITE"),
        (Self::EXECUTE, 'X', "EXEC"),
        (Self::CREATE, 'C', "CREATE"),
        (Self::ADMIN, 'A', "ADMIN"),
    ];

    /// Whether the two sets have a right in common.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 & Self::ALL.0 != 0
    }

    /// These rights without those in `other`.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0 & Self::ALL.0)
    }

    /// HBase's name for each right in the set.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMED.into_iter().filter(move |it| self.intersects(it.0)).map(|it| it.2)
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Parses HBase's letters for rights, `RWXCA`, in either case.
impl FromStr for Rights {
    type Err = Error;

    fn from_str(letters: &str) -> Result<Self> {
        let right = |letter: char| Self::NAMED.iter().find(|it| it.1.eq_ignore_ascii_case(&letter));
        let rights = letters.chars().try_fold(Self::NONE, |all, it| Some(all | right(it)?.0));
        rights.filter(|rights| *rights != Self::NONE).ok_or_else(|| {
            let letters = Escaped::brief(letters.as_bytes());
            Error::Invalid(format!("'{letters}' is not a set of rights: use letters of RWXCA"))
        })
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMED.iter().filter(|it| self.intersects(it.0)).try_for_each(|it| it.1.fmt(out))
    }
}

impl fmt::Debug for Rights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Rights({self})")
    }
}

/// What a grant covers. Rights on a scope also hold for everything inside it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    /// The whole database.
    Cluster,
    /// A namespace.
    Namespace(String),
    /// A table.
    Table(String),
    /// A family of a table.
    Family { table: String, family: String },
}

impl Scope {
    /// [`Scope::Namespace`].
    pub fn namespace(name: &str) -> Self {
        Self::Namespace(name.into())
    }

    /// [`Scope::Table`].
    pub fn table(name: &str) -> Self {
        Self::Table(canonical(name).into())
    }

    /// [`Scope::Family`].
    pub fn family(table: &str, family: &str) -> Self {
        Self::Family { table: canonical(table).into(), family: family.into() }
    }

    /// The table of a table's or a family's scope.
    pub fn table_name(&self) -> Option<&str> {
        match self {
            Self::Table(table) | Self::Family { table, .. } => Some(canonical(table)),
            _ => None,
        }
    }

    /// The namespace that the scope lies in. The cluster's scope has none.
    pub fn namespace_name(&self) -> Option<&str> {
        match self {
            Self::Namespace(name) => Some(name),
            _ => self.table_name().map(|table| Namespace::split(table).0),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn brief(name: &str) -> impl fmt::Display {
            Escaped::brief(name.as_bytes())
        }
        match self {
            Self::Cluster => out.write_str("the cluster"),
            Self::Namespace(name) => write!(out, "namespace '{}'", brief(name)),
            Self::Table(name) => write!(out, "table '{}'", brief(name)),
            Self::Family { table, family } => {
                write!(out, "family '{}' of table '{}'", brief(family), brief(table))
            }
        }
    }
}

/// Rights that a user has been given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grant {
    /// The user who has the rights.
    pub user: String,
    /// What the rights cover.
    pub scope: Scope,
    /// The rights that were granted.
    pub rights: Rights,
}

/// A token or key. It shows as `Secret(..)`, so that it cannot reach a log by mistake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// The fewest characters that a server accepts in a secret.
    pub const LEAST_LEN: usize = 32;

    /// Trims white space and a byte order mark, which text from a file may have.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{FEFF}').trim().into())
    }

    /// Reads a file that holds a secret and nothing else.
    pub fn from_file(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let invalid =
            |cause: &dyn fmt::Display| Error::Invalid(format!("{}: {cause}", path.display()));
        let secret = Self::new(&std::fs::read_to_string(path).map_err(|error| invalid(&error))?);
        secret.validate().map_err(|error| invalid(&error)).map(|()| secret)
    }

    /// The secret's text.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let is_word = self.0.bytes().all(|byte| byte.is_ascii_graphic());
        if is_word && (Self::LEAST_LEN..=1024).contains(&self.0.len()) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "a token or secret is one word of {} to 1024 ASCII characters",
            Self::LEAST_LEN
        )))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}

/// What the database knows of a token. It does not keep the token itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenInfo {
    /// The user whom the token logs in.
    pub user: String,
    /// The start of the token's SHA-256, in hexadecimal.
    pub id: String,
    /// When the token was made.
    pub created: super::Timestamp,
}

#[cfg(feature = "server")]
pub(crate) fn check_user_name(name: &str) -> Result<()> {
    let is_legal = name.chars().all(|c| c.is_alphanumeric() || "_-.@/' ".contains(c));
    let problem = if name.starts_with('@') {
        "there are no groups"
    } else if !is_legal
        || name.trim() != name
        || !(1..=super::limits::MAX_NAME).contains(&name.len())
    {
        "use letters, digits, inner spaces and _-.@/'"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!(
        "'{}' is not a user name: {problem}",
        Escaped::brief(name.as_bytes())
    )))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessChange {
    Grant(Grant),
    Revoke(Grant),
    /// The client makes the token, so that a retry gives the same one.
    AddToken {
        user: String,
        token: Secret,
    },
    /// Revokes the token with this id, or without an id all of the user's tokens.
    RevokeTokens {
        user: String,
        id: Option<String>,
    },
}

/// This text goes to the log, so it leaves the token out.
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
