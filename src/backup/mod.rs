//! Backups of a whole database, in a directory or a bucket, and the checks and repairs that an
//! operator runs. Every call blocks.
//!
//! An [`Archive`] holds the backups of one database. The name of each file in it ends with the
//! digest of the file's content, so a name never stands for other content, and a sound copy need
//! not be sent again. A backup is a [`Record`] that lists its files. The record is written only
//! after each of them has been read back and found sound, and until then the backup does not exist.

mod archive;
mod claim;
mod copy;
mod record;
pub mod repair;
mod restore;
mod restore_table;
#[cfg(feature = "cluster")]
pub mod roots;
mod source;
mod take;

pub use archive::Archive;
pub use copy::Progress;
pub use record::Record;
pub use restore_table::TableToRestore;
pub use source::Source;
pub use take::BackupSummary;
