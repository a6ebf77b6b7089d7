//! The names of everything under a storage root.

use crate::model::ids::{RegionId, ServerId};

pub const CATALOG_FOLDER: &str = "catalog";
pub const LOG_FOLDER: &str = "log";
/// Holds a folder for the log of each start of a cluster's node.
pub const LOGS_FOLDER: &str = "logs";
/// Holds a folder for each log, with the watermarks that say how far it has got.
pub const WATERMARKS_FOLDER: &str = "watermarks";
pub const CLUSTER_ID: &str = "cluster.id";
pub const MODULES_FOLDER: &str = "modules";
pub const REGIONS_FOLDER: &str = "regions";
/// Files that have been set aside, under the names that they had.
pub const DAMAGED_FOLDER: &str = "damaged";
/// Sound copies of store files, in parts, while they arrive.
pub const STAGING_FOLDER: &str = "staging";
/// Says which backup is being restored, until the root has a catalog.
pub const RESTORE_MARK: &str = "catalog/restoring";

pub const CATALOG: &str = "catalog";
pub const MANIFEST: &str = "manifest";
pub const STORE_FILE: &str = "store";
pub const MODULE: &str = "module";
pub const PART: &str = "part";
pub const RESERVE: &str = "reserve";
pub const LOG_FILE: &str = "log";
pub const LOG_OBJECT: &str = "wal";
pub const LOG_SEGMENT: &str = "segment";
pub const WATERMARK: &str = "watermark";
/// A log file that holds nothing needed, and waits to be used again.
pub const SPARE_FILE: &str = "spare";

pub fn numbered(folder: &str, number: u64, extension: &str) -> String {
    format!("{folder}/{number:010}.{extension}")
}

/// The number in a name that [`numbered`] made with this extension.
pub fn number_of(name: &str, extension: &str) -> Option<u64> {
    let (_, file) = name.rsplit_once('/')?;
    file.strip_suffix(extension)?.strip_suffix('.')?.parse().ok()
}

pub fn log_folder(log: ServerId) -> String {
    format!("{LOGS_FOLDER}/{log:016x}")
}

/// The log that an object or a segment belongs to. `None` for any other name.
pub fn log_of(name: &str) -> Option<ServerId> {
    number_of(name, LOG_OBJECT).or(number_of(name, LOG_SEGMENT))?;
    let (folder, _) = name.strip_prefix(LOGS_FOLDER)?.strip_prefix('/')?.rsplit_once('/')?;
    ServerId::from_str_radix(folder, 16).ok()
}

pub fn region_folder(region: RegionId) -> String {
    format!("{REGIONS_FOLDER}/{region}")
}

/// The region that a manifest or store file belongs to. `None` for any other name.
pub fn region_of(name: &str) -> Option<RegionId> {
    number_of(name, MANIFEST).or(number_of(name, STORE_FILE))?;
    name.strip_prefix(REGIONS_FOLDER)?.strip_prefix('/')?.rsplit_once('/')?.0.parse().ok()
}

/// The region and the number of a store file. `None` for any other name or spelling.
pub fn parse_store_file_name(name: &str) -> Option<(RegionId, u64)> {
    let place = region_of(name).zip(number_of(name, STORE_FILE));
    place.filter(|(region, number)| numbered(&region_folder(*region), *number, STORE_FILE) == name)
}
