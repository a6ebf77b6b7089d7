//! A series of numbered objects, of which the greatest is the current state: the catalog, or the
//! manifest of a region. The body is JSON, so that a later build can add fields and an operator
//! can read it.
//!
//! Each object is made with put-if-absent and names its writer. So whoever adds the next object
//! fences every other writer, who will find that number taken or a greater one in use.
//! `log/seal.rs` gives the whole picture of fencing.
//!
//! Old objects are deleted, which frees their numbers. Say that a writer pauses at 5, and that its
//! successor makes 6 and 7 and deletes 5 and 6. The first writer then wakes, and creates 6 without
//! error. So a commit counts only if a listing afterwards shows the number before it and none after
//! it, and the writer's lease still holds.
//!
//! An object holds its state twice, since nothing else says which files make up the data. Damage to
//! either copy is an error, and `minke repair` writes the object again from the other.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{self, Format, STAMP_LEN};
use super::{Disk, DiskExt, layout};
use crate::model::{Error, Result, varint};
use crate::runtime::lease::Lease;
use crate::storage::file::read_zero_filled;

/// The first version in which an object holds two copies.
const WITH_COPY: u32 = 3;
/// An attachment of more bytes than this is left out of the second copy.
const COPIED_ATTACHMENT: usize = 16;
const READ_ATTEMPTS: usize = 5;

/// Reads the current state of a series that its writer may be replacing. The object that a listing
/// named may be gone by the time that it is read, so here `Superseded` only means "read again".
pub fn read_beside_writer<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    (1..READ_ATTEMPTS).fold(read(), |outcome, _| match outcome {
        Err(Error::Damaged { .. } | Error::Superseded(_)) => read(),
        outcome => outcome,
    })
}

/// Who adds an object to a series: an id as in [`Document::writer`], and the lease under which it
/// acts.
#[derive(Clone, Copy)]
pub struct Committer<'a> {
    pub id: u64,
    pub lease: &'a Lease,
}

/// One object of a series.
pub struct Document {
    /// The epoch of a region's owner, or the id of a master. 0 on a standalone server.
    pub writer: u64,
    json: Vec<u8>,
    /// Binary data that is stored after the JSON.
    pub attached: Vec<u8>,
    file: String,
}

impl Document {
    pub fn encode(
        format: &Format,
        writer: u64,
        state: &impl Serialize,
        attached: &[u8],
    ) -> Vec<u8> {
        let mut state_bytes = Vec::new();
        varint::put(&mut state_bytes, writer);
        varint::put_bytes(
            &mut state_bytes,
            &serde_json::to_vec(state).expect("plain data is JSON"),
        );
        let copied = if attached.len() <= COPIED_ATTACHMENT { attached } else { &[] };

        // The first copy follows its length and the second precedes it, so each is found alone.
        let mut bytes = format.stamp();
        for (attached, is_first) in [(attached, true), (copied, false)] {
            let len = ((state_bytes.len() + attached.len() + 4) as u64).to_le_bytes();
            bytes.extend(is_first.then_some(len).iter().flatten());
            let start = bytes.len();
            bytes.extend_from_slice(&state_bytes);
            bytes.extend_from_slice(attached);
            format::append_checksum(&mut bytes, start, 0);
            bytes.extend((!is_first).then_some(len).iter().flatten());
        }
        bytes
    }

    fn decode(format: &Format, bytes: &[u8], file: String) -> Result<Self> {
        let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
        let version = format.check(stamp, &file)?;
        let body = match copies(rest) {
            _ if version < WITH_COPY => format::verified(rest, 0),
            // Each copy also has 8 bytes of length and 4 of checksum.
            [Some(first), Some(second)] if first.len() + second.len() + 24 == rest.len() => {
                Some(first)
            }
            _ => None,
        };
        let body = body.ok_or_else(|| format::damaged(&file, "its checksum does not match"))?;
        Ok(Self::from_body(body, version, file))
    }

    fn from_body(mut body: &[u8], version: u32, file: String) -> Self {
        let writer = if version == 1 { 0 } else { varint::take(&mut body).unwrap_or_default() };
        let json = varint::take_bytes(&mut body).unwrap_or_default().to_vec();
        Self { writer, json, attached: body.to_vec(), file }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.json).map_err(|e| format::damaged(&self.file, e.to_string()))
    }
}

/// The two copies in the bytes after a stamp. A damaged one is `None`.
fn copies(bytes: &[u8]) -> [Option<&[u8]>; 2] {
    let length = |bytes: &[u8; 8]| usize::try_from(u64::from_le_bytes(*bytes)).ok();
    let first = bytes.split_first_chunk().and_then(|(len, rest)| rest.get(..length(len)?));
    let second = bytes
        .split_last_chunk()
        .and_then(|(rest, len)| rest.get(rest.len().checked_sub(length(len)?)?..));
    [first, second].map(|copy| format::verified(copy?, 0).filter(|body| !body.is_empty()))
}

#[derive(Clone)]
pub struct Series {
    folder: String,
    extension: &'static str,
    format: &'static Format,
    /// Numbers that are known to exist, in order.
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

    /// Lists the folder, and gives the series and all names in the folder.
    pub fn list(
        disk: &dyn Disk,
        folder: String,
        extension: &'static str,
        format: &'static Format,
    ) -> Result<(Self, Vec<String>)> {
        // While another server commits, a listing can miss both the new object and the one that it
        // replaces.
        let mut attempts = if disk.settings().has_other_writers { 4 } else { 1 };
        loop {
            let names = disk.names(&folder)?;
            let series = Self::among(&names, folder.clone(), extension, format);
            attempts -= 1;
            if series.newest().is_some() || attempts == 0 {
                return Ok((series, names));
            }
        }
    }

    pub fn name(&self, number: u64) -> String {
        layout::numbered(&self.folder, number, self.extension)
    }

    pub fn newest(&self) -> Option<u64> {
        self.numbers.last().copied()
    }

    /// The numbers that are known to exist, oldest first.
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// A damaged object is an error: an older one would silently lack what was committed since.
    pub fn read(&self, disk: &dyn Disk, number: u64) -> Result<Document> {
        let (name, file) = (self.name(number), disk.describe(&self.name(number)));
        match read_zero_filled(disk, &name)? {
            Some(bytes) => Document::decode(self.format, &bytes, file),
            None if disk.settings().has_other_writers => {
                Err(Error::Superseded(format!("{file} is gone")))
            }
            // This raises no alert, since the object's writer may just have replaced it.
            None => Err(Error::Damaged { file, detail: "it is missing".into() }),
        }
    }

    /// As [`Self::read`], but a damaged object gives the copy in it that is sound. `None` if it has
    /// none, or is missing.
    pub fn salvage(&self, disk: &dyn Disk, number: u64) -> Result<Option<Document>> {
        let (name, file) = (self.name(number), disk.describe(&self.name(number)));
        let Some(bytes) = read_zero_filled(disk, &name)? else { return Ok(None) };
        match Document::decode(self.format, &bytes, file) {
            Err(Error::Damaged { file, .. }) => {
                let [first, second] = copies(bytes.get(STAMP_LEN..).unwrap_or_default());
                Ok(first.or(second).map(|body| Document::from_body(body, WITH_COPY, file)))
            }
            decoded => decoded.map(Some),
        }
    }

    /// Makes this the current state, and gives the names that sort after it in a shared folder.
    /// After an error it may or may not be, and the next call supersedes it either way.
    pub fn append(
        &mut self,
        disk: &dyn Disk,
        writer: Committer<'_>,
        state: &impl Serialize,
        attached: &[u8],
    ) -> Result<Vec<String>> {
        loop {
            if let Some(later) = self.try_append(disk, writer, state, attached)? {
                return Ok(later);
            }
        }
    }

    /// One attempt of [`Self::append`]. `None` if the number is taken by an earlier attempt of the
    /// same writer, which reported failure and took effect all the same.
    pub fn try_append(
        &mut self,
        disk: &dyn Disk,
        writer: Committer<'_>,
        state: &impl Serialize,
        attached: &[u8],
    ) -> Result<Option<Vec<String>>> {
        let number = self.newest().map_or(1, |last| last + 1);
        let (name, bytes) =
            (self.name(number), Document::encode(self.format, writer.id, state, attached));
        let overtaken =
            || Error::Superseded(format!("another has written {}", disk.describe(&name)));
        let is_created = disk.create_if_absent(&name, bytes)?;
        if !is_created && self.read(disk, number)?.writer != writer.id {
            return Err(overtaken());
        }
        self.numbers.push(number);
        if !is_created || !disk.settings().has_other_writers {
            return Ok(is_created.then(Vec::new));
        }
        // The number may have been free only because a successor has deleted its object. If so, the
        // successor has deleted the object before it too, and has made a later one.
        let later = disk.list_after(&self.folder, &self.name(number.saturating_sub(2)));
        let later = later.map_err(|error| disk.failure(&self.folder, &error))?;
        let numbers: Vec<_> =
            later.iter().filter_map(|it| layout::number_of(it, self.extension)).collect();
        if numbers.iter().any(|it| *it > number) || (number > 1 && !numbers.contains(&(number - 1)))
        {
            return Err(overtaken());
        }
        // A listing is not atomic, and can miss those signs. But no successor deletes anything
        // while the lease holds.
        writer.lease.check().map(|()| Some(later))
    }

    /// Deletes all objects but the newest.
    pub fn prune(&mut self, disk: &dyn Disk) {
        let Some((_, older)) = self.numbers.split_last() else { return };
        if disk.discard_all(&older.iter().map(|it| self.name(*it)).collect::<Vec<_>>()) {
            self.numbers.drain(..older.len());
        }
    }
}
