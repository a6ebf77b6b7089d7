//! A server process under a low limit on descriptors, and with an open umask.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use minke::{Config, Put, Scan, Server, TableSchema};

use crate::process::{Process, serve};
use crate::rig::{keys, put};

/// Runs a command from a shell that has first run `setup`.
fn after(setup: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup} && exec \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args()).stderr(Stdio::null());
    shell
}

#[tokio::test]
async fn more_files_and_connections_than_descriptors_stop_nothing() {
    const REGIONS: u32 = 150;
    let data = tempfile::tempdir().unwrap();
    let start = || Process::spawn(&mut after("ulimit -n 256", &serve(data.path())));
    let server = start();
    let connection = server.connect().await;
    let (admin, table) = (connection.admin(), connection.table("t"));
    let schema = TableSchema::new("t").family("a").family("b").family("c");
    admin.create_split_table(schema, &Vec::from_iter(1..REGIONS)).await.unwrap();

    // Each of these waits to be accepted at most, since a listener's backlog has 128.
    let crowd = |address: &str, count| {
        Vec::from_iter((0..count).map(|_| TcpStream::connect(address).unwrap()))
    };
    let _crowds = (crowd(&server.address, 250), crowd(&server.http, 100));
    for column in ["first", "second"] {
        let row = |row| ["a", "b", "c"].iter().fold(Put::new(row), |it, f| it.cell(f, column, row));
        assert!(table.batch((0..REGIONS).map(row)).await.iter().all(Result::is_ok));
        admin.flush("t").await.unwrap();
    }
    admin.major_compact("t").await.unwrap();
    assert!(server.fetch("/healthz").starts_with("HTTP/1.1 200"));

    drop(server);
    let server = start();
    let rows = server.connect().await.table("t").scan(Scan::new()).collect_rows().await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.cells().count())), [6; REGIONS as usize]);
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

/// A file, or a folder and everything in it.
fn tree(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten();
    entries.flat_map(|entry| tree(&entry.unwrap().path())).chain([path.into()]).collect()
}

/// The files that another user could read.
fn exposed(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if mode(path) & 0o077 == 0 => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| exposed(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

#[tokio::test]
async fn data_backups_and_restored_data_are_private_whatever_the_umask() {
    let home = tempfile::tempdir().unwrap();
    let [data, backups, restored] = ["data", "backups", "restored"].map(|it| home.path().join(it));
    let server = Process::spawn(&mut after("umask 0", &serve(&data)));
    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").put(put("row", "secret")).await.unwrap();
    let minke = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
        assert!(after("umask 0", command.args(words)).output().unwrap().status.success());
    };
    minke(&["backup", backups.to_str().unwrap(), "--connect", &server.address]);
    minke(&["restore", backups.to_str().unwrap(), "--data", restored.to_str().unwrap()]);
    drop(server);
    for root in [data, backups, restored] {
        let paths = tree(&root);
        assert!(paths.len() > 5);
        paths.iter().for_each(|path| assert_eq!(mode(path) & 0o077, 0, "{}", path.display()));
    }
}

#[tokio::test]
async fn an_open_folder_is_closed_unless_it_has_other_things_too() {
    for has_other_things in [false, true] {
        let data = tempfile::tempdir().unwrap();
        let server = Server::start(Config::embedded(data.path())).unwrap();
        let connection = server.connect().await.unwrap();
        connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
        connection.table("t").put(put("old", "secret")).await.unwrap();
        server.shutdown().unwrap();
        let others = Vec::from_iter(has_other_things.then(|| data.path().join("notes")));
        others.iter().for_each(|other| fs::write(other, "").unwrap());
        for path in tree(data.path()) {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }

        let server = Server::start(Config::embedded(data.path())).unwrap();
        let table = server.connect().await.unwrap().table("t");
        table.put(put("new", "secret")).await.unwrap();
        assert_eq!(keys(&table, Scan::new()).await, ["new", "old"]);
        assert_eq!(exposed(data.path()), others);
        assert_eq!(mode(data.path()), if has_other_things { 0o755 } else { 0o700 });
    }
}
