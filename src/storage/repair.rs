//! What a repair can be asked for, and the file work of replacing a damaged store file with a sound
//! copy or of setting it aside.

use std::io;
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::sync::Arc;

use super::disk::parallel::overlapped;
use super::disk::{Disk, DiskExt, ReadAt, layout};
use super::file::{self, FileInfo, Flaw, ZeroFilling};
use super::manifest::Listing;
use crate::model::ids::{RegionId, STANDALONE, ServerId};
use crate::model::limits::FILE_PART;
use crate::model::spec::{Family, RegionSpec};
use crate::model::{Error, Escaped, KeyRange, Result};

/// What the name of a damaged file, or of its folder, stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Damaged {
    StoreFile,
    Manifest(RegionId),
    Log(ServerId),
    Catalog,
}

impl Damaged {
    /// Classifies a name, which is a path below the root.
    pub fn named(name: &str) -> Result<Self> {
        let has = |extension| layout::number_of(name, extension).is_some();
        let folder = match name.rsplit_once('/') {
            Some((folder, _)) if name.contains('.') => folder,
            _ => name,
        };
        let is = |extension| folder == name || has(extension);
        let (top, id) = folder.split_once('/').unwrap_or((folder, ""));
        let found = match top {
            _ if layout::parse_store_file_name(name).is_some() => Some(Self::StoreFile),
            layout::REGIONS_FOLDER if is(layout::MANIFEST) => id.parse().ok().map(Self::Manifest),
            layout::LOGS_FOLDER if is(layout::LOG_OBJECT) || has(layout::LOG_SEGMENT) => {
                ServerId::from_str_radix(id, 16).ok().map(Self::Log)
            }
            layout::LOG_FOLDER if is(layout::LOG_FILE) && id.is_empty() => {
                Some(Self::Log(STANDALONE))
            }
            layout::CATALOG_FOLDER if is(layout::CATALOG) && id.is_empty() => Some(Self::Catalog),
            _ => None,
        };
        found.ok_or_else(|| {
            let name = Escaped::brief(name.as_bytes());
            Error::Invalid(format!(
                "'{name}' is not a store file, a manifest, a part of a log or the catalog; give the \
                 name that an error or minke verify shows"
            ))
        })
    }
}

/// A region's reference to a file.
pub struct Use {
    pub region: RegionSpec,
    pub family: Family,
    pub info: FileInfo,
}

/// Finds the references of these regions to a store file. A region whose manifest is damaged cannot
/// be helped this way, and is left out.
pub fn uses(disk: &dyn Disk, regions: Vec<RegionSpec>, name: &str) -> Result<Vec<Use>> {
    let (folder, _) = region_and_number_of(name)?;
    let find = |region: RegionSpec| {
        let listing = match Listing::read(disk, region.id) {
            Err(Error::Damaged { .. }) => return Ok(None),
            listing => listing?.of_table(&region.table),
        };
        let found = listing.files().find(|(_, file)| file.name == name);
        Ok(found.and_then(|(family, info)| {
            let family = region.table.family_by_id(family)?.clone();
            Some(Use { region, family, info: info.clone() })
        }))
    };
    let found = overlapped(disk, regions.into_iter().filter(|it| it.id >= folder), find);
    let uses: Vec<_> = found.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    if uses.is_empty() {
        return Err(Error::Invalid(format!("no table has the file {name}")));
    }
    Ok(uses)
}

/// The region and the number in the name of a store file.
pub fn region_and_number_of(name: &str) -> Result<(RegionId, u64)> {
    layout::parse_store_file_name(name).ok_or_else(|| {
        let name = Escaped::brief(name.as_bytes());
        Error::Invalid(format!("'{name}' is not a store file, such as regions/5/0000000003.store"))
    })
}

fn staged_part(name: &str, part: u64) -> String {
    layout::numbered(&format!("{}/{name}", layout::STAGING_FOLDER), part, layout::PART)
}

fn discard_staged(disk: &dyn Disk, name: &str) -> Result<()> {
    disk.discard_all(&disk.names(&format!("{}/{name}", layout::STAGING_FOLDER))?);
    Ok(())
}

/// Stores one part of a sound copy of a file. Part 0 discards all that an earlier attempt has left.
pub fn stage(disk: &dyn Disk, name: &str, part: u64, bytes: Vec<u8>) -> Result<()> {
    region_and_number_of(name)?;
    crate::model::limits::check_size("a part of a file", bytes.len(), FILE_PART)?;
    if part == 0 {
        discard_staged(disk, name)?;
    }
    disk.create_if_absent(&staged_part(name, part), bytes).map(drop)
}

/// The staged parts, as one file.
struct Staged {
    disk: Arc<dyn Disk>,
    name: String,
    size: u64,
}

impl ReadAt for Staged {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let (part, at) = (offset / FILE_PART as u64, offset % FILE_PART as u64);
            let len = buffer.len().min(FILE_PART - at as usize);
            self.disk.open(&staged_part(&self.name, part))?.read_at(&mut buffer[..len], at)?;
            (buffer, offset) = (&mut buffer[len..], offset + len as u64);
        }
        Ok(())
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}

/// Replaces a damaged file with its staged copy. It leaves a sound file alone, and deletes a
/// damaged one only once the copy has passed its check.
pub fn replace(disk: &Arc<dyn Disk>, info: &FileInfo) -> Result<()> {
    let name = &info.name;
    match file::check(&**disk, name, info) {
        Ok(Ok(_)) => return discard_staged(&**disk, name),
        Err(error) if error.is_transient() => return Err(error),
        _ => {}
    }
    let staged = Staged { disk: disk.clone(), name: name.clone(), size: info.bytes };
    let flaw = match file::check_content(&staged, info) {
        Err(error) if error.kind() == NotFound => Some(Flaw::total("it is partial")),
        checked => checked.map_err(|error| disk.failure(layout::STAGING_FOLDER, &error))?.err(),
    };
    if let Some(Flaw { detail, .. }) = flaw {
        discard_staged(&**disk, name)?;
        return Err(Error::Invalid(format!("the copy cannot take the place of {name}: {detail}")));
    }
    let copied =
        disk.delete_all(std::slice::from_ref(name)).and_then(|()| copy(&staged, &**disk, name));
    copied.map_err(|error| disk.failure(name, &error))?;
    discard_staged(&**disk, name)
}

pub fn copy(from: &dyn ReadAt, disk: &dyn Disk, name: &str) -> io::Result<()> {
    let mut upload = disk.upload(name)?;
    file::parts(from).try_for_each(|part| upload.write(part?))?;
    upload.finish()
}

/// Copies what can be read of a file to the folder of damaged files, unless it is missing.
pub fn keep_copy(disk: &dyn Disk, name: &str) -> Result<()> {
    let kept = format!("{}/{name}", layout::DAMAGED_FOLDER);
    match disk.open(name).and_then(|file| copy(&ZeroFilling(&*file), disk, &kept)) {
        Err(error) if [NotFound, AlreadyExists].contains(&error.kind()) => Ok(()),
        copied => copied.map_err(|error| disk.failure(&kept, &error)),
    }
}

/// Keeps a copy of a damaged file, and writes its sound rows to a new one under this name.
pub fn set_aside(disk: &dyn Disk, found: &Use, new_name: String) -> Result<Option<FileInfo>> {
    let Use { info, family, .. } = found;
    let Err(Flaw { lost, .. }) = file::check(disk, &info.name, info)? else {
        return Err(Error::Invalid(format!("{} is not damaged", info.name)));
    };
    discard_staged(disk, &info.name)?;
    let file = match disk.open(&info.name) {
        Err(error) if error.kind() == NotFound => return Ok(None),
        file => file.map_err(|error| disk.failure(&info.name, &error))?,
    };
    let file = &ZeroFilling(&*file);
    keep_copy(disk, &info.name)?;
    if lost == [KeyRange::default()] {
        return Ok(None);
    }
    let saved =
        disk.upload(&new_name).and_then(|to| file::salvage(file, &lost, to, &family.schema));
    let FileInfo { dirty_since, lifetimes, former_retention, is_beneath_ttl, .. } = info.clone();
    let saved = saved.map_err(|error| disk.failure(&info.name, &error))?;
    Ok(saved.map(|saved| FileInfo {
        name: new_name,
        dirty_since,
        lifetimes,
        former_retention,
        is_beneath_ttl,
        ..saved
    }))
}
