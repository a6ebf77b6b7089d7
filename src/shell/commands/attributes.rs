//! The attributes of HBase's tables and families that Minke lacks.
//!
//! One that only tunes HBase is ignored with a note. One that would change what is read, or what
//! is safe, is refused unless it has the value at which it does nothing.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::coprocessors;
use super::schema::{FAMILY_OPTIONS, TABLE_OPTIONS};
use crate::Escaped;
use crate::hbase::schemas;
use crate::shell::output::Output;
use crate::shell::value::Value;

pub type Pairs = Vec<(Vec<u8>, Value)>;

pub const IGNORED_OF_FAMILY: &[&str] = &[
    "BLOCKCACHE",
    "CACHE_BLOOMS_ON_WRITE",
    "CACHE_DATA_IN_L1",
    "CACHE_DATA_ON_WRITE",
    "CACHE_INDEX_ON_WRITE",
    "COMPRESSION_COMPACT",
    "COMPRESSION_COMPACT_MAJOR",
    "COMPRESSION_COMPACT_MINOR",
    "COMPRESS_TAGS",
    "DATA_BLOCK_ENCODING",
    "DFS_REPLICATION",
    "ENCODE_ON_DISK",
    "EVICT_BLOCKS_ON_CLOSE",
    "INDEX_BLOCK_ENCODING",
    "IN_MEMORY_COMPACTION",
    "IS_MOB",
    "MOB_COMPACT_PARTITION_POLICY",
    "MOB_THRESHOLD",
    // This is always on in Minke. Off is not refused, since it is HBase's default and so is in
    // every pasted schema.
    "NEW_VERSION_BEHAVIOR",
    "PREFETCH_BLOCKS_ON_OPEN",
    "REPLICATION_SCOPE",
    "STORAGE_POLICY",
];

pub const IGNORED_OF_TABLE: &[&str] = &[
    "COMPACTION_ENABLED",
    "ERASURE_CODING_POLICY",
    "FLUSH_POLICY",
    "MERGE_ENABLED",
    "NORMALIZATION_ENABLED",
    "NORMALIZER_TARGET_REGION_COUNT",
    "NORMALIZER_TARGET_REGION_SIZE",
    "NORMALIZER_TARGET_REGION_SIZE_MB",
    "OWNER",
    "PRIORITY",
    "REGION_MEMSTORE_REPLICATION",
    "REGION_REPLICATION",
    "REOPEN_REGIONS",
    "SPLIT_POLICY",
];

/// The attributes of a table or a family that are hashes with arbitrary keys.
const FREE_FORM: &[&str] = &["CONFIGURATION", "METADATA"];

/// What a command did not take as written. It is shown once the command has succeeded.
#[derive(Default)]
pub struct Notes {
    ignored: BTreeSet<String>,
    others: BTreeSet<String>,
}

impl Notes {
    /// Notes the attributes that are ignored, and returns the rest, which are Minke's own settings.
    pub fn remove_ignored(
        &mut self,
        pairs: &[(Vec<u8>, Value)],
        ignored: &[&str],
    ) -> Result<Pairs> {
        let mut left = Vec::new();
        for (key, value) in pairs {
            let name = Escaped(key).to_string();
            if is_harmless_default(&name, value)? {
                continue;
            }
            if FREE_FORM.contains(&&name[..]) {
                check_free_form(&name, value)?;
                self.ignore(name);
            } else if ignored.contains(&&name[..]) {
                self.ignore(name);
            } else {
                left.push((key.clone(), self.stand_in(&name, value)));
            }
        }
        Ok(left)
    }

    pub fn ignore(&mut self, name: String) {
        self.ignored.insert(name);
    }

    pub fn add(&mut self, note: String) {
        self.others.insert(note);
    }

    fn stand_in(&mut self, name: &str, value: &Value) -> Value {
        let given = value.setting(name).unwrap_or_default().to_ascii_uppercase();
        let Some(used) = schemas::stand_in(name, &given) else { return value.clone() };
        self.add(format!("{name} {given} is taken as {used}"));
        Value::Word(used.into())
    }

    pub fn show(self, out: &mut Output) -> Result<()> {
        if !self.ignored.is_empty() {
            let names = Vec::from_iter(self.ignored).join(", ");
            out.line(format_args!("Note: ignored, having no meaning in Minke: {names}"))?;
        }
        self.others.iter().try_for_each(|note| out.line(format_args!("Note: {note}")))
    }
}

/// Fails for an attribute that is refused.
fn is_harmless_default(name: &str, value: &Value) -> Result<bool> {
    let Some(reason) = schemas::objection(&name.trim().to_ascii_uppercase()) else {
        return Ok(false);
    };
    if matches!(value.boolean(name), Ok(false)) {
        return Ok(true);
    }
    bail!("{name} is not supported: {reason}")
}

/// HBase reads its settings from these hashes too, so one that is there cannot be ignored.
fn check_free_form(name: &str, value: &Value) -> Result<()> {
    let Value::Hash(pairs) = value else { return Err(value.is_not("a hash", name)) };
    for (key, value) in pairs {
        let key = Escaped(key).to_string();
        is_harmless_default(&key, value)?;
        let is_own = key != "NAME" && [FAMILY_OPTIONS, TABLE_OPTIONS].concat().contains(&&key[..]);
        if is_own || coprocessors::is_key(key.as_bytes()) {
            bail!("{key} has no effect within {name}; give it beside {name}");
        }
    }
    Ok(())
}
