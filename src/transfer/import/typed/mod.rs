//! Parquet and PostgreSQL, the sources that name and type their own columns. Each converts its
//! values to text or bytes, and [`TypedRows`] turns those records into rows.

pub mod parquet;
pub mod postgres;
mod rows;

use anyhow::Result;

pub use self::rows::TypedRows;

/// The value of each column in one record. `None` is NULL.
type Record = Vec<Option<Vec<u8>>>;

pub trait RecordReader {
    fn columns(&self) -> &[String];

    /// The number of records, if that is known in advance.
    fn count(&self) -> Option<u64>;

    /// Returns `None` only after the last record. A source that is cut short gives an error.
    fn next_record(&mut self) -> Result<Option<Record>>;
}

/// Undoes `%NN`, as URLs and the names of partitions have it.
fn percent_decoded(text: &str) -> String {
    // The decoder is for forms, in which these three mean more.
    let plain = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(plain.as_bytes()).map(|(decoded, _)| decoded).collect()
}

fn push_json_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}
