//! Coverage-guided fuzzing of what parses outside input. `scripts/check/fuzz` builds and runs it.
//! Whatever parses is also run on a few rows, since a request that is well formed can still be
//! absurd.

#![no_main]

use std::sync::{Arc, LazyLock};

use minke::catalog::Catalog;
use minke::rpc::frame::{HEADER_LEN, Header};
use minke::rpc::message::{Request, Response};
use minke::runtime::clock::ManualClock;
use minke::storage::Engine;
use minke::storage::disk::SimulatedDisk;
use minke::storage::memstore::{Memstore, RowKey, RowMap};
use minke::storage::read::{Access, FilteredReader, Step, View};
use minke::storage::write::evaluate::{Effect, Moment, Unpublished, evaluate};
use minke::{Action, FamilySchema, KeyRange, Mutation, Put, Query, Scan, TableSchema, codec};

static VIEW: LazyLock<View> = LazyLock::new(|| {
    let (disk, clock) = (Arc::new(SimulatedDisk::default()), Arc::new(ManualClock::default()));
    let memstores = vec![Memstore::new(&Engine::new(disk, clock, 0, usize::MAX).memstores)];
    let schema = TableSchema::new("t").family(FamilySchema::new("f").versions(3)).family("g");
    let mut catalog = Catalog::default();
    catalog.create_table(schema, Vec::new(), 1).unwrap();
    let region = catalog.table("t").unwrap().regions().next().unwrap();
    let view = View { region, memstores, files: vec![Vec::new(); 2], filters: None };
    for key in ["a", "r", "ra"] {
        let put = Put::new(key).cell_at("f", "q", 1, "old").cell("f", "q", "v").cell("g", "", 7i64);
        let mut rows = RowMap::default();
        let changes = mutate(&view, &put.into()).unwrap().changes;
        rows.add(RowKey::from_slice(key.as_bytes()), changes, &view.region.table);
        view.memstores[0].apply(rows, &view.region.table);
    }
    view
});

fn mutate(view: &View, mutation: &Mutation) -> Step<Effect> {
    mutation.validate()?;
    let moment = Moment { timestamp: 5, now: 5, max_cell_size: 1 << 20, newest_with_ttl: Some(5) };
    evaluate(view, &Unpublished::new, mutation, moment, &mut Access::BLOCKING.clone())
}

fn scan(mut range: KeyRange, reverse: bool, query: &Query, progress: &[u64]) -> Step<()> {
    let mut rows =
        FilteredReader::scan(&VIEW, (&mut range, reverse), query, progress, 5, Access::BLOCKING)?;
    while rows.next_row(&mut range)? {
        while rows.next_cell()?.is_some() {}
    }
    Ok(())
}

fn frame(bytes: &[u8]) {
    let _ = Header::peek(bytes).map(|header| header.check());
    let body = bytes.get(HEADER_LEN..).unwrap_or_default();
    // Showing a response goes through all its cells.
    let _ = format!("{:?}", codec::decode::<minke::Result<Response>>(body));
    match codec::decode(body) {
        Ok(Request::Scan(it)) => {
            drop(scan(it.rest.range, it.reverse, &it.query, &it.rest.progress))
        }
        Ok(Request::Batch(batch)) => batch.actions.iter().for_each(|routed| match &routed.action {
            Action::Get(get) => drop(scan(KeyRange::prefix(get.row()), false, get.query(), &[])),
            Action::Mutate(mutation) => drop(mutate(&VIEW, mutation)),
        }),
        _ => {}
    }
}

fn filter(bytes: &[u8]) {
    if let Ok(filter) = minke::filter::language::parse(bytes).map_err(|error| error.to_string()) {
        let query = Scan::new().versions(2).filter(&filter).query().clone();
        [false, true]
            .into_iter()
            .for_each(|reverse| drop(scan(KeyRange::default(), reverse, &query, &[])));
    }
}

fn shell(bytes: &[u8]) {
    let _ = minke::shell::check_syntax(bytes);
}

static PARSER: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("PARSER").as_deref() {
    Ok("frame") => frame,
    Ok("filter") => filter,
    Ok("shell") => shell,
    Ok("hbase") => minke::fuzz_hbase,
    _ => panic!("set PARSER to frame, filter, shell or hbase"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| PARSER(bytes));
