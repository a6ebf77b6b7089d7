//! The steps of a load, one by one, among the other things that a region does.

use std::time::Duration;

use bytes::Bytes;
use minke::model::bulk::PartTerms;
use minke::rpc::message::{BeginPart, LoadRequest, LoadResponse, LoadStep, Request, Response};
use minke::storage::disk::Operation;
use minke::{
    Condition, CoprocessorSpec, Delete, Error, Get, KeyRange, Quota, Result, Scan, TableChange,
};

use super::{BULK, import, indexed, lines, loaded, schema, with_table};
use crate::coprocessors::Script;
use crate::faults::{Gate, fail};
use crate::protocol::call_once;
use crate::rig::{EPOCH, Ending, Rig, eventually, put, text, versions};
use crate::settle::future_stays_pending;

/// The first region of `t`.
struct Loader {
    address: String,
    region: u64,
}

fn bytes(text: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut bytes, mut len) = (Vec::new(), text.as_ref().len());
    while len > 0x7F {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    [&bytes, &[len as u8][..], text.as_ref()].concat()
}

fn cell(family: &str, qualifier: &str, timestamp: Option<u64>, value: &str) -> Vec<u8> {
    let (tag, timestamp) = timestamp.map_or((0, vec![]), |it| (0x80, it.to_le_bytes().into()));
    [vec![tag], bytes(family), bytes(qualifier), timestamp, bytes(value)].concat()
}

fn row(key: &str, cells: &[Vec<u8>]) -> Vec<u8> {
    [bytes(key), bytes(cells.concat())].concat()
}

/// As a line of [`lines`] makes it.
fn whole(key: &str) -> Vec<u8> {
    row(key, &[cell("f", "q", None, key), cell("g", "q", None, key)])
}

impl Loader {
    async fn of(rig: &Rig) -> Self {
        let region = rig.admin().list_regions("t").await.unwrap()[0].id;
        Self { address: rig.server().address().to_string(), region }
    }

    async fn take(&self, step: LoadStep) -> Result<LoadResponse> {
        let request = Request::Load(LoadRequest { region: self.region, step });
        match call_once(&self.address, &request).await? {
            Response::Load(response) => Ok(response),
            other => panic!("{other:?}"),
        }
    }

    async fn ask_to_begin(&self, load: u128) -> Result<LoadResponse> {
        let (families, keys) = (vec!["f".into(), "g".into()], KeyRange::after("0"));
        self.take(LoadStep::Begin(BeginPart { load, families, keys, row: "1".into() })).await
    }

    async fn begin(&self, load: u128) -> PartTerms {
        loop {
            match self.ask_to_begin(load).await {
                Ok(LoadResponse::Begun(terms)) => return terms,
                Err(Error::Busy(_)) => tokio::task::yield_now().await,
                other => panic!("{other:?}"),
            }
        }
    }

    async fn append(&self, terms: &PartTerms, chunk: u64, rows: Vec<u8>) -> Result<()> {
        self.take(LoadStep::Append { part: terms.part, chunk, rows: rows.into() }).await.map(drop)
    }

    /// A part of one chunk.
    async fn staged(&self, load: u128, rows: Vec<u8>) -> PartTerms {
        let terms = self.begin(load).await;
        self.append(&terms, 0, rows).await.map(|()| terms).unwrap()
    }

    async fn attach(&self, terms: &PartTerms) -> Result<()> {
        self.take(LoadStep::Attach { part: terms.part, chunks: 1, end: None }).await.map(drop)
    }
}

async fn until_no_part(rig: &Rig) {
    eventually("the part was gone", async || {
        let status = rig.admin().status().await.unwrap();
        status.tasks.is_empty() && rig.files("store").is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_bad_chunk_is_refused_with_its_part() {
    let rig = Rig::with(|it| (it.max_cell_size, it.flush_size) = (1 << 10, 4 << 10)).await;
    rig.admin().create_split_table(schema().family("h"), &["m"]).await.unwrap();
    let loader = Loader::of(&rig).await;
    let at = |qualifier, timestamp| cell("f", qualifier, Some(timestamp), "");
    let mut delete = at("q", 1);
    delete[0] |= 4;
    let full: Vec<_> = (1000..2000).flat_map(|key| whole(&key.to_string())).collect();
    for (chunks, cause) in [
        (vec![whole("2"), whole("1")], "'1': it is out of order"),
        (vec![whole("1"), whole("1")], "its cells are out of order"),
        (vec![whole("0")], "outside the keys"),
        (vec![whole("m")], "outside the keys"),
        (vec![whole("")], "cannot be empty"),
        (vec![row(&"1".repeat(65_537), &[at("q", 1)])], "the row key is too large"),
        (vec![row("1", &[at("r", 1), at("q", 1)])], "its cells are out of order"),
        (vec![row("1", &[at("q", 1), at("q", 2)])], "its cells are out of order"),
        (vec![row("1", &[at("q", 1)]), row("1", &[at("q", 1)])], "its cells are out of order"),
        (vec![row("1", &[at("q", i64::MAX as u64)])], "a timestamp cannot exceed"),
        (vec![row("1", &[at(&"q".repeat(65_537), 1)])], "a qualifier is too large"),
        (vec![row("1", &[cell("f", "", None, &"v".repeat(1025))])], "a cell is too large"),
        (vec![row("1", &[cell("x", "", None, "")])], "no column family 'x'"),
        (vec![row("1", &[cell("h", "", None, "")])], "did not name"),
        (vec![row("1", &[delete])], "not a list of puts"),
        (vec![row("1", &[])], "not a list of puts"),
        (vec![whole("1")[..9].into()], "malformed"),
        (vec![full, whole("3")], "its part is full"),
    ] {
        let (terms, mut outcome) = (loader.begin(1).await, Ok(()));
        for (number, chunk) in (0..).zip(chunks) {
            outcome.unwrap();
            outcome = loader.append(&terms, number, chunk).await;
        }
        let error = outcome.expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}, wanted: {cause}");
        assert!(loader.attach(&terms).await.is_err());
    }
    // A chunk is missing; a row lies past the end.
    for (chunks, end) in [(2, None), (1, Some(Bytes::from("1")))] {
        let part = loader.staged(1, whole("1")).await.part;
        let attached = loader.take(LoadStep::Attach { part, chunks, end }).await;
        assert!(matches!(attached, Err(Error::Invalid(_))), "{attached:?}");
    }
    until_no_part(&rig).await;
}

#[tokio::test]
async fn a_damaged_chunk_is_refused_or_reads_back_in_order() {
    let (rig, table) = with_table(&[]).await;
    let (loader, mut random) = (Loader::of(&rig).await, fastrand::Rng::with_seed(1));
    let versions = [cell("f", "q", Some(9), "a"), cell("f", "q", Some(8), "b")];
    let mut attached = 0;
    for load in 0..200 {
        let (terms, mut chunk) =
            (loader.begin(load).await, [whole("1"), row("2", &versions), whole("3")].concat());
        let at = random.usize(..chunk.len());
        chunk[at] = random.u8(..);
        match loader.append(&terms, 0, chunk).await {
            Ok(()) => attached += loader.attach(&terms).await.map(|()| 1).unwrap(),
            Err(error) => assert!(!error.is_transient(), "{error}"),
        }
    }
    assert!((20..180).contains(&attached), "{attached}");
    rig.admin().major_compact("t").await.unwrap();
    let rows = table.scan(Scan::new().all_versions()).collect_rows().await.unwrap();
    assert!(rows.is_sorted_by(|one, next| one.key() < next.key()));
}

#[tokio::test]
async fn a_step_that_is_repeated_and_a_second_run_add_nothing() {
    let (rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let (first, second) = (loader.staged(1, whole("1")).await, loader.staged(1, whole("1")).await);
    loader.append(&first, 0, whole("1")).await.unwrap();
    loader.attach(&first).await.unwrap();
    for terms in [first, second] {
        assert!(matches!(loader.attach(&terms).await, Err(Error::Unavailable(_))));
    }
    assert!(matches!(loader.ask_to_begin(1).await, Ok(LoadResponse::LoadedUpTo(None))));
    assert_eq!(loaded(&table).await, ["1"]);
    eventually("the second's files were gone", async || rig.files("store").len() == 2).await;
}

#[tokio::test]
async fn a_region_remembers_its_last_64_loads() {
    let (rig, _) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    for load in 0..65 {
        loader.attach(&loader.staged(load, Vec::new()).await).await.unwrap();
    }
    assert!(matches!(loader.ask_to_begin(1).await, Ok(LoadResponse::LoadedUpTo(None))));
    assert!(matches!(loader.ask_to_begin(0).await, Ok(LoadResponse::Begun(_))));
}

#[tokio::test]
async fn parts_share_bounded_memory_and_an_abandoned_one_gives_it_back() {
    let (rig, table) = with_table(&[]).await;
    let (loader, mut parts) = (Loader::of(&rig).await, Vec::new());
    while let Ok(LoadResponse::Begun(terms)) = loader.ask_to_begin(1).await {
        loader.append(&terms, 0, whole("1")).await.unwrap();
        parts.push(terms);
    }
    // A tenth of 256 MiB, at 4 MiB for each of two files.
    assert_eq!(parts.len(), 3);
    // A lock keeps one from being attached once its files are written.
    let _lock = table.lock_row("1", Duration::from_secs(5)).await.unwrap();
    assert!(matches!(loader.attach(&parts[0]).await, Err(Error::RowLocked(_))));
    assert_eq!(rig.files("store").len(), 2);

    rig.advance(15_000);
    loader.take(LoadStep::Renew { part: parts[1].part }).await.unwrap();
    rig.advance(15_000);
    eventually("the files were gone", async || rig.files("store").is_empty()).await;
    loader.begin(2).await;
    assert!(loader.attach(&parts[0]).await.is_err());
    loader.attach(&parts[1]).await.unwrap();
}

#[tokio::test]
async fn a_load_waits_for_compactions_before_writes_have_to() {
    let (rig, table) = with_table(&[]).await;
    let (loader, (gate, state)) = (Loader::of(&rig).await, Gate::new());
    rig.disk.intercept(move |operation, name| {
        let is_load = std::thread::current().name() == Some("minke-load");
        if operation == Operation::Create && name.ends_with("store") && !is_load {
            state.pass();
        }
        Ok(())
    });
    for load in 0..24 {
        loader.attach(&loader.staged(load, whole("1")).await).await.unwrap();
    }
    let refusal = loader.ask_to_begin(24).await.unwrap_err();
    assert_eq!(refusal, Error::Busy("compactions are behind".into()));
    table.put(put("2", "")).await.unwrap();
    drop(gate);
    loader.begin(24).await;
}

#[tokio::test]
async fn a_delete_on_its_way_to_the_log_comes_before_the_part_after_a_crash_too() {
    let (mut rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, whole("1")).await;
    let gate = Gate::on_log_sync(&rig);
    let deleting = tokio::spawn(async move { table.delete(Delete::row("1")).await });
    gate.reached().await;
    let mut attaching = Box::pin(loader.attach(&terms));
    assert!(future_stays_pending(&mut attaching).await);
    drop(gate);
    attaching.await.and(deleting.await.unwrap()).unwrap();
    assert_eq!(loaded(&rig.table()).await, ["1"]);
    rig.restart(Ending::PowerCut(1)).await;
    rig.at_each_stage(async |_| assert_eq!(loaded(&rig.table()).await, ["1"])).await;
}

#[tokio::test]
async fn a_write_during_the_commit_is_judged_with_the_part_in_view() {
    let (rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, whole("1")).await;
    let gate = Gate::on(&rig, Operation::Create, "manifest");
    let attaching = tokio::spawn(async move { loader.attach(&terms).await });
    gate.reached().await;
    assert_eq!(loaded(&table).await, [""; 0]);
    let mut putting = Box::pin(table.check_and_put(Condition::absent("f", "q"), put("1", "new")));
    assert!(future_stays_pending(&mut putting).await);
    drop(gate);
    assert_eq!((putting.await, attaching.await.unwrap()), (Ok(false), Ok(())));
}

#[tokio::test]
async fn a_commit_that_fails_is_reported_and_counts_only_once_it_is_through() {
    let (rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, whole("1")).await;
    fail(&rig, Operation::Create, "manifest");
    assert!(matches!(loader.attach(&terms).await, Err(Error::Storage(_))));
    assert!(matches!(loader.ask_to_begin(1).await, Err(Error::Busy(_))));
    rig.disk.stop_intercepting();
    table.put(put("z", "")).await.unwrap();
    assert_eq!(loaded(&table).await, ["1"]);
}

#[tokio::test]
async fn a_part_is_a_version_of_its_own_while_the_clock_stands_still() {
    let (mut rig, table) = with_table(&[]).await;
    table.put(put("1", "before")).await.unwrap();
    rig.flush().await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, row("1", &[cell("f", "q", None, "loaded")])).await;
    loader.attach(&terms).await.unwrap();
    rig.restart(Ending::PowerCut(1)).await;
    rig.table().put(put("1", "after")).await.unwrap();
    let versions = versions(&rig.table(), "1").await;
    assert_eq!(versions[1..], [format!("loaded@{}", EPOCH + 1), format!("before@{EPOCH}")]);
    assert_eq!(text(&rig.table(), "1").await.unwrap(), "after");
}

#[tokio::test]
async fn a_part_waits_only_for_the_locks_on_its_own_rows() {
    let (rig, table) = with_table(&[]).await;
    let (loader, lease) = (Loader::of(&rig).await, Duration::from_secs(60));
    let terms = loader.staged(1, [whole("1"), whole("3")].concat()).await;
    let _other = table.lock_row("2", lease).await.unwrap();
    let own = table.lock_row("3", lease).await.unwrap();
    assert_eq!(loader.attach(&terms).await, Err(Error::RowLocked("3".into())));
    own.unlock().await.unwrap();
    loader.attach(&terms).await.unwrap();
}

#[tokio::test]
async fn the_cleaner_spares_the_entries_of_a_part_that_is_not_attached_yet() {
    let (rig, table) = with_table(&[]).await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    let (loader, admin) = (Loader::of(&rig).await, rig.admin());
    let terms = loader.staged(1, whole("1")).await;
    assert_eq!(rig.connection.table("t#f.q").count(Scan::new()).await, Ok(1));
    let mut cleaning = Box::pin(admin.clean_index("t", "f", "q"));
    assert!(future_stays_pending(&mut cleaning).await);
    loader.attach(&terms).await.unwrap();
    assert_eq!(cleaning.await, Ok(0));
    assert_eq!(indexed(&table).await, ["1"]);
}

#[tokio::test]
async fn an_older_version_has_its_entry_too() {
    let (rig, table) = with_table(&[]).await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    let loader = Loader::of(&rig).await;
    let cells = [cell("f", "q", Some(2), "new"), cell("f", "q", Some(1), "old")];
    loader.attach(&loader.staged(1, row("1", &cells)).await).await.unwrap();
    table.delete(Delete::new("1").newest_version("f", "q")).await.unwrap();
    assert_eq!(indexed(&table).await, ["1"]);
}

#[tokio::test]
async fn a_part_from_before_an_index_was_made_is_not_attached() {
    let (rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, whole("1")).await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    assert!(matches!(loader.attach(&terms).await, Err(Error::Unavailable(_))));
    assert!(!table.exists(Get::new("1")).await.unwrap());
    until_no_part(&rig).await;
}

#[tokio::test]
async fn a_table_that_is_observed_read_only_or_disabled_refuses() {
    let rig = Rig::with(|config| Script::default().register(config)).await;
    let admin = rig.admin();
    admin.create_table(schema().coprocessor(CoprocessorSpec::named("probe"))).await.unwrap();
    import(&rig, BULK, &lines(1)).failed_with("would bypass it; import without --bulk");
    admin.alter_table("t", [TableChange::ReadOnly(true)]).await.unwrap();
    import(&rig, BULK, &lines(1)).failed_with("table 't' is read-only");
    assert_eq!(loaded(&rig.table()).await, [""; 0]);
    admin.disable_table("t").await.unwrap();
    import(&rig, BULK, &lines(1)).failed_with("table 't' is disabled");
}

#[tokio::test]
async fn a_namespace_that_is_out_of_space_refuses() {
    let (rig, table) = with_table(&[]).await;
    import(&rig, BULK, &lines(1000)).succeeded();
    rig.admin().set_quota("default", Quota::Space, Some(1000)).await.unwrap();
    eventually("it was full", async || table.put(put("z", "")).await.is_err()).await;
    import(&rig, BULK, &lines(1)).failed_with("takes only deletes");
}

#[tokio::test]
async fn a_table_cannot_raise_the_size_of_parts_and_a_quota_lowers_it() {
    let rig = Rig::with(|it| it.flush_size = 1 << 20).await;
    rig.admin().create_table(schema().memstore_flush_size(1 << 40)).await.unwrap();
    let loader = Loader::of(&rig).await;
    assert_eq!(loader.begin(1).await.most_bytes, 4 << 20);
    rig.admin().set_quota("default", Quota::Space, Some(1 << 20)).await.unwrap();
    assert_eq!(loader.begin(2).await.most_bytes, 64 << 10);
}

#[tokio::test]
async fn a_cell_that_a_put_with_a_ttl_evicts_while_its_part_is_sent_never_shows() {
    let (rig, table) = with_table(&[]).await;
    let loader = Loader::of(&rig).await;
    let terms = loader.staged(1, whole("1")).await;
    rig.advance(5);
    let brief = minke::Put::new("1").cell("g", "q", "brief").ttl(Duration::from_secs(1));
    table.put(brief).await.unwrap();
    loader.attach(&terms).await.unwrap();
    rig.advance(2000);
    eventually("only the file of `f` was left, or the evicted cell showed", async || {
        let row = table.get(Get::new("1").family("g")).await.unwrap();
        assert_eq!(row, None);
        rig.admin().status().await.unwrap().store_files == 1
    })
    .await;
}
