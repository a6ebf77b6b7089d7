//! The results of calls, and HBase's structs for them.

use super::calls::declares_illegal_argument;
use super::decode::{Header, Kind, Protocol};
use super::encode::{EXCEPTION, Encoder, REPLY};
use crate::hbase::regions;
use crate::model::limits::{MAX_FRAME, check_size};
use crate::model::{Cell, Error, Escaped, FamilySchema, Result, Row};
use crate::rpc::message::{RegionInfo, TableInfo};
use crate::runtime::memory::Charge;

/// The code of a `TApplicationException`.
const UNKNOWN_METHOD: i32 = 1;
/// The field of a reply that holds what the call returns.
const RESULT: u8 = 0;
/// The most that a cell takes in a row's struct besides its names and value.
const CELL_OVERHEAD: usize = 32;

pub enum Reply {
    Done,
    Bool(bool),
    Counter(i64),
    Scanner(i32),
    Tables(Vec<TableInfo>),
    Families(Vec<FamilySchema>),
    Regions { table: String, regions: Vec<RegionInfo> },
    List(List),
    UnknownCall,
}

/// Rows or cells, encoded and charged for as they are read.
pub struct List {
    items: Encoder,
    count: usize,
    charge: Charge,
}

impl List {
    pub fn new(protocol: Protocol, charge: Charge) -> Self {
        Self { items: Encoder::new(protocol), count: 0, charge }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        self.items.size()
    }

    pub fn push_cell(&mut self, cell: Cell) -> Result<()> {
        write_cell(&mut self.items, cell);
        self.pushed()
    }

    /// The cells go in a list if they must stay sorted, and otherwise in a map.
    pub fn push_row(&mut self, row: &Row, sorted: bool) -> Result<()> {
        check_size("the response", self.size() + row.size(), MAX_FRAME)?;
        let count = row.cells().count();
        // Growing by steps would have a wide row in memory a third time.
        self.items.make_room(row.size() + count * CELL_OVERHEAD);
        self.items.structure(|out| {
            out.binary_field(1, row.key());
            if sorted {
                out.list_field(3, Kind::Struct, count)
            } else {
                out.map_field(2, count)
            }
            for cell in row.cells() {
                let name = [cell.family.as_bytes(), b":", cell.qualifier];
                if sorted {
                    out.structure(|out| {
                        out.field(1, Kind::Binary).joined(&name);
                        write_cell(out.field(2, Kind::Struct), cell);
                    });
                } else {
                    out.joined(&name);
                    write_cell(out, cell);
                }
            }
        });
        self.pushed()
    }

    fn pushed(&mut self) -> Result<()> {
        self.count += 1;
        self.charge.set(self.items.size());
        check_size("the response", self.size(), MAX_FRAME)
    }
}

pub fn encode(call: &Header, reply: Result<Reply>) -> Vec<u8> {
    let kind = if matches!(reply, Ok(Reply::UnknownCall)) { EXCEPTION } else { REPLY };
    Encoder::message(call, kind, |out| match reply {
        Ok(Reply::Done) => {}
        Ok(Reply::Bool(value)) => out.bool_field(RESULT, value),
        Ok(Reply::Counter(value)) => out.i64_field(RESULT, value),
        Ok(Reply::Scanner(id)) => out.i32_field(RESULT, id),
        Ok(Reply::Tables(tables)) => {
            out.list_field(RESULT, Kind::Binary, tables.len());
            tables.iter().for_each(|table| out.binary(table.schema.name.as_bytes()));
        }
        Ok(Reply::Families(families)) => {
            out.map_field(RESULT, families.len());
            families.iter().for_each(|family| write_family(out, family));
        }
        Ok(Reply::Regions { table, regions }) => {
            out.list_field(RESULT, Kind::Struct, regions.len());
            regions.iter().for_each(|region| write_region(out, &table, region));
        }
        Ok(Reply::List(list)) => {
            out.list_field(RESULT, Kind::Struct, list.count);
            out.append(list.items);
        }
        Ok(Reply::UnknownCall) => {
            let name = Escaped(call.name.as_bytes());
            out.binary_field(1, format!("Minke has no Thrift call '{name}'").as_bytes());
            out.i32_field(2, UNKNOWN_METHOD);
        }
        Err(error) => out
            .field(exception(&call.name, &error), Kind::Struct)
            .structure(|out| out.binary_field(1, error.to_string().as_bytes())),
    })
}

/// The field of `AlreadyExists`, `IllegalArgument` or `IOError`.
fn exception(call: &str, error: &Error) -> u8 {
    match error {
        Error::TableExists(_) if call == "createTable" => 3,
        Error::Invalid(_) | Error::TooLarge { .. } if declares_illegal_argument(call) => 2,
        _ => 1,
    }
}

fn write_cell(out: &mut Encoder, cell: Cell) {
    out.structure(|out| {
        out.binary_field(1, cell.value);
        out.i64_field(2, cell.timestamp as i64);
    });
}

fn write_family(out: &mut Encoder, family: &FamilySchema) {
    let name = format!("{}:", family.name);
    let clamped = |number: u32| number.try_into().unwrap_or(i32::MAX);
    out.binary(name.as_bytes());
    out.structure(|out| {
        out.binary_field(1, name.as_bytes());
        out.i32_field(2, clamped(family.max_versions()));
        out.binary_field(3, family.compression.to_string().as_bytes());
        out.bool_field(4, family.in_memory);
        out.binary_field(5, family.bloom_filter.to_string().as_bytes());
        out.i32_field(6, 0);
        out.i32_field(7, 0);
        // Every family's blocks are cached.
        out.bool_field(8, true);
        out.i32_field(9, family.ttl_seconds.map_or(i32::MAX, clamped));
    });
}

fn write_region(out: &mut Encoder, table: &str, region: &RegionInfo) {
    let server = region.server.as_deref().and_then(|address| address.rsplit_once(':'));
    let (host, port) = server.unwrap_or_default();
    out.structure(|out| {
        out.binary_field(1, &region.range.start);
        out.binary_field(2, region.range.end.as_deref().unwrap_or_default());
        out.i64_field(3, region.id as i64);
        out.binary_field(4, &regions::name(table, &region.range.start, region.id));
        out.byte_field(5, 1);
        out.binary_field(6, host.as_bytes());
        out.i32_field(7, port.parse().unwrap_or(0));
    });
}
