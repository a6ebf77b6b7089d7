//! The one-way rule: a folder of `src/` uses only the folders that `docs/architecture.md` lists
//! above it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// A program that has only the client is built without these, and without what depends on them.
const SERVER_ONLY: [&str; 2] = ["storage", "catalog"];
const CLIENT: [&str; 2] = ["rpc", "client"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The folders in the order of the table in the architecture guide.
fn layers() -> Vec<String> {
    let guide = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| `([a-z]+)/` \|").unwrap();
    row.captures_iter(&guide).map(|it| it[1].to_owned()).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

pub fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    match path.is_dir() {
        true => entries(&path).flat_map(rust_files).collect(),
        false => {
            path.extension().is_some_and(|it| it == "rs").then_some(path).into_iter().collect()
        }
    }
}

/// The names in the crate's root that code refers to. `depth` is the number of modules between the
/// root and that code. Comments may link to anything.
fn used_names(code: &str, depth: usize) -> BTreeSet<String> {
    let escape = format!("(?:crate::|(?:super::){{{depth}}})");
    let path = Regex::new(&format!(r"{escape}(\w+|\{{[^;]*\}})")).unwrap();
    let first_segment = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
    let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = lines.join("\n");
    let paths = path.captures_iter(&code).map(|it| it.get(1).unwrap().as_str());
    paths.flat_map(|it| first_segment.captures_iter(it)).map(|it| it[1].to_owned()).collect()
}

/// The folder that a name in the crate's root comes from, if it is a re-export of `src/lib.rs`.
fn folder_of<'a>(name: &'a str, layers: &[String]) -> &'a str {
    match name {
        _ if layers.iter().any(|layer| layer == name) => name,
        "Admin" | "ClientOptions" | "Connection" | "Lookup" | "RowLock" | "Table" | "keys" => {
            "client"
        }
        "Tls" => "rpc",
        "LogLimit" => "meters",
        "Server" | "Services" | "fuzz_hbase" => "server",
        "run_with" => "cli",
        "LogFormat" | "LogLevel" | "ConfiguredCoprocessor" => "config",
        _ if name.ends_with("Config") => "config",
        _ => "model",
    }
}

#[test]
fn the_guide_lists_every_folder() {
    let source = root().join("src");
    let folders = entries(&source).filter(|path| path.is_dir());
    let folders: BTreeSet<_> =
        folders.map(|it| it.file_name().unwrap().display().to_string()).collect();
    assert_eq!(BTreeSet::from_iter(layers()), folders);
    let loose: BTreeSet<_> = entries(&source).filter(|it| it.is_file()).collect();
    assert_eq!(loose, ["src/lib.rs", "src/main.rs"].map(|it| root().join(it)).into());
}

#[test]
fn a_folder_uses_only_those_above_it() {
    let (layers, source, mut breaches) = (layers(), root().join("src"), Vec::new());
    for (rank, layer) in layers.iter().enumerate() {
        let may_use = |other: &str| {
            layers[..=rank].iter().any(|it| it == other)
                && !(CLIENT.contains(&&layer[..]) && SERVER_ONLY.contains(&other))
        };
        for file in rust_files(source.join(layer)) {
            let name = file.strip_prefix(&source).unwrap();
            let depth = name.components().count() - usize::from(name.ends_with("mod.rs"));
            for used in used_names(&fs::read_to_string(&file).unwrap(), depth) {
                let folder = folder_of(&used, &layers);
                if !may_use(folder) {
                    breaches.push(format!("{} uses {used}, of {folder}/", name.display()));
                }
            }
        }
    }
    assert!(breaches.is_empty(), "{breaches:#?}");
}

#[test]
fn every_way_to_name_another_folder_is_seen() {
    let code = "use crate::rpc::Service;\n\
                use crate::{Put, client::Table};\n\
                use super::super::catalog::Catalog;\n\
                use super::Sibling;\n\
                /// See [`crate::Server`].\n\
                fn f() { crate::hbase::fuzz(&[]) }";
    assert_eq!(Vec::from_iter(used_names(code, 2)), ["Put", "catalog", "client", "hbase", "rpc"]);
}
