//! Reads a Parquet file, or a directory of them, a page of each column at a time.
//!
//! The crate's own reader of records knows too few types, so these are put together from columns.

mod column;
mod footer;
mod pages;
mod parts;
mod shape;
mod text;

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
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
use super::{Record, Records};

pub struct Parquet {
    /// Those of any part, since parts that were written at different times may differ.
    columns: Vec<String>,
    count: u64,
    unread: std::vec::IntoIter<Part>,
    reading: Option<Reading>,
}

impl Parquet {
    /// Checks the footer of every part.
    pub fn open(path: &Path) -> Result<Self> {
        let parts = parts::find(path)?;
        let (mut columns, mut count) = (Vec::new(), 0u64);
        for part in &parts {
            let file = guarded(part, || Opened::of(part))?;
            let rows = file.reader.metadata().row_groups().iter().map(|it| it.num_rows() as u64);
            count = rows.fold(count, u64::saturating_add);
            file.places(part, &mut columns);
        }
        Ok(Self { columns, count, unread: parts.into_iter(), reading: None })
    }
}

impl Records for Parquet {
    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn count(&self) -> Option<u64> {
        Some(self.count)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(Reading { part, file, template }) = &mut self.reading {
                let mut record = template.clone();
                if guarded(part, || file.read(&mut record))? {
                    return Ok(Some(record));
                }
            }
            let Some(part) = self.unread.next() else { return Ok(None) };
            let mut file = guarded(&part, || Opened::of(&part))?;
            let mut columns = self.columns.clone();
            file.places = file.places(&part, &mut columns);
            ensure!(columns == self.columns, "{} has changed meanwhile", part.name);
            let mut template = vec![None; columns.len()];
            // DuckDB 1 has a name of its own for the folder of nulls.
            let writer = file.reader.metadata().file_metadata().created_by();
            let is_null =
                |it: &str| it == "NULL" && writer.is_some_and(|it| it.starts_with("DuckDB"));
            for ((_, value), &place) in part.partition.iter().zip(&file.places[file.fields.len()..])
            {
                template[place] = value.clone().filter(|it| !is_null(it)).map(String::into_bytes);
            }
            self.reading = Some(Reading { part, file, template });
        }
    }
}

struct Reading {
    part: Part,
    file: Opened,
    /// Has the values that the part's path gives.
    template: Record,
}

struct Opened {
    reader: SerializedFileReader<File>,
    fields: Vec<Field>,
    /// Where each field goes in a record.
    places: Vec<usize>,
    unread_groups: Range<usize>,
    /// Of the row group that is being read.
    columns: Vec<Column>,
    rows_left: i64,
}

impl Opened {
    fn of(part: &Part) -> Result<Self> {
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
        let (places, columns) = Default::default();
        Ok(Self { reader, fields, places, unread_groups, columns, rows_left: 0 })
    }

    /// Where its fields, and then the columns of its partition, are among `columns`, to which new
    /// ones are added.
    fn places(&self, part: &Part, columns: &mut Vec<String>) -> Vec<usize> {
        let mut known: HashMap<_, _> = columns.iter().cloned().zip(0..).collect();
        let mut place = |name: &String| {
            *known.entry(name.clone()).or_insert_with(|| {
                columns.push(name.clone());
                columns.len() - 1
            })
        };
        let names = self.fields.iter().map(|field| &field.name);
        names.chain(part.partition.iter().map(|(name, _)| name)).map(&mut place).collect()
    }

    /// False at the end of the file.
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
        for (field, &place) in self.fields.iter().zip(&self.places) {
            let value = field.read(&mut self.columns);
            record[place] = value.with_context(|| format!("column {:?}", field.name))?;
        }
        Ok(true)
    }
}

/// The crate panics on some damage, which here becomes an error that names the file.
fn guarded<T>(part: &Part, read: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static QUIETENED: Once = Once::new();
    QUIETENED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                report(info);
            }
        }));
    });
    IS_GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    let result = result.unwrap_or_else(|_| Err(anyhow!("it is damaged")));
    result.with_context(|| format!("cannot read {}", part.name))
}
