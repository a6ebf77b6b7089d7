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

/// The files of a part: one or none for each family of the table.
pub type PartFiles = Vec<Option<Arc<StoreFile>>>;

/// What a region has decided about a part before any of its rows arrive.
pub struct PartPlan {
    pub region: RegionId,
    pub table: Arc<TableSpec>,
    pub terms: PartTerms,
    pub max_cell_size: usize,
    /// No put in the region that has a TTL of its own has a greater timestamp.
    pub newest_with_ttl: Option<Timestamp>,
    /// For each family of the table, the name of its file if the part may have one.
    pub names: Vec<Option<String>>,
}

struct FamilyFile<'a> {
    name: &'a str,
    writer: FileWriter<'a>,
    lifetimes: Lifetimes,
}

/// Where a cell stands in the order of its row.
#[derive(Clone, Copy)]
struct CellPosition<Qualifier> {
    family: usize,
    qualifier: Qualifier,
    timestamp: Timestamp,
    /// How many versions of its column came before it.
    rank: u32,
}

impl<Q> CellPosition<Q> {
    fn with<R>(&self, qualifier: R) -> CellPosition<R> {
        CellPosition { family: self.family, qualifier, timestamp: self.timestamp, rank: self.rank }
    }
}

/// Checks the cells of a part and writes its files. It cannot be used after an error.
pub struct PartWriter<'a> {
    engine: &'a Engine,
    plan: &'a PartPlan,
    outputs: Vec<Option<FamilyFile<'a>>>,
    bytes: u64,
    row: Vec<u8>,
    /// The last cell of that row so far. The row may go on in the next chunk.
    position: Option<CellPosition<Vec<u8>>>,
}

fn refusal(problem: &str) -> Error {
    Error::Invalid(problem.into())
}

impl<'a> PartWriter<'a> {
    pub fn new(engine: &'a Engine, plan: &'a PartPlan) -> Self {
        let outputs = plan.names.iter().map(|_| None).collect();
        Self { engine, plan, outputs, bytes: 0, row: Vec::new(), position: None }
    }

    /// The key of the last row, which is empty if there is none yet.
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
        let kept = self.position.take();
        let mut position = kept.as_ref().map(|it| it.with(&it.qualifier[..]));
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
                position = None;
            }
            position = Some(self.add_cells(cells, position, view, on_indexed).map_err(blame)?);
        }
        self.position = position.map(|it| it.with(it.qualifier.to_vec()));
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
        mut previous: Option<CellPosition<&'c [u8]>>,
        view: &View,
        on_indexed: &mut dyn FnMut(&[u8], Item<'_>) -> Result<()>,
    ) -> Result<CellPosition<&'c [u8]>> {
        let PartPlan { table, terms, max_cell_size, .. } = self.plan;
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
            let position = CellPosition { family, qualifier, timestamp, rank };
            if rank < schema.max_versions() {
                if Some(timestamp) < self.plan.newest_with_ttl {
                    let above = previous.filter(|_| rank > 0).map(|it| it.timestamp);
                    self.check_not_beneath_ttl(view, position, above)?;
                }
                let output = match &mut self.outputs[family] {
                    Some(output) => output,
                    none => none.insert(FamilyFile::start(self.engine, self.plan, family)?),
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
                return Ok(position);
            }
            previous = Some(position);
        }
    }

    /// A put beneath a version with a TTL of its own must change the row as it is when the put is
    /// applied, or a compaction could decide whether it shows. A load cannot do that, so such a put
    /// is refused. `above` is the part's previous version of the column, and the stored versions from
    /// that timestamp on have been checked already.
    fn check_not_beneath_ttl(
        &self,
        view: &View,
        cell: CellPosition<&[u8]>,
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
            let Some(FamilyFile { name, writer, lifetimes }) = output else { return Ok(None) };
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

/// Marks the files of a part whose keys got versions with their own TTL after its cells were checked.
/// No compaction then drops such a version without seeing what it hides in these files.
pub fn mark_beneath_ttl(engine: &Engine, table: &TableSpec, files: PartFiles) -> Result<PartFiles> {
    let mark = |(file, family): (Option<Arc<StoreFile>>, _)| {
        let info = file.map(|file| FileInfo { is_beneath_ttl: true, ..file.info.clone() });
        info.map(|info| StoreFile::open(engine, info, family)).transpose()
    };
    files.into_iter().zip(&table.families).map(mark).collect()
}

impl<'a> FamilyFile<'a> {
    fn start(engine: &Engine, plan: &'a PartPlan, family: usize) -> Result<Self> {
        let name = plan.names[family].as_ref();
        let name = name.ok_or_else(|| refusal("it has a family that its part did not name"))?;
        let upload = engine.disk.upload(name).map_err(|error| engine.disk.failure(name, &error))?;
        let writer = FileWriter::new(upload, &plan.table.families[family].schema);
        Ok(Self { name, writer, lifetimes: Lifetimes::default() })
    }
}
