//! Checks how deeply a file's schema is nested. The `parquet` crate builds a schema by recursion,
//! so a deep one would overflow the stack. In the footer it is still a flat list, in Thrift's
//! compact encoding.

use std::fs::File;

use anyhow::{Result, ensure};
use parquet::file::metadata::FooterTail;
use parquet::file::reader::{ChunkReader, Length};

use super::shape::MAX_DEPTH;
use crate::model::varint;

const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;

/// Any other fault in the footer is left for the `parquet` crate to report.
pub fn check_depth(file: &File) -> Result<()> {
    let depth = read(file).and_then(|footer| depth(&mut &footer[..]));
    ensure!(depth.is_none_or(|it| it <= 2 * MAX_DEPTH), "it is nested more than {MAX_DEPTH} deep");
    Ok(())
}

fn read(file: &File) -> Option<bytes::Bytes> {
    let end = file.len().checked_sub(8)?;
    let tail = FooterTail::try_from(&file.get_bytes(end, 8).ok()?[..]).ok()?;
    let length = tail.metadata_length();
    file.get_bytes(end.checked_sub(length as u64)?, length).ok()
}

fn depth(input: &mut &[u8]) -> Option<usize> {
    let mut id = 0;
    while let kind = field(input, &mut id)?
        && id != SCHEMA
    {
        skip(input, kind, 0)?;
    }
    // For each group that is open, `open` has the number of children still to come.
    let (mut open, mut deepest) = (Vec::<i64>::new(), 0);
    for _ in 0..list(input)?.1 {
        let (mut id, mut children) = (0, 0);
        while let kind @ 1.. = field(input, &mut id)? {
            match id {
                CHILDREN => children = integer(input)?,
                _ => skip(input, kind, 0)?,
            }
        }
        while open.pop_if(|left| *left <= 0).is_some() {}
        open.last_mut().into_iter().for_each(|left| *left -= 1);
        open.push(children);
        deepest = open.len().max(deepest);
        if deepest > 2 * MAX_DEPTH {
            break;
        }
    }
    Some(deepest)
}

fn integer(input: &mut &[u8]) -> Option<i64> {
    varint::take(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Reads a field's header, and updates `id`. Returns the field's type, which is 0 at the end of a
/// struct.
fn field(input: &mut &[u8], id: &mut i64) -> Option<u8> {
    let header = *input.split_off_first()?;
    *id = if matches!(header, 1..16) {
        integer(input)?
    } else {
        id.checked_add((header >> 4).into())?
    };
    Some(header & 15)
}

/// Reads a list's header: the type and the number of its items.
fn list(input: &mut &[u8]) -> Option<(u8, u64)> {
    let header = *input.split_off_first()?;
    Some((header & 15, if header >> 4 == 15 { varint::take(input)? } else { (header >> 4).into() }))
}

fn skip(input: &mut &[u8], kind: u8, depth: usize) -> Option<()> {
    match kind {
        1 | 2 => {}
        3 => _ = input.split_off(..1)?,
        4..=6 => _ = varint::take(input)?,
        7 => _ = input.split_off(..8)?,
        8 => _ = varint::take_bytes(input)?,
        9 | 10 if depth < MAX_DEPTH => {
            // In a list, a boolean takes a byte.
            let (kind, count) = list(input)?;
            (0..count).try_for_each(|_| skip(input, kind.max(3), depth + 1))?;
        }
        12 if depth < MAX_DEPTH => {
            while let kind @ 1.. = field(input, &mut 0)? {
                skip(input, kind, depth + 1)?;
            }
        }
        _ => return None,
    }
    Some(())
}
