//! What the heat map makes of different designs of row key.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use minke::keys::Salt;
use minke::meters::traffic::Traffic;
use minke::model::heat::{HeatKind, HeatMap, HeatWindow, TrafficQuery};
use minke::rpc::message::{AdminRequest, Request, Response};
use minke::runtime::clock::{Clock, ManualClock};
use minke::{Get, ToBytes};

use super::{Page, rig};
use crate::protocol::call_once;
use crate::rig::{EPOCH, Rig, put};
use crate::settle::ticks;

async fn write<K: ToBytes>(rig: &Rig, keys: impl IntoIterator<Item = K>) {
    let written = rig.table().batch(keys.into_iter().map(|key| put(key, "v"))).await;
    assert!(written.iter().all(Result::is_ok));
}

async fn map(rig: &Rig, window: HeatWindow, kind: HeatKind) -> HeatMap {
    let request = AdminRequest::Heat { table: "t".into(), window, kind };
    match call_once(&rig.server().address().to_string(), &Request::Admin { id: 0, request }).await {
        Ok(Response::Heat(map)) => map,
        other => panic!("{other:?}"),
    }
}

fn total(map: &HeatMap) -> f32 {
    map.requests.iter().flatten().sum::<f32>().round()
}

/// For each column with any load, the band with the strongest colour and that colour, from 1 to 8.
fn hottest(page: &Page) -> Vec<(u32, u32)> {
    let number = |rect: &str, start| -> u32 {
        rect.split_once(start).unwrap().1.split('\'').next().unwrap().parse().unwrap()
    };
    let rects = page.between("<rect x=", "<title>");
    let columns = rects.chunk_by(|one, other| number(one, "'") == number(other, "'"));
    let cell = |rect: &&str| (number(rect, "y='"), number(rect, "class='h"));
    columns.map(|rects| rects.iter().map(cell).max_by_key(|it| it.1).unwrap()).collect()
}

/// One region, written to for 50 s: by the second, and in four columns.
async fn pages_of<K: ToBytes>(key: impl Fn(u64) -> K) -> [Page; 2] {
    let rig = rig().await;
    rig.create("f").await;
    for second in 0..50 {
        write(&rig, (second * 200..).take(200).map(&key)).await;
        rig.advance(1000);
    }
    let page =
        async |window| Page::of(rig.server(), &format!("/table?name=t&window={window}")).await;
    [page("1m").await, page("15m").await]
}

#[tokio::test]
async fn rising_keys_are_a_stripe_a_hot_row_is_a_line_and_salted_keys_are_cool() {
    let [rising, coarse] = pages_of(|number| format!("{}", EPOCH + number)).await;
    rising.says("Hot spot");
    let (bands, shades): (Vec<_>, Vec<_>) = hottest(&rising).into_iter().unzip();
    assert!(bands.is_sorted() && bands[0] < 2 && bands[49] > 36, "{bands:?}");
    assert!(shades.iter().all(|&shade| shade >= 5), "{shades:?}");
    assert!(rising.rows("load").is_empty());
    coarse.says("Hot spot The busiest quarter of the rows");

    let scattered = |number: u64| format!("{:05}", number * 3091 % 10_000);
    let [one, _] = pages_of(|it| if it % 2 == 0 { "05000!".into() } else { scattered(it) }).await;
    one.says("Hot spot");
    let cells = hottest(&one);
    assert!(
        cells.iter().all(|&cell| cell == (cells[0].0, 6)) && (19..21).contains(&cells[0].0),
        "{cells:?}"
    );
    assert_eq!(one.rows("load"), [["05000!", "50%"]]);

    let salt = Salt::new(256).unwrap();
    let [salted, coarse] = pages_of(|number| salt.key(format!("{}", EPOCH + number))).await;
    salted.says("Spread out");
    assert!(!coarse.text().contains("Hot spot"));
    let cells = hottest(&salted);
    assert!(cells.len() == 50 && cells.iter().all(|&(_, shade)| shade <= 3), "{cells:?}");
}

#[tokio::test]
async fn a_row_that_has_just_become_hot_is_not_averaged_away() {
    let rig = rig().await;
    rig.create("f").await;
    let scattered = |number: u64| format!("{:05}", number * 3091 % 10_000);
    let page = async |query| Page::of(rig.server(), &format!("/table?name=t{query}")).await;
    for step in 0..20 {
        write(&rig, (step * 200..).take(200).map(scattered)).await;
        rig.advance(15_000);
    }
    page("").await.says("Spread out");

    for second in 0..5 {
        let key = |it| if it % 5 < 2 { "05000!".into() } else { scattered(it) };
        write(&rig, (second * 50..).take(50).map(key)).await;
        rig.advance(1000);
    }
    for query in ["", "&window=1m", "&window=15m", "&window=24h"] {
        page(query).await.says("Hot spot");
    }
    assert_eq!(page("").await.rows("load")[0][0], "05000!");
}

#[tokio::test]
async fn the_key_axis_follows_the_rows_wherever_they_are_kept() {
    let rig = Rig::with(|config| config.flush_size = 64 << 20).await;
    rig.create(minke::FamilySchema::new("f").block_size(1024)).await;
    // Three quarters of the rows are in a sliver of the key space.
    write(&rig, (0..9000).map(|number| format!("a/long/path/{number:05}"))).await;
    write(&rig, (0..3000).map(|number| format!("{}{number:04}", ['b', 'x'][number % 2]))).await;
    rig.advance(120_000);
    rig.table().batch((0..100).map(|_| Get::new("zz"))).await;
    rig.advance(1000);

    let check = async |stage: &str| {
        let map = map(&rig, HeatWindow::Minute, HeatKind::All).await;
        let dense = map.bands.iter().filter(|key| key.starts_with(b"a/")).count();
        assert!(map.bands.len() == 40 && (29..=31).contains(&dense), "{stage}: {:?}", map.bands);
        assert_eq!(map.requests[59][39], total(&map), "{stage}");
        assert!(total(&map) > 0.0, "{stage}");
    };
    rig.at_each_stage(check).await;
    for key in ["a/long/path/02000", "b"] {
        rig.admin().split_table_at("t", key).await.unwrap();
    }
    check("split").await;
}

#[tokio::test]
async fn history_coarsens_for_a_day_and_tells_reads_from_writes() {
    let rig = rig().await;
    rig.create("f").await;
    for _ in 0..3 {
        write(&rig, 0..200i32).await;
        rig.table().batch((0..100i32).map(Get::new)).await;
        rig.advance(1000);
    }
    for (kind, requests) in [(HeatKind::Reads, 300.0), (HeatKind::Writes, 600.0)] {
        assert_eq!(total(&map(&rig, HeatWindow::Minute, kind).await), requests);
    }
    let shown = async || Page::of(rig.server(), "/table?name=t").await;
    shown().await.says("1 s a column");

    for (shortest, minutes) in [(0, 0), (1, 2), (2, 20), (3, 180), (4, 24 * 60)] {
        rig.advance(minutes * 60_000);
        ticks(3).await;
        for (index, window) in HeatWindow::ALL.into_iter().enumerate() {
            let expected = if index >= shortest { 900.0 } else { 0.0 };
            assert_eq!(total(&map(&rig, window, HeatKind::All).await), expected, "{window:?}");
        }
        if shortest == 1 {
            shown().await.says("15 s a column");
        }
    }

    write(&rig, ["secret"]).await;
    rig.advance(1000);
    rig.admin().truncate_table("t", false).await.unwrap();
    assert!(map(&rig, HeatWindow::Day, HeatKind::All).await.bands.is_empty());
}

fn recorder(budget: usize) -> (Traffic, Arc<ManualClock>) {
    fastrand::seed(1);
    let clock = Arc::new(ManualClock::default());
    clock.set(EPOCH);
    (Traffic::new(clock.clone(), budget), clock)
}

fn requests(traffic: &Traffic, clock: &ManualClock, window: HeatWindow) -> Vec<f32> {
    let (end, kind) = (clock.now() / 1000, HeatKind::All);
    let query = TrafficQuery { table_id: 0, window, kind, end, keys: 256 };
    traffic.columns(&query).iter().map(|column| column.total()).collect()
}

#[test]
fn sampling_keeps_up_with_a_rate_that_leaps_and_falls() {
    let (traffic, clock) = recorder(1 << 20);
    let rates = [10, 300_000, 300_000, 50, 50, 50];
    for rate in rates {
        let table = traffic.of(0);
        (0..rate).for_each(|number: u32| table.note(&number.to_be_bytes(), true));
        clock.advance(Duration::from_secs(1));
        traffic.tick(&HashSet::from([0]));
    }
    let found = &requests(&traffic, &clock, HeatWindow::Minute)[54..];
    assert_eq!([found[0], found[5]], [10.0, 50.0]);
    assert!(found[1..3].iter().all(|it| (260e3..340e3).contains(it)), "{found:?}");
}

#[test]
fn long_keys_of_many_tables_stay_within_the_budget() {
    const BUDGET: usize = 1 << 20;
    let (traffic, clock) = recorder(BUDGET);
    let (tables, mut key) = (HashSet::from_iter(0..8), vec![0; 60_000]);
    for _ in 0..40 {
        for table in tables.iter().map(|&id| traffic.of(id)) {
            for _ in 0..100 {
                fastrand::fill(&mut key[..8]);
                table.note(&key, false);
            }
        }
        clock.advance(Duration::from_secs(1));
        traffic.tick(&tables);
        assert!(traffic.memory() <= BUDGET);
    }
    // Detail has gone, and no request.
    let total: f32 = requests(&traffic, &clock, HeatWindow::Day).iter().sum();
    assert_eq!(total.round(), 4000.0);
    traffic.tick(&HashSet::new());
    assert_eq!(traffic.memory(), 0);
}
