//! Seeded random operations, with flushes, compactions, splits, merges, alterations and restarts
//! between them, must give the answers of the reference. `MINKE_SEEDS=1000` runs more seeds.

mod reference;

use fastrand::Rng;
use minke::runtime::clock::Clock;
use minke::{
    ActionResult, Append, BloomFilter, CompareOp, Compression, Condition, Delete, Error,
    FamilySchema, Get, Increment, Mutation, Put, Row, Scan, TableSchema, TimeRange,
};
use reference::{Reference, Wanted};

use crate::rig::{EPOCH, Ending, Rig};

/// How many of each thing there are to choose from, which decides what collides.
#[derive(Clone, Copy)]
struct Shape {
    rows: u32,
    columns: u32,
    timestamps: u64,
    cells_per_put: usize,
    value_len: usize,
    steps: usize,
    cell_ttls: bool,
}

struct Run {
    random: Rng,
    shape: Shape,
    rig: Rig,
    reference: Reference,
    context: String,
}

fn with_retention(mut schema: FamilySchema, random: &mut Rng) -> FamilySchema {
    let versions = random.choice([1, 2, 3, 100, 1000]).unwrap();
    schema.ttl_seconds = random.choice([None, None, Some(1), Some(2)]).unwrap();
    schema.versions(versions).min_versions(random.u32(..=versions.min(2)))
}

impl Run {
    async fn new(seed: u64, shape: Shape) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut family = |name: &str, block_size| {
            let blooms = [BloomFilter::None, BloomFilter::Row, BloomFilter::RowCol];
            let schema = FamilySchema::new(name)
                .block_size(block_size)
                .bloom_filter(random.choice(blooms).unwrap())
                .compression(random.choice([Compression::None, Compression::Snappy]).unwrap())
                .in_memory(random.bool());
            with_retention(schema, &mut random)
        };
        // Only a large block holds several runs of one row.
        let families = vec![family("a", 1024), family("b", 16 << 10)];
        let rig = Rig::with(|config| {
            config.flush_size = random.choice([8 << 10, 256 << 10, 64 << 20]).unwrap();
            config.compaction_threshold = random.usize(2..6);
            config.cache_share = random.choice([0.0, 0.4]).unwrap();
        })
        .await;
        let schema = families.iter().cloned().fold(TableSchema::new("t"), TableSchema::family);
        let splits = &["1", "2\0"][..random.usize(..3)];
        rig.admin().create_split_table(schema, splits).await.unwrap();
        let reference = Reference { families, rows: Default::default() };
        Self { random, shape, rig, reference, context: String::new() }
    }

    fn now(&self) -> u64 {
        self.rig.clock.now()
    }

    fn row(&mut self) -> Vec<u8> {
        self.random.u32(..self.shape.rows).to_string().into()
    }

    fn family(&mut self) -> &'static str {
        self.random.choice(["a", "b"]).unwrap()
    }

    fn qualifier(&mut self) -> Vec<u8> {
        match self.random.u32(..self.shape.columns) {
            0 => Vec::new(),
            number => number.to_string().into(),
        }
    }

    /// Mostly of the past, some of the future, on a grid so that they meet.
    fn timestamp(&mut self) -> u64 {
        let step = 1500 / self.shape.timestamps;
        (self.now() + 200) / step * step - step * self.random.u64(..self.shape.timestamps)
    }

    fn value(&mut self) -> Vec<u8> {
        match self.random.u8(..4) {
            0 => self.random.i64(-2..3).to_be_bytes().into(),
            _ => vec![self.random.u8(b'x'..=b'z'); self.random.usize(..self.shape.value_len)],
        }
    }

    fn write(&mut self, row: &[u8]) -> Mutation {
        let (family, qualifier, at) = (self.family(), self.qualifier(), self.timestamp());
        let delete = Delete::new(row);
        match self.random.u8(..64) {
            0 => Delete::row(row).into(),
            1 => Delete::row_up_to(row, at).into(),
            2 => delete.family(family).into(),
            3 => delete.family_up_to(family, at).into(),
            4..7 => delete.family_version(family, at).into(),
            7..9 => delete.column(family, qualifier).into(),
            9..12 => delete.column_up_to(family, qualifier, at).into(),
            12..18 => delete.version(family, qualifier, at).into(),
            18..23 => delete.newest_version(family, qualifier).into(),
            23..26 => Increment::new(row).column(family, qualifier, self.random.i64(-5..5)).into(),
            26..28 => Append::new(row).column(family, qualifier, self.value()).into(),
            _ => {
                let mut put = Put::new(row);
                for _ in 0..self.random.usize(1..=self.shape.cells_per_put) {
                    let (family, qualifier, value) =
                        (self.family(), self.qualifier(), self.value());
                    put = match self.random.u8(..4) {
                        0 => put.cell(family, qualifier, value),
                        _ => put.cell_at(family, qualifier, self.timestamp(), value),
                    };
                }
                if self.shape.cell_ttls && self.random.bool() {
                    put = put.ttl(std::time::Duration::from_millis(self.random.u64(..1500)));
                }
                put.into()
            }
        }
    }

    async fn mutate(&mut self) {
        let (mut batch, mut expected) = (Vec::new(), Vec::new());
        // A large batch is logged in parts, and a put that repeats an earlier part's cell takes the
        // next millisecond, which the reference cannot foresee.
        let most = if self.shape.cells_per_put < 10 { 12 } else { 1 };
        for _ in 0..self.random.choice([1, 1, most]).unwrap() {
            let row = self.row();
            let parts: Vec<_> = (0..self.random.usize(1..4)).map(|_| self.write(&row)).collect();
            let mut mutation = Mutation::all(parts).unwrap();
            let check = (self.random.u8(..6) == 0).then(|| {
                let (family, qualifier) = (self.family(), self.qualifier());
                let condition = match self.random.bool() {
                    true => Condition::absent(family, &qualifier),
                    false => Condition::compare(family, &qualifier, CompareOp::Greater, "y"),
                };
                (family.to_owned(), qualifier, condition)
            });
            if let Some((.., condition)) = &check {
                mutation = mutation.when(condition.clone());
            }
            expected.push(self.reference.apply(&mutation, check.as_ref(), self.now()));
            batch.push(mutation);
        }
        for (result, expected) in self.rig.table().batch(batch).await.into_iter().zip(expected) {
            let outcome = match result {
                Ok(ActionResult::Written(outcome)) => Some(outcome),
                Err(Error::NotACounter { .. } | Error::Overflow { .. }) => None,
                other => panic!("{}: {other:?}", self.context),
            };
            assert_eq!(outcome, expected, "{}", self.context);
        }
    }

    /// A get of a random row, and what it asks for.
    fn query(&mut self) -> (Get, Wanted) {
        let mut get = Get::new(self.row());
        let mut columns = Vec::new();
        for _ in 0..self.random.choice([0, 0, 1, 4]).unwrap() {
            let (family, qualifier) = (self.family(), self.qualifier());
            let qualifier = (self.random.u8(..5) > 0).then_some(qualifier);
            get = match &qualifier {
                Some(qualifier) => get.column(family, qualifier),
                None => get.family(family),
            };
            columns.push((family.to_owned(), qualifier));
        }
        let (one, other) = (self.timestamp(), self.timestamp());
        let time = match self.random.u8(..3) {
            0 => TimeRange { start: one.min(other), end: one.max(other) + 1 },
            _ => TimeRange { start: 0, end: u64::MAX },
        };
        let versions = self.random.choice([1, 2, u32::MAX]).unwrap();
        (
            get.time_range(time.start, time.end).versions(versions),
            Wanted { columns, time, versions },
        )
    }

    async fn get(&mut self) {
        let (get, wanted) = self.query();
        let expected = self.reference.read(get.row(), &wanted, self.now());
        assert_eq!(
            self.rig.table().get(get).await.unwrap(),
            expected,
            "{}: {wanted:?}",
            self.context
        );
    }

    async fn scan(&mut self) {
        let (get, wanted) = self.query();
        let (one, other, reverse) = (self.row(), self.row(), self.random.bool());
        let (low, high) = (one.clone().min(other.clone()), one.max(other));
        let limit = self.random.choice([2, u64::MAX]).unwrap();
        let fetch = self.random.choice([1, 3, 1000]).unwrap();
        let scan = Scan::new().with_query(get.query().clone()).limit(limit).fetch_size(fetch);
        let scan = match reverse {
            true => scan.reverse().start_after(&high).stop_inclusive(&low),
            false => scan.start(&low).stop(&high),
        };
        let mut expected = self.expected_rows(&wanted);
        expected.retain(|row| (&low[..]..&high[..]).contains(&row.key()));
        if reverse {
            expected.reverse();
        }
        expected.truncate(limit as usize);
        let rows = self.rig.table().scan(scan.clone()).collect_rows().await.unwrap();
        assert_eq!(rows, expected, "{}: {scan:?}", self.context);
    }

    fn expected_rows(&self, wanted: &Wanted) -> Vec<Row> {
        let keys = self.reference.rows.keys();
        keys.filter_map(|key| self.reference.read(key, wanted, self.now())).collect()
    }

    async fn compare_everything(&self) {
        let time = TimeRange { start: 0, end: u64::MAX };
        let mut expected =
            self.expected_rows(&Wanted { columns: Vec::new(), time, versions: u32::MAX });
        for scan in [Scan::new(), Scan::new().reverse()] {
            let rows = self.rig.table().scan(scan.all_versions()).collect_rows().await.unwrap();
            assert_eq!(rows, expected, "{}", self.context);
            expected.reverse();
        }
    }

    async fn reshape(&mut self) {
        let admin = self.rig.admin();
        let ids: Vec<_> = admin.list_regions("t").await.unwrap().iter().map(|it| it.id).collect();
        let at = self.random.usize(..ids.len());
        let reshaped = match ids.get(at..at + 2).filter(|_| self.random.bool()) {
            Some(neighbours) => admin.merge_regions(neighbours).await,
            None => admin.split_region(ids[at]).await,
        };
        assert!(matches!(reshaped, Ok(()) | Err(Error::Unsplittable(_))), "{reshaped:?}");
    }

    async fn alter(&mut self) {
        let family = self.random.choice(&self.reference.families).unwrap().clone();
        let schema = with_retention(family, &mut self.random);
        self.rig.admin().modify_family("t", schema.clone()).await.unwrap();
        self.reference.alter(schema, self.now());
    }

    /// While compactions are off, files stay as flushes and alterations have left them.
    async fn compact(&mut self, is_major: bool) {
        let admin = self.rig.admin();
        admin.set_compaction(true).await.unwrap();
        if is_major { admin.major_compact("t").await } else { admin.compact("t").await }.unwrap();
        admin.set_compaction(self.random.bool()).await.unwrap();
    }

    async fn step(&mut self) {
        // More than the one millisecond by which a restart moves a region's timestamps.
        self.rig.advance(self.random.choice([2, 2, 2, 30]).unwrap());
        match self.random.u8(..100) {
            0..55 => return self.mutate().await,
            55..75 => return self.get().await,
            75..83 => return self.scan().await,
            83..85 => self.alter().await,
            85..88 => self.reshape().await,
            88..95 => self.rig.flush().await,
            95..97 => self.compact(false).await,
            97 => self.compact(true).await,
            _ => {
                let endings =
                    [Ending::Clean, Ending::Killed, Ending::PowerCut(self.random.u64(..))];
                self.rig.restart(self.random.choice(endings).unwrap()).await;
            }
        }
        self.compare_everything().await;
    }
}

async fn check(default_seeds: u64, shape: Shape) {
    let seeds = std::env::var("MINKE_SEEDS").map_or(default_seeds, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut run = Run::new(seed, shape).await;
        for step in 0..shape.steps {
            run.context = format!("seed {seed}, step {step}, {} ms in", run.now() - EPOCH);
            run.step().await;
        }
        run.compare_everything().await;
    }
}

#[tokio::test]
async fn few_cells_with_many_collisions() {
    let shape = Shape {
        rows: 3,
        columns: 2,
        timestamps: 6,
        cells_per_put: 3,
        value_len: 4,
        steps: 500,
        cell_ttls: false,
    };
    check(16, shape).await;
}

#[tokio::test]
async fn many_rows_across_blocks() {
    let shape = Shape {
        rows: 400,
        columns: 4,
        timestamps: 4,
        cells_per_put: 6,
        value_len: 400,
        steps: 400,
        cell_ttls: false,
    };
    check(4, shape).await;
}

#[tokio::test]
async fn wide_rows_across_runs() {
    let shape = Shape {
        rows: 3,
        columns: 900,
        timestamps: 4,
        cells_per_put: 200,
        value_len: 600,
        steps: 150,
        cell_ttls: false,
    };
    check(4, shape).await;
}

#[tokio::test]
async fn deep_columns_across_runs() {
    let shape = Shape {
        rows: 2,
        columns: 3,
        timestamps: 750,
        cells_per_put: 100,
        value_len: 900,
        steps: 150,
        cell_ttls: false,
    };
    check(6, shape).await;
}

#[tokio::test]
async fn cells_with_ttls_of_their_own() {
    let shape = Shape {
        rows: 2,
        columns: 2,
        timestamps: 6,
        cells_per_put: 2,
        value_len: 4,
        steps: 500,
        cell_ttls: true,
    };
    check(8, shape).await;
}
