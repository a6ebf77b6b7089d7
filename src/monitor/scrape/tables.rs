//! Load, memory and disk of each table and family, summed over their regions on this server.

use std::sync::Arc;

use metrics_exporter_prometheus::LabelSet;

use super::exposition::{Exposition, labels};
use crate::actors::Node;
use crate::actors::node::{CatalogCache, OnlineRegions};
use crate::catalog::TableEntry;
use crate::meters::usage::{FamilyUsage, TableUsage, Usage};
use crate::model::ids::ServerId;

struct Table {
    labels: LabelSet,
    usage: Arc<TableUsage>,
    regions: u64,
    unavailable: u64,
    memstore_bytes: u64,
    families: Vec<Family>,
}

struct Family {
    labels: LabelSet,
    usage: Arc<FamilyUsage>,
    memstore_bytes: u64,
    files: u64,
    most_files: u64,
    file_bytes: u64,
}

/// A metric's name, its help, and how to read it. A name that ends in `_total` is a counter's.
type Definition<T> = (&'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const OF_TABLES: &[Definition<Table>] = &[
    ("minke_table_gets_total", "Rows read by key.", |it| it.usage.gets.get()),
    ("minke_table_writes_total", "Writes that changed a row.", |it| it.usage.writes.get()),
    ("minke_table_scan_pages_total", "Pages read by scans and endpoints.",
        |it| it.usage.scan_pages.get()),
    ("minke_table_scanned_rows_total", "Rows that those went through, passed or not.",
        |it| it.usage.scanned_rows.get()),
    ("minke_table_regions", "Open regions.", |it| it.regions),
    ("minke_table_unavailable_regions", "Regions that should be open here, and are not.",
        |it| it.unavailable),
    ("minke_table_memstore_bytes", "Memory taken by unflushed writes, with their row keys.",
        |it| it.memstore_bytes),
];

#[rustfmt::skip]
const OF_FAMILIES: &[Definition<Family>] = &[
    ("minke_family_reads_total", "Gets and pages that read it.", |it| it.usage.reads.get()),
    ("minke_family_writes_total", "Writes that changed it.", |it| it.usage.writes.get()),
    ("minke_family_written_bytes_total", "The size of those changes in memory.",
        |it| it.usage.written_bytes.get()),
    ("minke_family_memstore_bytes", "Memory taken by unflushed cells.", |it| it.memstore_bytes),
    ("minke_family_store_files", "Store files.", |it| it.files),
    ("minke_family_max_store_files", "Store files in the region that has the most.",
        |it| it.most_files),
    ("minke_family_store_file_bytes", "Bytes in store files.", |it| it.file_bytes),
    ("minke_family_flushed_bytes_total", "Bytes of files that flushes wrote.",
        |it| it.usage.flushed_bytes.get()),
    ("minke_family_compacted_bytes_total", "Bytes of files that compactions read.",
        |it| it.usage.compacted_bytes.get()),
    ("minke_family_block_cache_hits_total", "Blocks that reads found in the cache.",
        |it| it.usage.cache_hits.get()),
    ("minke_family_block_cache_misses_total", "Blocks that reads fetched from files.",
        |it| it.usage.cache_misses.get()),
    ("minke_family_bloom_negatives_total", "Files that a Bloom filter ruled out for a row.",
        |it| it.usage.bloom_negatives.get()),
    ("minke_family_bloom_positives_total", "Files that a Bloom filter let through.",
        |it| it.usage.bloom_positives.get()),
    ("minke_family_bloom_false_positives_total", "Those of them that lacked the row.",
        |it| it.usage.bloom_false_positives.get()),
];

pub struct TableMetrics {
    server: ServerId,
    catalog: Arc<CatalogCache>,
    regions: Arc<OnlineRegions>,
    usage: Arc<Usage>,
}

impl TableMetrics {
    pub fn new(node: &Node) -> Self {
        Self {
            server: node.membership.member.id,
            catalog: node.catalog.clone(),
            regions: node.regions.clone(),
            usage: node.engine.usage.clone(),
        }
    }

    pub fn write(&self, out: &mut Exposition) {
        let catalog = self.catalog.load_full();
        let tables: Vec<_> = catalog.tables.values().filter_map(|it| self.sum_up(it)).collect();
        let families = tables.iter().flat_map(|table| &table.families);
        write_metrics(out, OF_TABLES, tables.iter().map(|it| (&it.labels, it)));
        write_metrics(out, OF_FAMILIES, families.map(|it| (&it.labels, it)));
    }

    /// `None` if this server has never had a region of the table.
    fn sum_up(&self, entry: &TableEntry) -> Option<Table> {
        let (spec, usage) = (&entry.spec, &self.usage);
        let mut owned = entry.entries().iter().filter(|it| it.owner == self.server).peekable();
        let families = spec.families.iter().map(|family| Family {
            labels: labels(&[("table", &spec.name), ("family", &family.schema.name)]),
            usage: usage.of_family(family.id),
            memstore_bytes: 0,
            files: 0,
            most_files: 0,
            file_bytes: 0,
        });
        let mut table = Table {
            usage: usage.of_table(spec.id).or_else(|| owned.peek().map(|_| Arc::default()))?,
            labels: labels(&[("table", &spec.name)]),
            regions: 0,
            unavailable: 0,
            memstore_bytes: 0,
            families: families.collect(),
        };
        for region in owned {
            let Ok(region) = self.regions.get(region.id) else {
                table.unavailable += u64::from(entry.enabled);
                continue;
            };
            table.regions += 1;
            table.memstore_bytes += region.memstore_bytes();
            let view = &region.view;
            // The region may still be open under the schema before an alteration.
            for (family, files) in view.region.table.families.iter().zip(&view.files) {
                let Some(index) = spec.families.iter().position(|it| it.id == family.id) else {
                    continue;
                };
                let sums = &mut table.families[index];
                let memory = view.memstores.iter().map(|it| it.family_memory(family.id) as u64);
                sums.memstore_bytes += memory.sum::<u64>();
                sums.files += files.len() as u64;
                sums.most_files = sums.most_files.max(files.len() as u64);
                sums.file_bytes += files.iter().map(|file| file.info.share()).sum::<u64>();
            }
        }
        Some(table)
    }
}

fn write_metrics<'a, T: 'a>(
    out: &mut Exposition,
    definitions: &[Definition<T>],
    rows: impl Iterator<Item = (&'a LabelSet, &'a T)> + Clone,
) {
    for &(name, help, read) in definitions {
        let begin = if name.ends_with("_total") { Exposition::counter } else { Exposition::gauge };
        let mut metric = begin(out, name, help);
        rows.clone().for_each(|(labels, row)| metric.series(labels, read(row)));
    }
}
