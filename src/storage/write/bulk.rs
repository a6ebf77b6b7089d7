//! Writes the store files of one part of a bulk load, from chunks that a client has sorted.
//! Nothing in a chunk is trusted.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use crate::model::bulk::PartTerms;
use crate::model::ids::RegionId;
use crate::model::limits::{self, MAX_QUALIFIER, MAX_TIMESTAMP};
use crate::model::packed::Item;
use crate::model::spec::TableSpec;
use crate::model::{EditKind, Error, Escaped, Result, Timestamp, varint};
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::entry::Entry;
use crate::storage::file::{FileInfo, FileWriter, Lifetimes, StoreFile};
use crate::storage::read::{Access, Reader, Selection, View};

/// One or none for each family of the table.
pub type PartFiles = Vec<Option<Arc<StoreFile>>>;

pub struct Plan {
    pub region: RegionId,
    pub table: Arc<TableSpec>,
    pub terms: PartTerms,
    pub max_cell_size: usize,
    /// No put in the region that has a TTL of its own has a greater timestamp.
    pub newest_with_ttl: Option<Timestamp>,
    /// For each family of the table, the name of its file if the part may have one.
    pub names: Vec<Option<String>>,
}

struct Output<'a> {
    name: &'a str,
    writer: FileWriter<'a>,
    lifetimes: Lifetimes,
}

/// The last cell of a row so far.
#[derive(Clone, Copy)]
struct Place<Qualifier> {
    family: usize,
    qualifier: Qualifier,
    timestamp: Timestamp,
    /// The versions of its column that came before it.
    rank: u32,
}

impl<Q> Place<Q> {
    fn with<R>(&self, qualifier: R) -> Place<R> {
        Place { family: self.family, qualifier, timestamp: self.timestamp, rank: self.rank }
    }
}

/// It is of no use after an error.
pub struct PartWriter<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    outputs: Vec<Option<Output<'a>>>,
    bytes: u64,
    row: Vec<u8>,
    place: Option<Place<Vec<u8>>>,
}

fn refusal(problem: &str) -> Error {
    Error::Invalid(problem.into())
}

impl<'a> PartWriter<'a> {
    pub fn new(engine: &'a Engine, plan: &'a Plan) -> Self {
        let outputs = plan.names.iter().map(|_| None).collect();
        Self { engine, plan, outputs, bytes: 0, row: Vec::new(), place: None }
    }

    /// Empty if there is none yet.
    pub fn last_row(&self) -> &[u8] {
        &self.row
    }

    /// `on_indexed` is given each cell that needs an entry in an index, and its row.
    pub fn append(
        &mut self,
        mut chunk: &[u8],
        view: &View,
        on_indexed: &mut dyn FnMut(&[u8], Item<'_>) -> Result<()>,
    ) -> Result<()> {
        let (is_full, bytes) = (self.bytes >= self.plan.terms.most_bytes, chunk.len() as u64);
        let kept = self.place.take();
        let mut place = kept.as_ref().map(|it| it.with(&it.qualifier[..]));
        while !chunk.is_empty() {
            let row = varint::take_bytes(&mut chunk).zip(varint::take_bytes(&mut chunk));
            let (key, cells) = row.ok_or_else(|| refusal("a chunk of the load is malformed"))?;
            let blame = |error| match error {
                Error::Invalid(_) | Error::TooLarge { .. } => {
                    Error::Invalid(format!("cannot store row '{}': {error}", Escaped::brief(key)))
                }
                error => error,
            };
            limits::check_row_key(key)?;
            if key != self.row {
                self.start_row(key, is_full).map_err(blame)?;
                place = None;
            }
            place = Some(self.add_cells(cells, place, view, on_indexed).map_err(blame)?);
        }
        self.place = place.map(|it| it.with(it.qualifier.to_vec()));
        self.bytes += bytes;
        Ok(())
    }

    fn start_row(&mut self, key: &[u8], is_full: bool) -> Result<()> {
        if key < &self.row[..] {
            return Err(refusal("it is out of order"));
        } else if !self.plan.terms.keys.contains(key) {
            return Err(refusal("it is outside the keys of its part"));
        } else if is_full {
            return Err(refusal("its part is full"));
        }
        key.clone_into(&mut self.row);
        Ok(())
    }

    fn add_cells<'c>(
        &mut self,
        mut cells: &'c [u8],
        mut previous: Option<Place<&'c [u8]>>,
        view: &View,
        on_indexed: &mut dyn FnMut(&[u8], Item<'_>) -> Result<()>,
    ) -> Result<Place<&'c [u8]>> {
        let Plan { table, terms, max_cell_size, .. } = self.plan;
        loop {
            let cell = Item::take(&mut cells).filter(|it| it.tag == EditKind::Put as u8);
            let cell = cell.ok_or_else(|| refusal("its cells are not a list of puts"))?;
            let Item { qualifier, value, ttl, .. } = cell;
            let timestamp = cell.timestamp.unwrap_or(terms.timestamp);
            limits::check_size("a qualifier", qualifier.len(), MAX_QUALIFIER)?;
            limits::check_size("a cell", value.len(), *max_cell_size)?;
            if timestamp > MAX_TIMESTAMP {
                return Err(Error::Invalid(format!("a timestamp cannot exceed {MAX_TIMESTAMP}")));
            }
            let family = match previous {
                Some(it) if table.families[it.family].schema.name == cell.family => it.family,
                _ => table.family_index(cell.family)?,
            };
            let step = previous.map(|it| {
                let column = (family, qualifier).cmp(&(it.family, it.qualifier));
                (column, Reverse(timestamp).cmp(&Reverse(it.timestamp)), it.rank)
            });
            let rank = match step {
                None | Some((Ordering::Greater, ..)) => 0,
                Some((Ordering::Equal, Ordering::Greater, rank)) => rank.saturating_add(1),
                Some(_) => return Err(refusal("its cells are out of order")),
            };

            let schema = &table.families[family].schema;
            let place = Place { family, qualifier, timestamp, rank };
            if rank < schema.max_versions() {
                if Some(timestamp) < self.plan.newest_with_ttl {
                    let above = previous.filter(|_| rank > 0).map(|it| it.timestamp);
                    self.check_not_beneath_ttl(view, place, above)?;
                }
                let output = match &mut self.outputs[family] {
                    Some(output) => output,
                    none => none.insert(Output::start(self.engine, self.plan, family)?),
                };
                let pushed =
                    output.writer.push(&self.row, &Entry::put(qualifier, timestamp, value, ttl));
                pushed.map_err(|error| self.engine.disk.failure(output.name, &error))?;
                output.lifetimes.note(timestamp, rank < schema.min_versions, ttl);
                if table.index_on(cell.family, qualifier).is_some() {
                    on_indexed(&self.row, cell)?;
                }
            }
            if cells.is_empty() {
                return Ok(place);
            }
            previous = Some(place);
        }
    }

    /// A put beneath a version with a TTL of its own must change the row as it is when the put is
    /// applied, or a compaction could decide whether it shows. A load cannot. The versions from the
    /// part's own timestamp `above` on have been checked already.
    fn check_not_beneath_ttl(
        &self,
        view: &View,
        cell: Place<&[u8]>,
        above: Option<Timestamp>,
    ) -> Result<()> {
        let selection =
            Selection::of_family(cell.family, Some(cell.qualifier), u32::MAX).with_expired();
        let now = self.engine.clock.now();
        let mut stored = Reader::row(view, &self.row, &[], selection, now, Access::BLOCKING)?;
        while stored.advance()? && stored.cell().timestamp > cell.timestamp {
            if stored.rank_and_ttl().1.is_some()
                && above.is_none_or(|it| stored.cell().timestamp < it)
            {
                return Err(refusal(
                    "the table has a newer version of its cell with a TTL of its own; import without --bulk",
                ));
            }
        }
        Ok(())
    }

    /// Gives the files, durable and open.
    pub fn finish(self) -> Result<PartFiles> {
        let (engine, disk) = (self.engine, &self.engine.disk);
        let finish = |(output, family)| {
            let Some(Output { name, writer, lifetimes }) = output else { return Ok(None) };
            let Some(info) = writer.finish().map_err(|error| disk.failure(name, &error))? else {
                return Ok(None);
            };
            let dirty_since = engine.clock.now();
            let info = FileInfo { name: name.into(), dirty_since, lifetimes, ..info };
            match StoreFile::open(engine, info, family) {
                // A new owner of the region deletes what its predecessors upload.
                Err(error) if disk.settings().has_other_writers => {
                    Err(Error::Unavailable(error.to_string()))
                }
                opened => opened.map(Some),
            }
        };
        self.outputs.into_iter().zip(&self.plan.table.families).map(finish).collect()
    }
}

/// For a part whose keys were given versions with their own TTL after its cells had been checked.
/// No compaction then drops such a version without seeing what it hides in these files.
pub fn mark_beneath_ttl(engine: &Engine, table: &TableSpec, files: PartFiles) -> Result<PartFiles> {
    let mark = |(file, family): (Option<Arc<StoreFile>>, _)| {
        let info = file.map(|file| FileInfo { is_beneath_ttl: true, ..file.info.clone() });
        info.map(|info| StoreFile::open(engine, info, family)).transpose()
    };
    files.into_iter().zip(&table.families).map(mark).collect()
}

impl<'a> Output<'a> {
    fn start(engine: &Engine, plan: &'a Plan, family: usize) -> Result<Self> {
        let name = plan.names[family].as_ref();
        let name = name.ok_or_else(|| refusal("it has a family that its part did not name"))?;
        let upload = engine.disk.upload(name).map_err(|error| engine.disk.failure(name, &error))?;
        let writer = FileWriter::new(upload, &plan.table.families[family].schema);
        Ok(Self { name, writer, lifetimes: Lifetimes::default() })
    }
}
