//! Which coprocessors a table has, and the changes of schema that a master observer is shown.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::limits::{self, MAX_MODULE, MAX_NAME, MAX_PROPERTIES, MAX_PROPERTY_BYTES};
use super::{Error, Escaped, Namespace, Result, TableChange, TableSchema, at_most};

/// The code of a WebAssembly coprocessor.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Module {
    /// A module in binary or text form, which the server stores when it is attached.
    Code(Bytes),
    /// A module that is stored in the storage root under this id. It stays there for as long as any
    /// table or snapshot uses it.
    Stored(u64),
}

impl std::fmt::Debug for Module {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(out, "Code({} bytes)", code.len()),
            Self::Stored(id) => write!(out, "Stored({id})"),
        }
    }
}

/// A coprocessor as it is attached to a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CoprocessorSpec {
    /// The name by which errors, endpoint calls and filters refer to the coprocessor. If there is
    /// no module, the servers must have registered this name.
    pub name: String,
    /// The coprocessor's code, if it is WebAssembly.
    pub module: Option<Module>,
    /// Lower numbers run first.
    pub priority: i32,
    /// The arguments that the coprocessor is given when it is loaded.
    #[serde(deserialize_with = "at_most::<MAX_PROPERTIES, _, _>")]
    pub arguments: Vec<(String, String)>,
}

impl CoprocessorSpec {
    /// The priority of a coprocessor that is given none, as in HBase.
    pub const DEFAULT_PRIORITY: i32 = i32::MAX / 2;

    /// A built-in coprocessor, or one that the servers' own binary has registered.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            module: None,
            priority: Self::DEFAULT_PRIORITY,
            arguments: Vec::new(),
        }
    }

    /// A WebAssembly module, in binary or text form.
    pub fn module(name: impl Into<String>, code: impl Into<Bytes>) -> Self {
        Self { module: Some(Module::Code(code.into())), ..Self::named(name) }
    }

    /// Sets the priority.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Adds an argument.
    pub fn argument(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.arguments.push((key.into(), value.into()));
        self
    }

    /// Checks the name and sizes as the server does.
    pub fn validate(&self) -> Result<()> {
        let (name, shown) = (&self.name, Escaped::brief(self.name.as_bytes()));
        let is_legal = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        if !is_legal || !(1..=MAX_NAME).contains(&name.len()) {
            return Err(Error::Invalid(format!(
                "'{shown}' is not a coprocessor name: use 1 to {MAX_NAME} letters, digits, '_', '-' and '.'"
            )));
        } else if self.arguments.len() > MAX_PROPERTIES {
            return Err(Error::Invalid(format!(
                "a coprocessor has at most {MAX_PROPERTIES} arguments"
            )));
        }
        for (index, (key, _)) in self.arguments.iter().enumerate() {
            if self.arguments[..index].iter().any(|(earlier, _)| earlier == key) {
                let key = Escaped::brief(key.as_bytes());
                return Err(Error::Invalid(format!(
                    "coprocessor '{shown}' is given '{key}' twice"
                )));
            }
        }
        if let Some(Module::Code(code)) = &self.module {
            limits::check_size("the module", code.len(), MAX_MODULE)?;
        }
        let bytes = self.arguments.iter().map(|(key, value)| key.len() + value.len()).sum();
        limits::check_size("the list of arguments", bytes, MAX_PROPERTY_BYTES)
    }
}

/// A change of a table, a family, an index, a namespace or a snapshot. Names are as the catalog has them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum SchemaChange {
    /// A table is created.
    CreateTable { schema: TableSchema, split_keys: Vec<Bytes> },
    /// Families or settings of a table change. A request that gives a whole new schema is shown as
    /// its differences from the old one.
    AlterTable { table: String, changes: Vec<TableChange> },
    /// A table is emptied.
    TruncateTable { table: String, preserve_splits: bool },
    /// A table is put in service.
    EnableTable { table: String },
    /// A table is taken out of service.
    DisableTable { table: String },
    /// A table is removed.
    DropTable { table: String },
    /// A column gets an index.
    CreateIndex { table: String, family: String, qualifier: Bytes },
    /// A column loses its index.
    DropIndex { table: String, family: String, qualifier: Bytes },
    /// A namespace is created.
    CreateNamespace { namespace: Namespace },
    /// Properties of a namespace are set, or removed if they have no value.
    AlterNamespace { namespace: String, changes: Vec<(String, Option<String>)> },
    /// A namespace is removed.
    DropNamespace { namespace: String },
    /// A snapshot is taken.
    Snapshot { table: String, snapshot: String },
    /// A table is created from a snapshot.
    CloneSnapshot { snapshot: String, table: String },
    /// A table is restored to the state that a snapshot of it holds.
    RestoreSnapshot { snapshot: String },
    /// A snapshot is removed.
    DeleteSnapshot { snapshot: String },
    /// A table is made from a backup, and may replace a table of the same name. `upload` identifies
    /// the files that have been sent for it.
    RestoreTable { upload: u64, table: String, replace: bool },
}
