//! How likely each setting and operation is. Each choice shrinks towards its first alternative.

use minke::{BloomFilter, Compression};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::{array, collection, option};

use super::list::{Sequence, list};
use super::operations::{
    Column, Family, FamilySetup, Key, Operation, Predicate, Query, Retention, RowMutation,
    ScanRange, Selection, Setup, Step, Time, Value, Write,
};
use crate::rig::Ending;

/// The span of the timestamps that operations choose, which reaches past the shortest TTL.
const TIME_SPAN_MS: u64 = 1500;

/// How many of each thing there are to choose from, which decides what collides.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: u32,
    pub columns: u32,
    pub timestamps: u64,
    pub cells_per_put: usize,
    pub value_len: usize,
    pub steps: usize,
    pub cell_ttls: bool,
}

pub fn setup() -> impl Strategy<Value = Setup> {
    // Only a large block holds several runs of one row.
    let families = [family_setup("a", 1024), family_setup("b", 16 << 10)];
    let flush_size = select(&[64 << 20, 256 << 10, 8 << 10]);
    (families, 1..=3usize, flush_size, 2..6usize, select(&[0.4, 0.0])).prop_map(
        |(families, regions, flush_size, compaction_threshold, cache_share)| Setup {
            families,
            regions,
            flush_size,
            compaction_threshold,
            cache_share,
        },
    )
}

fn family_setup(name: Family, block_size: u32) -> impl Strategy<Value = FamilySetup> {
    let bloom_filter = select(&[BloomFilter::None, BloomFilter::Row, BloomFilter::RowCol]);
    let compression = select(&[Compression::None, Compression::Snappy]);
    (bloom_filter, compression, any::<bool>(), retention()).prop_map(
        move |(bloom_filter, compression, in_memory, retention)| FamilySetup {
            name,
            block_size,
            bloom_filter,
            compression,
            in_memory,
            retention,
        },
    )
}

fn retention() -> impl Strategy<Value = Retention> {
    let (versions, ttl) = (select(&[1, 2, 3, 100, 1000]), select(&[None, None, Some(1), Some(2)]));
    (versions, 0..6u32, ttl).prop_map(|(versions, pick, ttl_seconds)| Retention {
        versions,
        min_versions: pick % (versions.min(2) + 1),
        ttl_seconds,
    })
}

fn family() -> impl Strategy<Value = Family> {
    select(&["a", "b"])
}

fn ending() -> impl Strategy<Value = Ending> {
    prop_oneof![Just(Ending::Clean), Just(Ending::Killed), any::<u64>().prop_map(Ending::PowerCut)]
}

impl Shape {
    pub fn steps(self) -> impl Strategy<Value = Vec<Step>> {
        // More than the one millisecond by which a restart moves a region's timestamps.
        let pauses = collection::vec(select(&[2u64, 2, 2, 30]), self.steps);
        pauses.prop_ind_flat_map(move |pauses| {
            let (operation, mut at_ms) = (self.operation().boxed(), 0);
            let step = |pause: u64| {
                at_ms += pause;
                operation.clone().prop_map(move |operation| Step { at_ms, operation })
            };
            Sequence(pauses.into_iter().map(step).collect())
        })
    }

    fn operation(self) -> impl Strategy<Value = Operation> {
        use Operation::*;
        let compact = |is_major| {
            any::<bool>()
                .prop_map(move |leaves_compactions_on| Compact { is_major, leaves_compactions_on })
        };
        prop_oneof![
            7 => Just(Flush),
            20 => (self.key(), self.query()).prop_map(|(row, query)| Get(row, query)).boxed(),
            8 => (self.range(), self.query()).prop_map(|(range, query)| Scan(range, query)).boxed(),
            55 => self.batch().prop_map(Batch).boxed(),
            2 => compact(false),
            1 => compact(true),
            2 => (family(), retention()).prop_map(|(family, retention)| Alter(family, retention)),
            3 => (0..60usize, any::<bool>())
                .prop_map(|(region, merges)| SplitOrMerge { region, merges }),
            2 => ending().prop_map(Restart).boxed(),
        ]
    }

    fn batch(self) -> impl Strategy<Value = Vec<RowMutation>> {
        // A large batch is logged in parts, and a put that repeats an earlier part's cell takes the
        // next millisecond, which the reference cannot foresee.
        let most = if self.cells_per_put < 10 { 12 } else { 1 };
        prop_oneof![
            2 => list(self.row_mutation(), 1..=1),
            1 => list(self.row_mutation(), most..=most),
        ]
    }

    fn row_mutation(self) -> impl Strategy<Value = RowMutation> {
        let predicate = prop_oneof![
            self.column().prop_map(Predicate::Absent),
            self.column().prop_map(Predicate::GreaterThanY),
        ];
        (list(self.write(), 1..=3), self.key(), option::weighted(1.0 / 6.0, predicate))
            .prop_map(|(writes, row, only_if)| RowMutation { row, writes, only_if })
            .boxed()
    }

    fn write(self) -> impl Strategy<Value = Write> {
        use Write::*;
        let (in_family, in_column) = (|| (family(), self.time()), || (self.column(), self.time()));
        prop_oneof![
            1 => Just(DeleteRow),
            1 => self.time().prop_map(DeleteRowUpTo),
            1 => family().prop_map(DeleteFamily),
            1 => in_family().prop_map(|(family, time)| DeleteFamilyUpTo(family, time)),
            3 => in_family().prop_map(|(family, time)| DeleteFamilyVersion(family, time)),
            2 => self.column().prop_map(DeleteColumn),
            3 => in_column().prop_map(|(column, time)| DeleteColumnUpTo(column, time)),
            6 => in_column().prop_map(|(column, time)| DeleteVersion(column, time)),
            5 => self.column().prop_map(DeleteNewestVersion),
            3 => (self.column(), -5..5i64).prop_map(|(column, by)| Increment(column, by)),
            2 => (self.column(), self.value()).prop_map(|(column, value)| Append(column, value)),
            36 => self.put(),
        ]
    }

    fn put(self) -> impl Strategy<Value = Write> {
        // Cells are too many for `prop_oneof!` and `option`, which clone the runner for each value.
        let time = (0..4u8, self.time()).prop_map(|(pick, time)| (pick > 0).then_some(time));
        let cells = list((self.column(), time, self.value()), 1..=self.cells_per_put);
        (cells, any::<bool>(), 0..TIME_SPAN_MS).prop_map(move |(cells, has_ttl, ttl_ms)| {
            Write::Put { cells, ttl_ms: (self.cell_ttls && has_ttl).then_some(ttl_ms) }
        })
    }

    fn query(self) -> impl Strategy<Value = Query> {
        let selection = || {
            prop_oneof![
                1 => family().prop_map(Selection::Family),
                4 => self.column().prop_map(Selection::Column),
            ]
        };
        let selections = prop_oneof![
            2 => Just(Vec::new()),
            1 => list(selection(), 1..=1),
            1 => list(selection(), 4..=4),
        ];
        let between = option::weighted(1.0 / 3.0, [self.time(), self.time()]);
        (selections, between, select(&[u32::MAX, 1, 2]))
            .prop_map(|(selections, between, versions)| Query { selections, between, versions })
    }

    fn range(self) -> impl Strategy<Value = ScanRange> {
        let (limit, fetch_size) = (select(&[u64::MAX, 2]), select(&[1000, 3, 1]));
        (array::uniform2(self.key()), any::<bool>(), limit, fetch_size).prop_map(
            |(ends, is_reverse, limit, fetch_size)| ScanRange {
                ends,
                is_reverse,
                limit,
                fetch_size,
            },
        )
    }

    fn key(self) -> impl Strategy<Value = Key> {
        (0..self.rows).prop_map(Key)
    }

    fn column(self) -> impl Strategy<Value = Column> {
        (family(), 0..self.columns).prop_map(|(family, qualifier)| Column(family, qualifier))
    }

    fn time(self) -> impl Strategy<Value = Time> {
        let grid_ms = TIME_SPAN_MS / self.timestamps;
        (0..self.timestamps).prop_map(move |points_back| Time { grid_ms, points_back })
    }

    fn value(self) -> impl Strategy<Value = Value> {
        (0..4u8, -2..3i64, 0..self.value_len).prop_map(|(pick, number, len)| match pick {
            0 => Value::Counter(number),
            _ => Value::Repeated(['x', 'y', 'z'][usize::from(pick) - 1], len),
        })
    }
}
