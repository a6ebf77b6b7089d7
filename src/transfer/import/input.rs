//! Opens the file to import, whatever its format.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::messages::progress_bar;

const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct Input {
    /// What messages call the file.
    pub name: String,
    /// The file's content, decompressed and without a byte-order mark.
    pub text: Box<dyn Read>,
    /// Advances as `text` is read, and draws only on a terminal.
    pub progress: ProgressBar,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let name = name_of(path);
        Self::new(open(path), &name)
    }

    fn new(file: io::Result<File>, name: &str) -> Result<Self> {
        let read = || -> Result<_> {
            let file = file?;
            let metadata = file.metadata()?;
            let progress = match metadata.is_file().then_some(metadata.len()) {
                size @ Some(_) => {
                    progress_bar(size, "{wide_bar} {bytes}/{total_bytes}, {eta} left")
                }
                None => progress_bar(None, "{spinner} {bytes}, {bytes_per_sec}"),
            };
            Ok(Self { name: name.into(), text: decode(progress.wrap_read(file))?, progress })
        };
        read().with_context(|| format!("cannot read {name}"))
    }
}

/// A file to read more than once. A pipe is copied to a temporary file.
pub struct SeekableInput {
    pub name: String,
    pub file: File,
}

impl SeekableInput {
    pub fn open(path: &Path) -> Result<Self> {
        let name = name_of(path);
        let mut file = open(path).with_context(|| format!("cannot read {name}"))?;
        // Standard input may be a file that is already partly read.
        if path == Path::new("-") || !path.is_file() {
            let copied = tempfile::tempfile()
                .and_then(|mut copy| io::copy(&mut file, &mut copy).map(|_| copy));
            file = copied.with_context(|| format!("cannot copy {name} to a temporary file"))?;
        }
        Ok(Self { name, file })
    }

    pub fn read_from_start(&self) -> Result<Input> {
        Input::new((&self.file).rewind().and_then(|()| self.file.try_clone()), &self.name)
    }
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

fn open(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    File::open(path)
}

/// Decompresses gzip, and drops a byte-order mark.
fn decode(mut source: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let start = read_up_to(&mut source, GZIP_MAGIC.len())?;
    let is_gzip = start == GZIP_MAGIC;
    let source = Cursor::new(start).chain(source);
    let mut text: Box<dyn Read> =
        if is_gzip { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let start = read_up_to(&mut text, BYTE_ORDER_MARK.len())?;
    Ok(if start == BYTE_ORDER_MARK { text } else { Box::new(Cursor::new(start).chain(text)) })
}

pub fn read_up_to(source: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
