//! The settings of tables and column families, and changes to them.

use serde::{Deserialize, Serialize};

use super::limits::{MAX_COPROCESSORS, MAX_FAMILIES, MAX_NAME, MIN_FLUSH_SIZE, MIN_REGION_SIZE};
use super::{CoprocessorSpec, Error, Escaped, Result, namespace};

/// Defines an enum whose variants are written, shown and parsed by HBase's names for them.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident ($what:literal) {
        $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)*
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(match self { $(Self::$variant => $text,)* })
            }
        }

        impl std::str::FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.to_ascii_uppercase().as_str() {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(Error::Invalid(format!(
                        "{} must be one of {}, not '{text}'", $what, [$($text),*].join(", ")
                    ))),
                }
            }
        }
    };
}

named_enum! {
    /// How safe a write is when it is acknowledged, from weakest to strongest.
    Durability("DURABILITY") {
        /// The write is not logged, and is safe only once its region has flushed.
        SkipWal = "SKIP_WAL",
        /// The write is logged in the background, so it may not be safe yet.
        AsyncWal = "ASYNC_WAL",
        /// The write survives the death of the server's process.
        SyncWal = "SYNC_WAL",
        /// The write survives a power cut.
        #[default]
        FsyncWal = "FSYNC_WAL",
    }
}

named_enum! {
    /// How the blocks of a family's files are compressed.
    Compression("COMPRESSION") {
        /// No compression.
        None = "NONE",
        /// Snappy compression.
        #[default]
        Snappy = "SNAPPY",
    }
}

named_enum! {
    /// The kind of Bloom filter, which lets a get skip the files that cannot hold its answer.
    BloomFilter("BLOOMFILTER") {
        /// No filter.
        None = "NONE",
        /// A filter of row keys.
        #[default]
        Row = "ROW",
        /// A filter of rows and columns, which helps gets that name their columns.
        RowCol = "ROWCOL",
    }
}

/// The settings of a column family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FamilySchema {
    /// The family's name.
    pub name: String,
    /// Versions kept per column. `None` asks for the server's default when it is stored.
    pub versions: Option<u32>,
    /// Versions kept per column even when their TTL has passed.
    pub min_versions: u32,
    /// Seconds after its timestamp at which a cell expires. `None` is never.
    pub ttl_seconds: Option<u32>,
    /// How blocks are compressed.
    pub compression: Compression,
    /// Bytes in a block before compression.
    pub block_size: u32,
    /// The Bloom filter of each file.
    pub bloom_filter: BloomFilter,
    /// Whether blocks stay cached in preference to those of other families.
    pub in_memory: bool,
}

impl FamilySchema {
    /// A family with default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            versions: None,
            min_versions: 0,
            ttl_seconds: None,
            compression: Compression::default(),
            block_size: 16 << 10,
            bloom_filter: BloomFilter::default(),
            in_memory: false,
        }
    }

    /// Sets `VERSIONS`.
    pub fn versions(self, versions: u32) -> Self {
        Self { versions: Some(versions), ..self }
    }

    /// Sets `MIN_VERSIONS`.
    pub fn min_versions(self, min_versions: u32) -> Self {
        Self { min_versions, ..self }
    }

    /// Sets `TTL`.
    pub fn ttl_seconds(self, seconds: u32) -> Self {
        Self { ttl_seconds: Some(seconds), ..self }
    }

    /// Sets `COMPRESSION`.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Sets `BLOCKSIZE`.
    pub fn block_size(self, block_size: u32) -> Self {
        Self { block_size, ..self }
    }

    /// Sets `BLOOMFILTER`.
    pub fn bloom_filter(self, bloom_filter: BloomFilter) -> Self {
        Self { bloom_filter, ..self }
    }

    /// Sets `IN_MEMORY`.
    pub fn in_memory(self, in_memory: bool) -> Self {
        Self { in_memory, ..self }
    }

    /// `VERSIONS` of an existing family.
    pub fn max_versions(&self) -> u32 {
        self.versions.unwrap_or(1)
    }

    fn validate(&self) -> Result<()> {
        let name = &self.name;
        let forbidden = |c: char| c.is_control() || ":/\\".contains(c);
        let problem = if name.is_empty() || name.len() > MAX_NAME {
            format!("its name must have 1 to {MAX_NAME} bytes")
        } else if name.starts_with('.') || name.contains(forbidden) {
            "its name cannot start with '.' or hold ':', '/', '\\' or a control character".into()
        } else if self.versions == Some(0) {
            "VERSIONS must be at least 1".into()
        } else if self.versions.is_some_and(|versions| self.min_versions > versions) {
            format!("MIN_VERSIONS cannot exceed VERSIONS, which is {}", self.max_versions())
        } else if self.ttl_seconds == Some(0) {
            "TTL must be at least 1 second".into()
        } else if !(1 << 10..=16 << 20).contains(&self.block_size) {
            "BLOCKSIZE must be from 1024 to 16777216".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("column family '{}': {problem}", Escaped(name.as_bytes()))))
    }
}

/// The name, families and settings of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableSchema {
    /// The table's name, as `namespace:table` unless its namespace is the default.
    pub name: String,
    /// Its column families. The server gives them in order of name.
    #[serde(deserialize_with = "super::at_most::<MAX_FAMILIES, _, _>")]
    pub families: Vec<FamilySchema>,
    /// The durability of writes that ask for none.
    pub durability: Durability,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Bytes in store files at which a region splits. `None` is the server's setting.
    pub max_file_size: Option<u64>,
    /// Bytes in a region's memstore at which it flushes. `None` is the server's setting.
    pub memstore_flush_size: Option<u64>,
    /// Whether regions split by themselves when they are large or busy.
    pub split_enabled: bool,
    /// Its coprocessors, in the order in which they were attached.
    #[serde(deserialize_with = "super::at_most::<MAX_COPROCESSORS, _, _>")]
    pub coprocessors: Vec<CoprocessorSpec>,
}

impl TableSchema {
    /// A table with no families yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            families: Vec::new(),
            durability: Durability::default(),
            read_only: false,
            max_file_size: None,
            memstore_flush_size: None,
            split_enabled: true,
            coprocessors: Vec::new(),
        }
    }

    /// Adds a family, given by its name alone or as a [`FamilySchema`].
    pub fn family(mut self, family: impl Into<FamilySchema>) -> Self {
        self.families.push(family.into());
        self
    }

    /// Sets `DURABILITY`.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Sets `READONLY`.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets `MAX_FILESIZE`.
    pub fn max_file_size(self, bytes: u64) -> Self {
        Self { max_file_size: Some(bytes), ..self }
    }

    /// Sets `MEMSTORE_FLUSHSIZE`.
    pub fn memstore_flush_size(self, bytes: u64) -> Self {
        Self { memstore_flush_size: Some(bytes), ..self }
    }

    /// Sets `SPLIT_ENABLED`.
    pub fn split_enabled(self, split_enabled: bool) -> Self {
        Self { split_enabled, ..self }
    }

    /// Attaches a coprocessor.
    pub fn coprocessor(mut self, spec: CoprocessorSpec) -> Self {
        self.coprocessors.push(spec);
        self
    }

    pub(crate) fn check_family(&self, name: &str) -> Result<()> {
        let missing = || Error::NoSuchFamily { table: self.name.clone(), family: name.into() };
        self.families.iter().any(|family| family.name == name).then_some(()).ok_or_else(missing)
    }

    /// Checks names and settings as the server does.
    pub fn validate(&self) -> Result<()> {
        namespace::check_table_name(&self.name)?;
        if !(1..=MAX_FAMILIES).contains(&self.families.len()) {
            return Err(Error::Invalid(format!(
                "a table needs 1 to {MAX_FAMILIES} column families"
            )));
        }
        if self.coprocessors.len() > MAX_COPROCESSORS {
            return Err(Error::Invalid(format!(
                "a table has at most {MAX_COPROCESSORS} coprocessors"
            )));
        }
        for (index, spec) in self.coprocessors.iter().enumerate() {
            spec.validate()?;
            if self.coprocessors[..index].iter().any(|earlier| earlier.name == spec.name) {
                return Err(Error::Invalid(format!(
                    "table '{}' already has coprocessor '{}'",
                    self.name, spec.name
                )));
            }
        }
        for (name, bytes, least) in [
            ("MAX_FILESIZE", self.max_file_size, MIN_REGION_SIZE),
            ("MEMSTORE_FLUSHSIZE", self.memstore_flush_size, MIN_FLUSH_SIZE),
        ] {
            if bytes.is_some_and(|bytes| bytes < least) {
                return Err(Error::Invalid(format!("{name} must be at least {least} bytes")));
            }
        }
        for (index, family) in self.families.iter().enumerate() {
            family.validate()?;
            if self.families[..index].iter().any(|earlier| earlier.name == family.name) {
                return Err(Error::Invalid(format!(
                    "column family '{}' is named twice",
                    family.name
                )));
            }
        }
        Ok(())
    }
}

/// One step of [`Admin::alter_table`](crate::Admin::alter_table).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TableChange {
    /// Adds a family, which starts empty.
    AddFamily(FamilySchema),
    /// Replaces all the settings of a family.
    ModifyFamily(FamilySchema),
    /// Removes a family and its data.
    DropFamily(String),
    /// Sets `DURABILITY`.
    Durability(Durability),
    /// Sets `READONLY`.
    ReadOnly(bool),
    /// Sets `MAX_FILESIZE`, or leaves it to the server.
    MaxFileSize(Option<u64>),
    /// Sets `MEMSTORE_FLUSHSIZE`, or leaves it to the server.
    MemstoreFlushSize(Option<u64>),
    /// Sets `SPLIT_ENABLED`.
    SplitEnabled(bool),
    /// Attaches a coprocessor, unless it cannot be loaded.
    AddCoprocessor(CoprocessorSpec),
    /// Detaches the coprocessor of this name.
    DropCoprocessor(String),
}

impl From<&str> for FamilySchema {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}
