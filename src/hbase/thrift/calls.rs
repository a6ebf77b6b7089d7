//! Turns the arguments of a call into Minke's terms. Nothing here needs a server.

use bytes::Bytes;

use super::decode::Value;
use crate::filter::language;
use crate::hbase::schemas;
use crate::model::limits::{self, MAX_COLUMN_LIST, MAX_FAMILIES, MAX_NAME, MAX_ROW_KEY};
use crate::model::packed::{Item, Packed};
use crate::model::{
    Durability, EditKind, Error, Escaped, FamilySchema, Get, Increment, Mutation, Query, Result,
    Scan, TableSchema, Timestamp,
};

/// A field, which its sender may have left out.
type Field<'a> = Option<Value<'a>>;

pub enum Call<'a> {
    TableNames,
    Families(&'a str),
    Regions(&'a str),
    Create(TableSchema),
    Drop(&'a str),
    Enable(&'a str),
    Disable(&'a str),
    IsEnabled(&'a str),
    Compact { table: &'a str, major: bool },
    Row(&'a str, Get),
    Rows { table: &'a str, keys: Value<'a>, query: Query },
    Versions(&'a str, Get),
    Mutate(&'a str, Batches<'a>),
    Increment(&'a str, Increment),
    OpenScanner { table: &'a str, scan: Box<Scan>, sorted: bool },
    Fetch { scanner: i32, rows: usize },
    CloseScanner(i32),
}

/// Whether a call may answer with `IllegalArgument`. All may with `IOError`.
pub fn declares_illegal_argument(name: &str) -> bool {
    name.starts_with("mutateRows")
        || matches!(name, "createTable" | "atomicIncrement" | "scannerGetList" | "scannerClose")
}

/// `None` if no call has this name.
pub fn translate<'a>(name: &str, arguments: Value<'a>) -> Result<Option<Call<'a>>> {
    let fields = arguments.fields::<6>()?;
    // Attributes come last, and are the only map. They could ask for cell visibility or a TTL.
    if fields.iter().flatten().any(|field| field.is_empty_map() == Ok(false)) {
        return Err(Error::Invalid("attributes are not supported".into()));
    }
    let [first, a, b, c, d, _] = fields;
    let table = || text("the table's name", bytes("table", first)?, 2 * MAX_NAME + 1);
    let has_time = name.ends_with("Ts");
    let time = |field| if has_time { timestamp(field) } else { Ok(None) };
    Ok(Some(match name {
        "getTableNames" => Call::TableNames,
        "getColumnDescriptors" => Call::Families(table()?),
        "getTableRegions" => Call::Regions(table()?),
        "createTable" => Call::Create(schema(table()?, required("families", a)?)?),
        "deleteTable" => Call::Drop(table()?),
        "enableTable" => Call::Enable(table()?),
        "disableTable" => Call::Disable(table()?),
        "isTableEnabled" => Call::IsEnabled(table()?),
        "compact" => Call::Compact { table: table()?, major: false },
        "majorCompact" => Call::Compact { table: table()?, major: true },
        "getRowWithColumns" | "getRowWithColumnsTs" => {
            Call::Row(table()?, Get::new(row(a)?).with_query(query(b, time(c)?)?))
        }
        "getRowsWithColumns" | "getRowsWithColumnsTs" => {
            Call::Rows { table: table()?, keys: required("rows", a)?, query: query(b, time(c)?)? }
        }
        "getVer" | "getVerTs" => {
            let versions = required("number of versions", if has_time { d } else { c })?.i32()?;
            if versions < 1 {
                return Err(Error::Invalid("the number of versions must be at least 1".into()));
            }
            let get = Get::new(row(a)?).with_query(query(None, time(c)?)?);
            let get = with_column(get, bytes("column", b)?)?;
            Call::Versions(table()?, get.versions(versions as u32))
        }
        "mutateRows" | "mutateRowsTs" => {
            let batches = Batches { list: required("rows", a)?, timestamp: time(b)? };
            // So that a bad row is found before any is written.
            batches.mutations()?.try_for_each(|mutation| mutation?.validate())?;
            Call::Mutate(table()?, batches)
        }
        "atomicIncrement" => {
            let (family, qualifier) = column(bytes("column", b)?)?;
            let (qualifier, amount) =
                (qualifier.unwrap_or_default(), required("amount", c)?.i64()?);
            Call::Increment(table()?, Increment::new(row(a)?).column(family, qualifier, amount))
        }
        "scannerOpenWithScan" => described_scan(table()?, required("scan", a)?)?,
        "scannerOpen" | "scannerOpenTs" => {
            let scan = range(a, None)?.with_query(query(b, time(c)?)?).into();
            Call::OpenScanner { table: table()?, scan, sorted: false }
        }
        "scannerOpenWithStop" | "scannerOpenWithStopTs" => {
            let scan = range(a, b)?.with_query(query(c, time(d)?)?).into();
            Call::OpenScanner { table: table()?, scan, sorted: false }
        }
        "scannerGetList" => {
            let rows = usize::try_from(required("number of rows", a)?.i32()?)
                .map_err(|_| Error::Invalid("the number of rows cannot be negative".into()))?;
            Call::Fetch { scanner: required("scanner", first)?.i32()?, rows }
        }
        "scannerClose" => Call::CloseScanner(required("scanner", first)?.i32()?),
        _ => return Ok(None),
    }))
}

/// The rows of `mutateRows`, which stay in their message until each is needed.
pub struct Batches<'a> {
    list: Value<'a>,
    timestamp: Option<Timestamp>,
}

impl Batches<'_> {
    pub fn mutations(&self) -> Result<impl Iterator<Item = Result<Mutation>>> {
        let mutation = |batch: Result<Value>| mutation(batch?, self.timestamp);
        Ok(self.list.items()?.filter_map(move |batch| mutation(batch).transpose()))
    }
}

fn mutation(batch: Value, timestamp: Option<Timestamp>) -> Result<Option<Mutation>> {
    let [key, listed] = batch.fields()?;
    let (row, mut edits, mut is_logged) = (Bytes::copy_from_slice(row(key)?), Vec::new(), false);
    for edit in required("mutations", listed)?.items()? {
        let [is_delete, name, value, to_log] = edit?.fields()?;
        is_logged |= to_log.map_or(Ok(true), Value::bool)?;
        let (family, qualifier) = column(bytes("column", name)?)?;
        let (kind, value) = match (flag(is_delete)?, qualifier) {
            (true, None) => (EditKind::DeleteFamily, &[][..]),
            (true, Some(_)) => (EditKind::DeleteColumn, &[][..]),
            (false, Some(_)) => (EditKind::Put, or_empty(value)?),
            (false, None) => {
                let name = Escaped(family.as_bytes());
                return Err(Error::Invalid(format!(
                    "a put needs 'family:qualifier', not '{name}'"
                )));
            }
        };
        let qualifier = qualifier.unwrap_or_default();
        Item { tag: kind as u8, family, qualifier, timestamp, ttl: None, value }.write(&mut edits);
    }
    let (edits, durability) =
        (Packed::from_written(edits), (!is_logged).then_some(Durability::SkipWal));
    let mutation = Mutation { row, edits, condition: None, durability };
    Ok(Some(mutation).filter(|it| it.edits().next().is_some()))
}

fn described_scan<'a>(table: &'a str, scan: Value) -> Result<Call<'a>> {
    let [start, stop, time, columns, caching, filter, batch, sorted, reversed] = scan.fields()?;
    let time = if time.is_some() { timestamp(time)? } else { None };
    let mut scan = range(start, stop)?.with_query(query(columns, time)?);
    if let Some(filter) = filter {
        let filter = language::parse(filter.bytes()?);
        scan = scan.filter(&filter.map_err(|e| Error::Invalid(format!("in the filter: {e}")))?);
    }
    if let Some(rows) = positive(caching)? {
        scan = scan.fetch_size(rows);
    }
    if let Some(cells) = positive(batch)? {
        scan = scan.pieces(cells as usize);
    }
    if flag(reversed)? {
        scan = scan.reverse();
    }
    scan.validate()?;
    Ok(Call::OpenScanner { table, scan: scan.into(), sorted: flag(sorted)? })
}

/// As in HBase, a scan that stops where it starts reads that row.
fn range(start: Field, stop: Field) -> Result<Scan> {
    let (start, stop) = (or_empty(start)?, or_empty(stop)?);
    limits::check_size("a bound of the scan", start.len().max(stop.len()), MAX_ROW_KEY + 1)?;
    let scan = Scan::new().start(start);
    Ok(if start == stop { scan.stop_inclusive(stop) } else { scan.stop(stop) })
}

fn query(columns: Field, before: Option<Timestamp>) -> Result<Query> {
    let mut get = Get::new("");
    for name in columns.map(Value::items).transpose()?.into_iter().flatten() {
        get = with_column(get, name?.bytes()?)?;
        limits::check_size("the list of columns", get.query.size(), MAX_COLUMN_LIST)?;
    }
    if let Some(end) = before {
        get = get.time_range(0, end);
    }
    Ok(get.query)
}

fn with_column(get: Get, name: &[u8]) -> Result<Get> {
    Ok(match column(name)? {
        (family, None) => get.family(family),
        (family, Some(qualifier)) => get.column(family, qualifier),
    })
}

/// `f` is a whole family, and `f:` its column with the empty qualifier.
fn column(name: &[u8]) -> Result<(&str, Option<&[u8]>)> {
    let mut parts = name.splitn(2, |&byte| byte == b':');
    let family = text("the family's name", parts.next().unwrap_or_default(), MAX_NAME)?;
    Ok((family, parts.next()))
}

fn schema(table: &str, families: Value) -> Result<TableSchema> {
    // One too many is enough to be refused.
    let families = families.items()?.take(MAX_FAMILIES + 1).map(|it| family(it?));
    Ok(TableSchema { families: families.collect::<Result<_>>()?, ..TableSchema::new(table) })
}

fn family(descriptor: Value) -> Result<FamilySchema> {
    let [name, versions, compression, in_memory, bloom_filter, _, _, _, ttl] =
        descriptor.fields()?;
    let word = |what, field: Field| {
        let word = field.map_or(Ok(&b"NONE"[..]), Value::bytes)?;
        Ok::<_, Error>(text(what, word, MAX_NAME)?.to_uppercase())
    };
    let attributes = [
        ("VERSIONS", versions.map_or(Ok(3), Value::i32)?.to_string()),
        ("COMPRESSION", word("the compression", compression)?),
        ("IN_MEMORY", flag(in_memory)?.to_string()),
        ("BLOOMFILTER", word("the Bloom filter", bloom_filter)?),
        ("TTL", positive(ttl)?.unwrap_or(i32::MAX as u32).to_string()),
    ];
    let attributes = attributes.map(|(key, value)| (Bytes::from(key), Bytes::from(value)));
    schemas::family(column(bytes("family", name)?)?.0.as_bytes(), attributes)
}

/// `None` for the greatest, which stands for "now" in a write and "no bound" in a read.
fn timestamp(field: Field) -> Result<Option<Timestamp>> {
    match required("timestamp", field)?.i64()? {
        i64::MAX => Ok(None),
        time @ 0.. => Ok(Some(time as Timestamp)),
        time => Err(Error::Invalid(format!("the timestamp {time} is negative"))),
    }
}

fn required<'a>(what: &str, field: Field<'a>) -> Result<Value<'a>> {
    field.ok_or_else(|| Error::Invalid(format!("the call lacks its {what}")))
}

fn bytes<'a>(what: &str, field: Field<'a>) -> Result<&'a [u8]> {
    required(what, field)?.bytes()
}

fn row<'a>(field: Field<'a>) -> Result<&'a [u8]> {
    let key = bytes("row", field)?;
    limits::check_row_key(key).map(|()| key)
}

fn or_empty<'a>(field: Field<'a>) -> Result<&'a [u8]> {
    field.map_or(Ok(&[]), Value::bytes)
}

fn flag(field: Field) -> Result<bool> {
    field.map_or(Ok(false), Value::bool)
}

fn positive(field: Field) -> Result<Option<u32>> {
    Ok(field.map(Value::i32).transpose()?.filter(|&it| it > 0).map(|it| it as u32))
}

fn text<'a>(what: &str, bytes: &'a [u8], limit: usize) -> Result<&'a str> {
    limits::check_size(what, bytes.len(), limit)?;
    str::from_utf8(bytes)
        .map_err(|_| Error::Invalid(format!("{what}, '{}', is not UTF-8", Escaped(bytes))))
}
