//! Random operations, with flushes, compactions, splits, merges, alterations and restarts between
//! them, must give the answers of the reference. A case that fails is shrunk to a few operations.
//!
//! Every run tries the same cases. `PROPTEST_RNG_SEED=7` tries others, and `PROPTEST_CASES=1000`
//! tries more.

mod list;
mod operations;
mod reference;
mod strategies;

use minke::runtime::clock::Clock;
use minke::{ActionResult, Error, Row, Scan, TableSchema, TimeRange};
use operations::{Family, Key, Operation, Query, Retention, RowMutation, ScanRange, Setup, Step};
use proptest::prop_assert_eq;
use proptest::test_runner::{
    Config, RngSeed, TestCaseError, TestCaseResult, TestError, TestRunner, basic_result_cache,
    contextualize_config,
};
use reference::{Reference, Wanted};
use strategies::Shape;

use crate::rig::{EPOCH, Rig};

const MAX_SHRINK_TIME_MS: u32 = 5 * 60 * 1000;

/// A server and the reference, which are given the same operations.
struct Run {
    rig: Rig,
    reference: Reference,
}

impl Run {
    async fn new(setup: &Setup) -> Self {
        let rig = Rig::with(|config| {
            config.flush_size = setup.flush_size;
            config.compaction_threshold = setup.compaction_threshold;
            config.cache_share = setup.cache_share;
        })
        .await;
        let families: Vec<_> = setup.families.iter().map(|family| family.schema()).collect();
        let schema = families.iter().cloned().fold(TableSchema::new("t"), TableSchema::family);
        let splits = &["1", "2\0"][..setup.regions - 1];
        rig.admin().create_split_table(schema, splits).await.unwrap();
        Self { rig, reference: Reference { families, rows: Default::default() } }
    }

    fn now(&self) -> u64 {
        self.rig.clock.now()
    }

    async fn step(&mut self, step: &Step) -> TestCaseResult {
        self.rig.advance(EPOCH + step.at_ms - self.now());
        match step.operation {
            Operation::Batch(ref mutations) => return self.batch(mutations).await,
            Operation::Get(row, ref query) => return self.get(row, query).await,
            Operation::Scan(ref range, ref query) => return self.scan(range, query).await,
            Operation::Alter(family, retention) => self.alter(family, retention).await,
            Operation::SplitOrMerge { region, merges } => self.split_or_merge(region, merges).await,
            Operation::Flush => self.rig.flush().await,
            Operation::Compact { is_major, leaves_compactions_on } => {
                self.compact(is_major, leaves_compactions_on).await;
            }
            Operation::Restart(ending) => self.rig.restart(ending).await,
        }
        self.compare_everything().await
    }

    async fn batch(&mut self, mutations: &[RowMutation]) -> TestCaseResult {
        let (now, mut batch, mut expected) = (self.now(), Vec::new(), Vec::new());
        for (mutation, check) in mutations.iter().map(|mutation| mutation.build(now)) {
            expected.push(self.reference.apply(&mutation, check.as_ref(), now));
            batch.push(mutation);
        }
        for (result, expected) in self.rig.table().batch(batch).await.into_iter().zip(expected) {
            let outcome = match result {
                Ok(ActionResult::Written(outcome)) => Some(outcome),
                Err(Error::NotACounter { .. } | Error::Overflow { .. }) => None,
                other => return Err(TestCaseError::fail(format!("a write gave {other:?}"))),
            };
            prop_assert_eq!(outcome, expected);
        }
        Ok(())
    }

    async fn get(&self, row: Key, query: &Query) -> TestCaseResult {
        let (get, wanted) = query.build(row, self.now());
        let expected = self.reference.read(get.row(), &wanted, self.now());
        prop_assert_eq!(self.rig.table().get(get).await?, expected);
        Ok(())
    }

    async fn scan(&self, range: &ScanRange, query: &Query) -> TestCaseResult {
        let &ScanRange { ends, is_reverse, limit, fetch_size } = range;
        let (get, wanted) = query.build(ends[0], self.now());
        let mut ends = ends.map(Key::bytes);
        ends.sort();
        let [low, high] = ends;
        let scan = Scan::new().with_query(get.query().clone()).limit(limit).fetch_size(fetch_size);
        let scan = match is_reverse {
            true => scan.reverse().start_after(&high).stop_inclusive(&low),
            false => scan.start(&low).stop(&high),
        };
        let mut expected = self.expected_rows(&wanted);
        expected.retain(|row| (&low[..]..&high[..]).contains(&row.key()));
        if is_reverse {
            expected.reverse();
        }
        expected.truncate(limit as usize);
        prop_assert_eq!(self.rig.table().scan(scan).collect_rows().await?, expected);
        Ok(())
    }

    fn expected_rows(&self, wanted: &Wanted) -> Vec<Row> {
        let keys = self.reference.rows.keys();
        keys.filter_map(|key| self.reference.read(key, wanted, self.now())).collect()
    }

    async fn compare_everything(&self) -> TestCaseResult {
        let time = TimeRange { start: 0, end: u64::MAX };
        let mut expected =
            self.expected_rows(&Wanted { columns: Vec::new(), time, versions: u32::MAX });
        for scan in [Scan::new(), Scan::new().reverse()] {
            let rows = self.rig.table().scan(scan.all_versions()).collect_rows().await?;
            prop_assert_eq!(&rows, &expected);
            expected.reverse();
        }
        Ok(())
    }

    async fn split_or_merge(&self, region: usize, merges: bool) {
        let admin = self.rig.admin();
        let ids: Vec<_> = admin.list_regions("t").await.unwrap().iter().map(|it| it.id).collect();
        let at = region % ids.len();
        let reshaped = match ids.get(at..at + 2).filter(|_| merges) {
            Some(neighbours) => admin.merge_regions(neighbours).await,
            None => admin.split_region(ids[at]).await,
        };
        assert!(matches!(reshaped, Ok(()) | Err(Error::Unsplittable(_))), "{reshaped:?}");
    }

    async fn alter(&mut self, family: Family, retention: Retention) {
        let schema = self.reference.families.iter().find(|schema| schema.name == family).unwrap();
        let schema = retention.applied_to(schema.clone());
        self.rig.admin().modify_family("t", schema.clone()).await.unwrap();
        self.reference.alter(schema, self.now());
    }

    async fn compact(&self, is_major: bool, leaves_compactions_on: bool) {
        let admin = self.rig.admin();
        admin.set_compaction(true).await.unwrap();
        if is_major { admin.major_compact("t").await } else { admin.compact("t").await }.unwrap();
        admin.set_compaction(leaves_compactions_on).await.unwrap();
    }
}

/// Each case has a runtime of its own, which takes the tasks of its connections with it.
#[tokio::main(flavor = "current_thread")]
async fn run_case(steps: &[Step], setup: &Setup) -> TestCaseResult {
    let mut run = Run::new(setup).await;
    for step in steps {
        run.step(step).await?;
    }
    run.compare_everything().await
}

fn check(cases: u32, shape: Shape) {
    let config = contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        // Shrinking returns to the last failing case after each step that passes.
        result_cache: basic_result_cache,
        max_shrink_iters: 100_000,
        max_shrink_time: MAX_SHRINK_TIME_MS,
        ..Config::default()
    });
    // The steps come first so that they shrink first, which makes the later runs short.
    let cases = (shape.steps(), strategies::setup());
    match TestRunner::new(config).run(&cases, |(steps, setup)| run_case(&steps, &setup)) {
        Ok(()) => {}
        Err(TestError::Fail(cause, (steps, setup))) => {
            let lines: Vec<_> = steps.iter().map(|step| format!("{step:?}")).collect();
            panic!("{cause}\n\n{setup:?}\n\nafter {} steps:\n{}", steps.len(), lines.join("\n"));
        }
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn few_cells_with_many_collisions() {
    let shape = Shape {
        rows: 3,
        columns: 2,
        timestamps: 6,
        cells_per_put: 3,
        value_len: 4,
        steps: 500,
        cell_ttls: false,
    };
    check(16, shape);
}

#[test]
fn many_rows_across_blocks() {
    let shape = Shape {
        rows: 400,
        columns: 4,
        timestamps: 4,
        cells_per_put: 6,
        value_len: 400,
        steps: 400,
        cell_ttls: false,
    };
    check(4, shape);
}

#[test]
fn wide_rows_across_runs() {
    let shape = Shape {
        rows: 3,
        columns: 900,
        timestamps: 4,
        cells_per_put: 200,
        value_len: 600,
        steps: 150,
        cell_ttls: false,
    };
    check(4, shape);
}

#[test]
fn deep_columns_across_runs() {
    let shape = Shape {
        rows: 2,
        columns: 3,
        timestamps: 750,
        cells_per_put: 100,
        value_len: 900,
        steps: 150,
        cell_ttls: false,
    };
    check(6, shape);
}

#[test]
fn cells_with_ttls_of_their_own() {
    let shape = Shape {
        rows: 2,
        columns: 2,
        timestamps: 6,
        cells_per_put: 2,
        value_len: 4,
        steps: 500,
        cell_ttls: true,
    };
    check(8, shape);
}
