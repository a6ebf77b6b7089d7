//! No message and no stored format changes without a new protocol version.
//!
//! `tests/fixtures/protocol/N.txt` records version N: the definition of every type that is
//! serialized, the stamp of every kind of file, and checksums of sample messages and files, which
//! cover the encodings that are written by hand.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use minke::rpc::frame;
use minke::rpc::message::{AdminRequest, Batch, Request, Response, RoutedAction, Sender};
use minke::version::Versions;
use minke::{
    Action, BloomFilter, Compression, Delete, FamilySchema, Get, Increment, Put, TableSchema,
};
use regex::Regex;

use crate::formats::fixtures;
use crate::layers::rust_files;
use crate::protocol::call_once;
use crate::rig::{Ending, Rig};

/// The folders of `src/` whose serialized types reach another node, a client or storage.
const FOLDERS: [&str; 6] = ["backup", "catalog", "cluster", "model", "rpc", "storage"];

/// Each definition on one line, without its comments, and whichever file it is in.
fn definitions() -> BTreeSet<String> {
    let pattern = |text| Regex::new(text).unwrap();
    let comment = pattern(r"(?m)^\s*//.*\n");
    let serialized = pattern(
        r"(?ms)^ *#\[derive\([^)]*\b(?:Serialize|Deserialize)\b[^)]*\)\]\n(.*?(?:;|^ *\}))$",
    );
    let stamp = pattern(r"const (\w+: Format = [^;]*);");
    let named_enum = pattern(r"(?ms)^named_enum! \{(.*?)^\}");
    let noise =
        pattern(r"\bpub(\(\w+\))? |#\[(non_exhaustive|default|doc\(hidden\)|error\(.*\))\]");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = BTreeSet::new();
    for file in FOLDERS.iter().flat_map(|folder| rust_files(source.join(folder))) {
        let code = fs::read_to_string(file).unwrap();
        let code = comment.replace_all(&code, "");
        for item in [&serialized, &stamp, &named_enum].iter().flat_map(|it| it.captures_iter(&code))
        {
            let item = noise.replace_all(&item[1], "");
            found.insert(item.split_whitespace().collect::<Vec<_>>().join(" "));
        }
    }
    found
}

fn sample(name: &str, bytes: &[u8]) -> String {
    format!("sample {name}: {} bytes, CRC {:08x}", bytes.len(), crc_fast::crc32_iscsi(bytes))
}

/// The requests are sent bare, since the client would put random ids in them.
async fn samples() -> Vec<String> {
    let mut rig = Rig::with(|config| config.tick *= 10_000).await;
    let (address, mut frames) = (rig.server().address().to_string(), Vec::new());
    let mut call = async |request: Request| {
        let response = call_once(&address, &request).await.unwrap();
        frame::write(0, &(&request, &response), &mut frames).unwrap();
        response
    };
    let family =
        FamilySchema::new("f").compression(Compression::None).bloom_filter(BloomFilter::RowCol);
    let schema = TableSchema::new("t").family(family.versions(2));
    call(Request::Admin { id: 1, request: AdminRequest::Create { schema, split_keys: vec![] } })
        .await;
    let locate = Request::Locate { table: "t".into(), range: Default::default() };
    let Response::Locate(locations) = call(locate).await else { panic!("no locations") };
    let actions: [Action; 6] = [
        Put::new("a").cell("f", "q", "new").cell_at("f", "q", 5, "old").into(),
        Put::new("b").cell("f", "q", "brief").ttl(std::time::Duration::from_secs(9)).into(),
        Increment::new("c").column("f", "n", 3).into(),
        Delete::new("a").version("f", "q", 5).into(),
        Delete::row("d").into(),
        Get::new("a").column("f", "q").into(),
    ];
    for (write_number, action) in (1..).zip(actions) {
        let region = locations.regions[0].region;
        let actions = vec![RoutedAction { region, write_number, action, lock: None }];
        call(Request::Batch(Batch { sender: Sender { client: 1, ..Sender::default() }, actions }))
            .await;
    }
    let mut files = rig.disk.files();
    files.retain(|name, _| name.ends_with(".log"));
    rig.flush().await;
    rig.stop(Ending::Killed);
    let is_sampled =
        |name: &str| [".store", ".manifest", ".catalog"].iter().any(|it| name.ends_with(it));
    files.extend(rig.disk.files().into_iter().filter(|(name, _)| is_sampled(name)));
    // A log is filled with zeros ahead of its records.
    let written = |bytes: &[u8]| bytes.iter().rposition(|it| *it != 0).map_or(0, |at| at + 1);
    let files = files.iter().filter(|(_, bytes)| written(bytes) > 0);
    let files = files.map(|(name, bytes)| sample(name, &bytes[..written(bytes)]));
    files.chain([sample("messages", &frames)]).collect()
}

#[tokio::test]
async fn messages_and_formats_are_those_that_the_protocol_version_records() {
    let Versions { oldest, newest } = Versions::CURRENT;
    assert_eq!(oldest, (newest - 1).max(3), "a build also speaks the version before its own");
    let name = format!("{newest}.txt");
    let (record, path) = (fixtures("protocol").join(&name), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let recorded = fs::read_to_string(&record).unwrap_or_default();
    let recorded: BTreeSet<_> = recorded.lines().map(String::from).collect();
    let mut actual = definitions();
    actual.extend(samples().await);
    if actual != recorded {
        let lines: Vec<_> = actual.iter().map(|line| format!("{line}\n")).collect();
        fs::write(path.join(&name), lines.concat()).unwrap();
        panic!(
            "these are no longer as version {newest} records them: {:#?}\nand these are new: {:#?}\n\
             If version {newest} has been released, raise Versions::CURRENT as CONTRIBUTING.md says. \
             If not, or if no bytes have changed, copy {} to {}",
            Vec::from_iter(recorded.difference(&actual)),
            Vec::from_iter(actual.difference(&recorded)),
            path.join(&name).display(),
            record.display(),
        );
    }
}
