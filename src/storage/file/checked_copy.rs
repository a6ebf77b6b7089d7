//! Copies a store file between a database and a backup, and checks its digest on the way.

use std::io;

use crate::model::Result;
use crate::storage::disk::{Disk, DiskExt, Upload, format};
use crate::storage::file::{Digest, FileInfo};

/// An upload that has the right content, and is not yet visible.
#[must_use]
pub struct CheckedCopy<'a> {
    disk: &'a dyn Disk,
    name: &'a str,
    upload: Box<dyn Upload>,
}

impl<'a> CheckedCopy<'a> {
    /// Reports `origin` as damaged unless the parts are the file that `info` describes.
    pub fn write(
        parts: impl Iterator<Item = Result<Vec<u8>>>,
        (info, origin): (&FileInfo, &str),
        (disk, name): (&'a dyn Disk, &'a str),
    ) -> Result<Self> {
        let failure = |error| disk.failure(name, &error);
        let (mut upload, mut digest) = (disk.upload(name).map_err(failure)?, Digest::default());
        for part in parts {
            let part = part?;
            digest.add(&part);
            upload.write(part).map_err(failure)?;
        }
        if Some(digest.finish()) != info.digest {
            return Err(format::damaged(origin, "it fails its checksum; minke verify says more"));
        }
        Ok(Self { disk, name, upload })
    }

    /// Makes the copy visible. If the name is taken, an earlier attempt has made the same copy.
    pub fn finish(mut self) -> Result<()> {
        match self.upload.finish() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            finished => finished.map_err(|error| self.disk.failure(self.name, &error)),
        }
    }
}
