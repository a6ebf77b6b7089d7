//! Reads one leaf column of a row group. Each entry has a definition level, a repetition level and,
//! unless it is null, a value.

use anyhow::{Context, Result, ensure};
use parquet::basic::Type;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::Result as ParquetResult;
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::ColumnDescPtr;

use super::pages::Pages;
use super::text::Raw;

/// Records are decoded this many at a time, or fewer if they would take more than these bytes.
const BATCH_RECORDS: i64 = 1024;
const BATCH_BYTES: i64 = 1 << 20;

pub struct Column {
    values: Box<dyn Values>,
    batch_records: usize,
    /// The definition level of an entry that has a value.
    max_definition: i16,
    levels: Levels,
    /// The next entry of the batch, and the next value.
    entry: usize,
    value: usize,
}

/// Either list is empty if the column has no such levels.
#[derive(Default)]
struct Levels {
    entries: usize,
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

impl Column {
    pub fn open(group: &dyn RowGroupReader, index: usize) -> Result<Self> {
        let (chunk, rows) = (group.metadata().column(index), group.metadata().num_rows());
        let pages = group.get_column_page_reader(index)?;
        let pages = (chunk.column_descr_ptr(), Pages::new(pages, chunk));
        let values = match chunk.column_type() {
            Type::BOOLEAN => typed::<BoolType>(pages, |it| Raw::Bool(*it)),
            Type::INT32 => typed::<Int32Type>(pages, |it| Raw::Int32(*it)),
            Type::INT64 => typed::<Int64Type>(pages, |it| Raw::Int64(*it)),
            Type::INT96 => typed::<Int96Type>(pages, |it| Raw::Int96(it.data())),
            Type::FLOAT => typed::<FloatType>(pages, |it| Raw::Float(*it)),
            Type::DOUBLE => typed::<DoubleType>(pages, |it| Raw::Double(*it)),
            Type::BYTE_ARRAY => typed::<ByteArrayType>(pages, |it| Raw::Bytes(it.data())),
            Type::FIXED_LEN_BYTE_ARRAY => {
                typed::<FixedLenByteArrayType>(pages, |it| Raw::Bytes(it.data()))
            }
        };
        let record_bytes = chunk.uncompressed_size().max(chunk.num_values()) / rows.max(1);
        let batch_records = (BATCH_BYTES / record_bytes.max(1)).clamp(1, BATCH_RECORDS) as usize;
        let max_definition = chunk.column_descr().max_def_level();
        Ok(Self {
            values,
            batch_records,
            max_definition,
            levels: Levels::default(),
            entry: 0,
            value: 0,
        })
    }

    /// Moves to the start of the next record. Returns false if the column has no more.
    pub fn start_record(&mut self) -> Result<bool> {
        if self.entry == self.levels.entries {
            self.values.decode(self.batch_records, &mut self.levels).context("it is damaged")?;
            (self.entry, self.value) = (0, 0);
        }
        ensure!(self.repetition() == 0, "it is damaged: its columns are out of step");
        Ok(self.entry < self.levels.entries)
    }

    /// The next entry's definition level: how many optional or repeated fields on its path are
    /// present.
    pub fn definition(&self) -> i16 {
        self.levels.definition.get(self.entry).copied().unwrap_or(0)
    }

    /// The next entry's repetition level: the depth of the list that it continues, or 0 if it
    /// starts a new record.
    pub fn repetition(&self) -> i16 {
        self.levels.repetition.get(self.entry).copied().unwrap_or(0)
    }

    /// Consumes an entry. `has_value` is what the other columns imply, and the entry must agree.
    pub fn take(&mut self, has_value: bool) -> Result<Option<Raw<'_>>> {
        let fits = self.entry < self.levels.entries
            && has_value == (self.definition() == self.max_definition);
        ensure!(fits, "it is damaged: its columns are out of step");
        (self.entry, self.value) = (self.entry + 1, self.value + usize::from(has_value));
        Ok(has_value.then(|| self.values.get(self.value - 1)))
    }
}

trait Values {
    /// Replaces the batch with one of whole records.
    fn decode(&mut self, records: usize, levels: &mut Levels) -> ParquetResult<()>;
    fn get(&self, index: usize) -> Raw<'_>;
}

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    batch: Vec<T::T>,
    raw: fn(&T::T) -> Raw<'_>,
}

fn typed<T: DataType>(
    (column, pages): (ColumnDescPtr, Pages),
    raw: fn(&T::T) -> Raw<'_>,
) -> Box<dyn Values> {
    let reader = ColumnReaderImpl::<T>::new(column, Box::new(pages));
    Box::new(Typed::<T> { reader, batch: Vec::new(), raw })
}

impl<T: DataType> Values for Typed<T> {
    fn decode(&mut self, records: usize, levels: &mut Levels) -> ParquetResult<()> {
        let Levels { entries, definition, repetition } = levels;
        definition.clear();
        repetition.clear();
        self.batch.clear();
        (.., *entries) = self.reader.read_records(
            records,
            Some(definition),
            Some(repetition),
            &mut self.batch,
        )?;
        Ok(())
    }

    fn get(&self, index: usize) -> Raw<'_> {
        (self.raw)(&self.batch[index])
    }
}
