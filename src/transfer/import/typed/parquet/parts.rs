//! The files of a data set, as Spark, Hive, pyarrow and DuckDB lay them out.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::transfer::import::input::SeekableInput;
use crate::transfer::import::typed::percent_decoded;

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
/// A table with one of these keeps files whose rows it has since changed or deleted.
const TRANSACTION_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")];

pub struct Part {
    /// What messages call the file.
    pub name: String,
    /// The columns that folders such as `year=2024` stand for, and that the file leaves out.
    pub partition: Vec<(String, Option<String>)>,
    file: PartFile,
}

enum PartFile {
    /// Opened only when needed, since there may be many.
    Path(PathBuf),
    Open(File),
}

impl Part {
    pub fn open(&self) -> io::Result<File> {
        match &self.file {
            PartFile::Path(path) => File::open(path),
            PartFile::Open(file) => file.try_clone(),
        }
    }
}

/// Lists the files at or below a path, sorted by their paths.
pub fn find(path: &Path) -> Result<Vec<Part>> {
    if !path.is_dir() {
        let SeekableInput { name, file } = SeekableInput::open(path)?;
        return Ok(vec![Part { name, partition: Vec::new(), file: PartFile::Open(file) }]);
    }
    let mut parts = Vec::new();
    walk(path, &[], &mut parts)?;
    ensure!(!parts.is_empty(), "the directory {} has no Parquet file", path.display());
    Ok(parts)
}

fn walk(
    folder: &Path,
    partition: &[(String, Option<String>)],
    parts: &mut Vec<Part>,
) -> Result<()> {
    let list =
        || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut paths = list().with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let column = name.split_once('=').filter(|_| path.is_dir());
        if let Some((_, format)) = TRANSACTION_LOGS.iter().find(|(log, _)| *log == name) {
            bail!(
                "{} is a {format} table, whose files may hold rows that it has deleted; write it \
                 out as plain Parquet",
                folder.display()
            );
        } else if name.starts_with('.') || (name.starts_with('_') && column.is_none()) {
            continue;
        }
        let mut partition = partition.to_vec();
        partition.extend(column.map(|(column, value)| {
            (percent_decoded(column), (value != NULL_PARTITION).then(|| percent_decoded(value)))
        }));
        match path.is_dir() {
            true => walk(&path, &partition, parts)?,
            false => {
                let name = path.display().to_string();
                parts.push(Part { name, partition, file: PartFile::Path(path) });
            }
        }
    }
    Ok(())
}
