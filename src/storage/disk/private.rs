//! Keeps other users of the machine out of the folders that hold data.
//!
//! A root that has only Minke's entries is closed as a whole, which also covers whatever an earlier
//! release left readable in it. A root that has other things too, such as `/tmp`, is not Minke's to
//! close, so there each of Minke's entries is closed instead.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::layout;

pub const FOLDER_MODE: u32 = 0o700;
pub const FILE_MODE: u32 = 0o600;
/// The rights of the group and of everyone.
pub const OTHERS: u32 = 0o077;
/// Marks a folder in which many users make files.
const STICKY: u32 = 0o1000;

/// The entries that any root may have.
const COMMON_ENTRIES: [&str; 10] = [
    "LOCK",
    "lost+found",
    layout::CLUSTER_ID,
    layout::CATALOG_FOLDER,
    layout::LOGS_FOLDER,
    layout::WATERMARKS_FOLDER,
    layout::MODULES_FOLDER,
    layout::REGIONS_FOLDER,
    layout::DAMAGED_FOLDER,
    layout::STAGING_FOLDER,
];

/// The entries of a root that must be closed to other users. The empty name is the root itself.
/// `own` are the names that Minke uses there besides the common ones.
pub fn names_to_close(mode: u32, mut entries: Vec<String>, own: &[&str]) -> Vec<String> {
    let count = entries.len();
    entries.retain(|name| COMMON_ENTRIES.contains(&&name[..]) || own.contains(&&name[..]));
    if entries.len() == count && mode & STICKY == 0 { vec![String::new()] } else { entries }
}

/// A local folder whose content only its owner can reach.
#[derive(Clone)]
pub struct PrivateRoot {
    path: PathBuf,
    /// Whether others can enter the root itself.
    is_open: bool,
}

impl PrivateRoot {
    /// Creates the folder if it is missing. `own` is as for [`names_to_close`].
    pub fn open(path: &Path, own: &[&str]) -> io::Result<Self> {
        create_folder(path)?;
        let mode_of = |path: &Path| fs::metadata(path).map(|it| it.permissions().mode());
        let names = fs::read_dir(path)?.map(|it| Ok(it?.file_name().to_string_lossy().into()));
        for name in names_to_close(mode_of(path)?, names.collect::<io::Result<_>>()?, own) {
            let entry = path.join(name);
            let Some(mode) = mode_of(&entry).ok().filter(|mode| mode & OTHERS != 0) else {
                continue;
            };
            // It may be another user's, or on a file system that is read-only or has no modes.
            if let Err(error) = fs::set_permissions(&entry, Permissions::from_mode(mode & !OTHERS))
            {
                tracing::warn!("cannot close {} to other users: {error}", entry.display());
            }
        }
        Ok(Self { path: path.into(), is_open: mode_of(path)? & OTHERS != 0 })
    }

    /// Must precede a write through `object_store`, which would make folders by the umask.
    pub fn prepare_for(&self, name: &str) -> io::Result<()> {
        match name.split_once('/').filter(|_| self.is_open) {
            Some((folder, _)) => create_folder(&self.path.join(folder)),
            None => Ok(()),
        }
    }
}

/// Creates a folder and its parents so that they survive a power cut.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        path.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.is_dir()).collect();
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
    missing.into_iter().try_for_each(sync_parent)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Opens a file for reading and writing, and creates it if it is missing.
pub fn open_or_create(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(FILE_MODE)
        .open(path)
}
