//! Reads a Parquet file, or a directory of them, a page of each column at a time.
//!
//! The `parquet` crate's own record reader knows too few types, so records are assembled here from
//! the columns.

mod column;
mod footer;
mod pages;
mod parts;
mod shape;
mod text;

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use anyhow::{Context, Result, anyhow, ensure};
use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};

use self::column::Column;
use self::parts::Part;
use self::shape::Field;
use super::{Record, RecordReader};

/// Whether a path looks like Parquet, by its name or its first bytes, or is a directory.
pub fn is_parquet(path: &Path) -> bool {
    // Text can begin with "PAR1" too, but then the next byte is not the first of a page.
    let has_magic = || {
        let mut start = [0; 5];
        let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
        read.is_ok() && start == *b"PAR1\x15"
    };
    path.is_dir()
        || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"))
        || (path.is_file() && has_magic())
}

/// The records of one or more Parquet files, which are called its parts.
pub struct Dataset {
    /// The columns of all parts together, since parts that were written at different times may
    /// differ.
    columns: Vec<String>,
    count: u64,
    unread: std::vec::IntoIter<Part>,
    current: Option<CurrentPart>,
}

impl Dataset {
    /// Checks the footer of every part.
    pub fn open(path: &Path) -> Result<Self> {
        let parts = parts::find(path)?;
        let (mut columns, mut count) = (Vec::new(), 0u64);
        for part in &parts {
            let file = catch_panic(part, || PartReader::open(part))?;
            let rows = file.reader.metadata().row_groups().iter().map(|it| it.num_rows() as u64);
            count = rows.fold(count, u64::saturating_add);
            file.positions(part, &mut columns);
        }
        Ok(Self { columns, count, unread: parts.into_iter(), current: None })
    }
}

impl RecordReader for Dataset {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn count(&self) -> Option<u64> {
        Some(self.count)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(CurrentPart { part, file, template }) = &mut self.current {
                let mut record = template.clone();
                if catch_panic(part, || file.read(&mut record))? {
                    return Ok(Some(record));
                }
            }
            let Some(part) = self.unread.next() else { return Ok(None) };
            let mut file = catch_panic(&part, || PartReader::open(&part))?;
            let mut columns = self.columns.clone();
            file.positions = file.positions(&part, &mut columns);
            ensure!(columns == self.columns, "{} has changed meanwhile", part.name);
            let mut template = vec![None; columns.len()];
            // DuckDB 1 writes `NULL`, and not Hive's name, in the folder of a null partition value.
            let writer = file.reader.metadata().file_metadata().created_by();
            let is_null =
                |it: &str| it == "NULL" && writer.is_some_and(|it| it.starts_with("DuckDB"));
            for ((_, value), &position) in
                part.partition.iter().zip(&file.positions[file.fields.len()..])
            {
                template[position] =
                    value.clone().filter(|it| !is_null(it)).map(String::into_bytes);
            }
            self.current = Some(CurrentPart { part, file, template });
        }
    }
}

struct CurrentPart {
    part: Part,
    file: PartReader,
    /// A record with only the partition values, which come from the part's path.
    template: Record,
}

struct PartReader {
    reader: SerializedFileReader<File>,
    fields: Vec<Field>,
    /// Where each field goes in a record.
    positions: Vec<usize>,
    unread_groups: Range<usize>,
    /// The columns of the row group that is being read.
    columns: Vec<Column>,
    rows_left: i64,
}

impl PartReader {
    fn open(part: &Part) -> Result<Self> {
        let file = part.open()?;
        footer::check_depth(&file)?;
        let reader = SerializedFileReader::new(file)
            .context("it is not Parquet, or is cut short, damaged or encrypted")?;
        let (metadata, groups) =
            (reader.metadata().file_metadata(), reader.metadata().row_groups());
        let rows = groups.iter().try_fold(0i64, |rows, group| rows.checked_add(group.num_rows()));
        ensure!(rows == Some(metadata.num_rows()), "it is damaged: its counts of rows differ");
        for chunk in groups.iter().flat_map(|group| group.columns()) {
            ensure!(
                !matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO),
                "it is compressed with Brotli or LZO; write it with Snappy, zstd, gzip or LZ4"
            );
        }
        let (fields, unread_groups) = (shape::fields(metadata.schema())?, 0..groups.len());
        let (positions, columns) = Default::default();
        Ok(Self { reader, fields, positions, unread_groups, columns, rows_left: 0 })
    }

    /// The index in `columns` of each field of the file, and then of each partition column. Names
    /// that `columns` lacks are added to it.
    fn positions(&self, part: &Part, columns: &mut Vec<String>) -> Vec<usize> {
        let mut known: HashMap<_, _> = columns.iter().cloned().zip(0..).collect();
        let mut position = |name: &String| {
            *known.entry(name.clone()).or_insert_with(|| {
                columns.push(name.clone());
                columns.len() - 1
            })
        };
        let names = self.fields.iter().map(|field| &field.name);
        names.chain(part.partition.iter().map(|(name, _)| name)).map(&mut position).collect()
    }

    /// Reads the next record into `record`. Returns false at the end of the file.
    fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.rows_left == 0 {
            for column in &mut self.columns {
                ensure!(!column.start_record()?, "it is damaged: a column has too many values");
            }
            let Some(index) = self.unread_groups.next() else { return Ok(false) };
            let group = self.reader.get_row_group(index)?;
            let columns = (0..group.num_columns()).map(|index| Column::open(&*group, index));
            (self.columns, self.rows_left) =
                (columns.collect::<Result<_>>()?, group.metadata().num_rows());
        }
        self.rows_left -= 1;
        for column in &mut self.columns {
            ensure!(column.start_record()?, "it is damaged: a column has too few values");
        }
        for (field, &position) in self.fields.iter().zip(&self.positions) {
            let value = field.read(&mut self.columns);
            record[position] = value.with_context(|| format!("column {:?}", field.name))?;
        }
        Ok(true)
    }
}

/// The `parquet` crate panics on some damage. This turns the panic into an error that names the
/// file, and keeps it from being printed.
fn catch_panic<T>(part: &Part, read: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_CATCHING: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                report(info);
            }
        }));
    });
    IS_CATCHING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CATCHING.set(false);
    let result = result.unwrap_or_else(|_| Err(anyhow!("it is damaged")));
    result.with_context(|| format!("cannot read {}", part.name))
}
