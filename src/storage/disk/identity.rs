//! Which cluster a root belongs to.

use super::{Disk, DiskExt, layout};
use crate::model::{Error, Result};
use crate::runtime::random;
use crate::storage::log::watermark;

/// The id of the root's cluster. `None` if it belongs to no cluster.
pub fn read(disk: &dyn Disk) -> Result<Option<String>> {
    let bytes = disk.read_if_present(layout::CLUSTER_ID)?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).trim().into()))
}

/// Gives the id of the root's cluster, and a new one to a root that has none. Checks that the log's
/// root is that cluster's too, and that both honour put-if-absent, on which fencing depends.
pub fn adopt(root: &dyn Disk, log_root: &dyn Disk) -> Result<String> {
    if read(root)?.is_none() {
        let is_log = |name: &String| layout::number_of(name, layout::LOG_FILE).is_some();
        if root.names(layout::LOG_FOLDER)?.iter().any(is_log) || watermark::has_unflushed(root)? {
            return Err(Error::Invalid(format!(
                "{} holds the log of a standalone server that did not stop cleanly; start and stop \
                 that server, then copy its directory again",
                root.describe("")
            )));
        }
    }
    let id = mark(root, format!("{:016x}", random::rng().u64(..)))?;
    match mark(log_root, id.clone())? {
        other if other != id => Err(wrong_root(log_root, Some(&other), &id)),
        _ => Ok(id),
    }
}

/// Gives the id that the root has, which is the one proposed if it had none. It then tries to
/// create the id again, which must fail.
fn mark(disk: &dyn Disk, proposal: String) -> Result<String> {
    let create = |text: String| disk.create_if_absent(layout::CLUSTER_ID, text.into());
    if read(disk)?.is_none() {
        create(format!("{proposal}\n"))?;
    }
    let id = read(disk)?.unwrap_or(proposal);
    // The bytes differ from the stored ones, since a creation that had to be repeated counts as
    // done if it finds its own.
    if create(format!("{id} \n"))? {
        return Err(Error::Invalid(format!(
            "{} has no put-if-absent: it overwrote an object that it was told not to, so writes \
             could be lost",
            disk.describe("")
        )));
    }
    Ok(id)
}

pub fn check_standalone(disk: &dyn Disk) -> Result<()> {
    let Some(id) = read(disk)? else { return Ok(()) };
    let (root, id) = (disk.describe(""), id.escape_debug());
    Err(Error::Invalid(format!(
        "{root} is the root of cluster {id}, and needs a [cluster] section"
    )))
}

pub fn wrong_root(disk: &dyn Disk, found: Option<&str>, expected: &str) -> Error {
    let holder = found.map_or("no cluster".into(), |id| format!("cluster {}", id.escape_debug()));
    Error::Invalid(format!(
        "{} belongs to {holder}, not to cluster {expected}; give each cluster roots and a \
         ZooKeeper path of its own",
        disk.describe("")
    ))
}
