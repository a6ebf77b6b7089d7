//! A series of numbered objects, of which the greatest is the current state: the catalog, or the
//! manifest of a region. The body is JSON, so that a later build can add fields and an operator
//! can read it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{Disk, DiskExt};
use super::format::{self, Format, STAMP_LEN};
use super::layout;
use crate::model::{Result, varint};

#[derive(Clone)]
pub struct Series {
    folder: String,
    extension: &'static str,
    format: &'static Format,
    /// Numbers that may exist, in order.
    numbers: Vec<u64>,
}

impl Series {
    /// The series among `names`, which list its folder.
    pub fn among(
        names: &[String],
        folder: String,
        extension: &'static str,
        format: &'static Format,
    ) -> Self {
        let mut numbers: Vec<_> =
            names.iter().filter_map(|name| layout::number_of(name, extension)).collect();
        numbers.sort_unstable();
        Self { folder, extension, format, numbers }
    }

    fn name(&self, number: u64) -> String {
        layout::numbered(&self.folder, number, self.extension)
    }

    /// The current state and the bytes attached to it. A damaged one is an error: an older one
    /// would silently lack what was committed since.
    pub fn read<T: DeserializeOwned>(&self, disk: &dyn Disk) -> Result<Option<(T, Vec<u8>)>> {
        let Some(&number) = self.numbers.last() else { return Ok(None) };
        let name = self.name(number);
        let (bytes, file) = (disk.read_all(&name)?, disk.describe(&name));
        let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
        self.format.check(stamp, &file)?;
        let mut rest = format::verified(rest, 0)
            .ok_or_else(|| format::damaged(&file, "its checksum does not match"))?;
        let json = varint::take_bytes(&mut rest).unwrap_or_default();
        let state =
            serde_json::from_slice(json).map_err(|e| format::damaged(&file, e.to_string()))?;
        Ok(Some((state, rest.to_vec())))
    }

    /// Makes this the current state. After an error it may or may not be; either way the next
    /// commit supersedes it.
    pub fn commit(
        &mut self,
        disk: &dyn Disk,
        state: &impl Serialize,
        attached: &[u8],
    ) -> Result<()> {
        let mut bytes = self.format.stamp();
        varint::put_bytes(&mut bytes, &serde_json::to_vec(state).expect("plain data is JSON"));
        bytes.extend_from_slice(attached);
        format::append_checksum(&mut bytes, STAMP_LEN, 0);

        let number = self.numbers.last().map_or(1, |last| last + 1);
        self.numbers.push(number);
        let name = self.name(number);
        if let Err(error) = disk.create(&name, bytes) {
            // So that a commit which is repeated for hours does not make the list grow.
            if disk.open(&name).is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound) {
                self.numbers.pop();
            }
            return Err(disk.failure(&name, &error));
        }
        for older in std::mem::replace(&mut self.numbers, vec![number]) {
            if older != number {
                disk.discard(&self.name(older));
            }
        }
        Ok(())
    }
}
