//! Counts of the reads, writes and file work of each table and family on this server. The regions
//! of a table share its counts, so the counts outlast splits and moves, and more regions make no
//! more series.

use std::collections::HashSet;
use std::sync::Arc;

use dashmap::DashMap;

use crate::meters::Count;
use crate::model::ids::{FamilyId, TableId};
use crate::model::spec::TableSpec;

#[derive(Default)]
pub struct TableUsage {
    pub gets: Count,
    pub writes: Count,
    pub scan_pages: Count,
    pub scanned_rows: Count,
}

#[derive(Default)]
pub struct FamilyUsage {
    pub reads: Count,
    pub writes: Count,
    pub written_bytes: Count,
    pub cache_hits: Count,
    pub cache_misses: Count,
    pub bloom_negatives: Count,
    pub bloom_positives: Count,
    pub bloom_false_positives: Count,
    pub flushed_bytes: Count,
    pub compacted_bytes: Count,
}

#[derive(Default)]
pub struct Usage {
    tables: DashMap<TableId, Arc<TableUsage>>,
    families: DashMap<FamilyId, Arc<FamilyUsage>>,
}

/// A region's references to the counts of its table and families, so that a request need not look
/// them up.
pub struct RegionUsage {
    table: Arc<TableUsage>,
    /// In the order of the table's families.
    families: Vec<(FamilyId, Arc<FamilyUsage>)>,
}

impl Usage {
    /// `None` if no region of the table has been opened on this server.
    pub fn of_table(&self, id: TableId) -> Option<Arc<TableUsage>> {
        self.tables.get(&id).map(|it| it.clone())
    }

    pub fn of_family(&self, id: FamilyId) -> Arc<FamilyUsage> {
        self.families.entry(id).or_default().clone()
    }

    pub fn of_region(&self, table: &TableSpec) -> Arc<RegionUsage> {
        let families = table.families.iter().map(|it| (it.id, self.of_family(it.id))).collect();
        Arc::new(RegionUsage { table: self.tables.entry(table.id).or_default().clone(), families })
    }

    /// Forgets the counts of all but these tables and their families.
    pub fn retain<'a>(&self, specs: impl Iterator<Item = &'a TableSpec>) {
        // No table has the same id as a family, so one set can hold both.
        let ids: HashSet<_> =
            specs.flat_map(|it| it.families.iter().map(|it| it.id).chain([it.id])).collect();
        self.tables.retain(|id, _| ids.contains(id));
        self.families.retain(|id, _| ids.contains(id));
    }
}

impl RegionUsage {
    /// Counts one get. `families` are indexes into the table's list of families.
    #[inline]
    pub fn note_get(&self, families: impl Iterator<Item = usize>) {
        self.table.gets.add(1);
        families.for_each(|index| self.families[index].1.reads.add(1));
    }

    pub fn note_page(&self, families: impl Iterator<Item = usize>, rows: u64) {
        self.table.scan_pages.add(1);
        self.table.scanned_rows.add(rows);
        families.for_each(|index| self.families[index].1.reads.add(1));
    }

    /// Counts one write, given the bytes that it has added to each family.
    #[inline]
    pub fn note_write(&self, families: impl Iterator<Item = (FamilyId, usize)>) {
        let mut families = families.peekable();
        self.table.writes.add(families.peek().is_some().into());
        for (id, bytes) in families {
            if let Some((_, family)) = self.families.iter().find(|(known, _)| *known == id) {
                family.writes.add(1);
                family.written_bytes.add(bytes as u64);
            }
        }
    }
}
