//! Opens the file to import, whatever its format.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

pub struct Input {
    /// What messages call it.
    pub name: String,
    /// Decompressed, and without a byte-order mark.
    pub text: Box<dyn Read>,
    /// Advances as `text` is read, and draws only on a terminal.
    pub progress: ProgressBar,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let open = || -> Result<_> {
            let (source, size): (Box<dyn Read>, _) = if is_stdin {
                (Box::new(io::stdin()), None)
            } else {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                (Box::new(file), metadata.is_file().then_some(metadata.len()))
            };
            let progress = progress_bar(size)?;
            Ok((unwrap_text(progress.wrap_read(source))?, progress))
        };
        let (text, progress) = open().with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, text, progress })
    }
}

fn progress_bar(size: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match size {
        Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

fn unwrap_text(mut source: impl Read + 'static) -> io::Result<Box<dyn Read>> {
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
