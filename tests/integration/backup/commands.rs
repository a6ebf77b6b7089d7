//! `minke backup`, `restore`, `verify` and `repair`, on real directories and a real bucket.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use minke::{Config, CoprocessorSpec, Server, TableSchema};
use tempfile::tempdir;

use crate::formats::{copy_folder, fixtures};
use crate::rig::put;
use crate::snapshots::{Load, contents};
use crate::tool::Ran;
use crate::wasm::wat::{self, CHANGE, module, reply};

/// `arguments` are separated by spaces.
pub async fn minke(folder: &Path, arguments: impl AsRef<str>) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command.current_dir(folder).args(arguments.as_ref().split_whitespace());
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    tokio::task::spawn_blocking(|| Ran::wait_for(child)).await.unwrap()
}

/// `place` may be followed by options.
async fn back_up_under_load_and_restore(folder: &Path, place: &str) {
    let server = Server::temporary().unwrap();
    let (connection, connect) =
        (server.connect().await.unwrap(), format!("--connect {}", server.address()));
    connection.admin().create_split_table(Load::schema(), &["2"]).await.unwrap();
    connection.admin().create_index("t", "f", "q").await.unwrap();
    let (load, mut acknowledged) = (Load::start(&connection.table("t")), [0; 4]);
    for number in 1..=3 {
        acknowledged = load.progress().await;
        let ran = minke(folder, format!("backup {place} --keep 2 {connect}")).await.succeeded();
        assert!(ran.stdout.starts_with(&format!("Backup {number} has ")), "{ran:?}");
        minke(folder, format!("verify {connect}")).await.succeeded();
    }
    load.stop().await;
    drop(server);

    let listed = minke(folder, format!("backup {place} --list")).await.succeeded().stdout;
    assert_eq!(Vec::from_iter(listed.lines().map(|line| &line[..3])), ["2: ", "3: "]);
    minke(folder, format!("verify {place}")).await.succeeded();
    minke(folder, format!("restore {place} --data new --backup 1"))
        .await
        .failed_with("no backup 1");
    minke(folder, format!("restore {place} --data new")).await.succeeded();
    minke(folder, "verify new").await.succeeded();
    minke(folder, format!("restore {place} --data new")).await.failed_with("holds data");
    let server = Server::start(Config::embedded(folder.join("new"))).unwrap();
    Load::check(&server.connect().await.unwrap().table("t"), acknowledged).await;
}

#[tokio::test]
async fn a_backup_under_load_restores_from_a_directory() {
    back_up_under_load_and_restore(tempdir().unwrap().path(), "backups").await;
}

mod services {
    use super::*;
    use crate::services::{fresh, variable};

    #[tokio::test]
    #[ignore = "needs S3"]
    async fn a_backup_under_load_restores_from_a_bucket() {
        let (folder, endpoint) = (tempdir().unwrap(), variable("MINKE_TEST_S3_ENDPOINT"));
        let keys = "access_key_id = 'minioadmin'\nsecret_access_key = 'minioadmin'";
        let options = format!("endpoint = '{endpoint}'\n{keys}\n");
        fs::write(folder.path().join("s3.toml"), &options).unwrap();
        let place = format!("{} --storage s3.toml", fresh(&variable("MINKE_TEST_S3")));
        back_up_under_load_and_restore(folder.path(), &place).await;

        let root = fresh(&variable("MINKE_TEST_S3"));
        let zookeeper = fresh(&variable("MINKE_TEST_ZOOKEEPER"));
        let cluster = format!("[cluster]\nzookeeper = '{zookeeper}'\nroot = '{root}'");
        let file = folder.path().join("node.toml");
        fs::write(&file, format!("{cluster}\n[cluster.storage]\n{options}")).unwrap();
        minke(folder.path(), format!("restore {place} --config node.toml")).await.succeeded();
        let mut config = Config::embedded(folder.path().join("cache"));
        config.cluster = Config::from_file(&file).unwrap().cluster;
        let servers = [config, Config::embedded(folder.path().join("new"))].map(Server::start);
        let [node, alone] = servers.map(Result::unwrap);
        let rows =
            async |server: &Server| contents(&server.connect().await.unwrap().table("t")).await;
        assert_eq!(rows(&node).await, rows(&alone).await);
        let connect = format!("--connect {}", node.address());
        let sent = minke(folder.path(), format!("backup {place} {connect}")).await.succeeded();
        assert!(sent.stdout.starts_with("Backup 4 has"), "{sent:?}");
        let one_table = format!("restore {place} --table t --as u {connect}");
        minke(folder.path(), one_table).await.succeeded();
        assert_eq!(contents(&node.connect().await.unwrap().table("u")).await, rows(&alone).await);
        minke(folder.path(), "verify --config node.toml").await.succeeded();
    }
}

#[tokio::test]
async fn the_one_backup_that_is_kept_restores_whatever_was_damaged_in_its_place() {
    let (folder, server) = (tempdir().unwrap(), Server::temporary().unwrap());
    let (folder, connection) = (folder.path(), server.connect().await.unwrap());
    let code = module([("before_put", reply(CHANGE, wat::put("k", "changed")))]);
    let admin = connection.admin();
    admin.create_split_table(TableSchema::new("t").family("f"), &["b", "c"]).await.unwrap();
    let with_module = TableSchema::new("m").family("f");
    admin.create_table(with_module.coprocessor(CoprocessorSpec::module("m", code))).await.unwrap();
    connection.table("t").batch(["a", "b", "c"].map(|row| put(row, "v"))).await;
    let back_up = format!("backup place --keep 1 --connect {}", server.address());
    minke(folder, &back_up).await.succeeded();

    let in_place = |extension: &str| {
        let paths = fs::read_dir(folder.join("place/files")).unwrap().map(|it| it.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.extension().unwrap() == extension))
    };
    let stores = in_place("store");
    fs::write(&stores[0], "").unwrap();
    for path in
        [&stores[1], &in_place("module")[0], &folder.join("place/backups/0000000001.backup")]
    {
        let mut bytes = fs::read(path).unwrap();
        bytes[20] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    let said = minke(folder, &back_up).await.succeeded().stdout;
    minke(folder, "verify place").await.succeeded();
    assert!(said.contains("sent 2 file(s)") && said.contains("Deleted 1 old"), "{said}");
    assert_eq!(said.matches("was damaged, and has been sent again").count(), 3, "{said}");
    minke(folder, "restore place --data new").await.succeeded();
    let copy = Server::start(Config::embedded(folder.join("new"))).unwrap();
    assert_eq!(contents(&copy.connect().await.unwrap().table("t")).await.len(), 3);
}

#[tokio::test]
async fn files_that_have_no_digest_are_checked_by_their_blocks_and_sent_once() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    copy_folder(&fixtures("stored").join("v1"), &folder.join("old"));
    minke(folder, "verify old").await.succeeded();
    minke(folder, "backup backups --data old").await.succeeded();
    minke(folder, "restore backups --data new").await.succeeded();
    let export = async |data| minke(folder, format!("export t --data {data} --format jsonl")).await;
    assert_eq!(export("new").await.succeeded().stdout, export("old").await.succeeded().stdout);

    let file = folder.join("old/regions/8/0000000001.store");
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, [&[!bytes[0]], &bytes[1..]].concat()).unwrap();
    minke(folder, "verify old").await.failed_with("1 file(s) are damaged");
    minke(folder, format!("repair {} --from backups --data old", file.display())).await.succeeded();
    assert_eq!(fs::read(&file).unwrap(), bytes);
}

#[tokio::test]
async fn verify_names_a_damaged_file_and_repair_says_what_is_lost() {
    let folder = tempdir().unwrap();
    let (folder, file) = (folder.path(), "regions/3/0000000001.store");
    let server = Server::start(Config::embedded(folder.join("data"))).unwrap();
    let connection = server.connect().await.unwrap();
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").batch(["a\n", "k"].map(|row| put(row, "v"))).await;
    connection.admin().snapshot("t", "s").await.unwrap();
    minke(folder, "verify data").await.failed_with("server is using");
    let run = async |arguments: &str| {
        minke(folder, format!("{arguments} --connect {}", server.address())).await
    };
    run(&format!("repair {file} --set-aside")).await.failed_with("is not damaged");
    fs::write(folder.join("data").join(file), "short").unwrap();

    let found = run("verify").await.failed_with("1 file(s) are damaged").stdout;
    let rows = r"family 'f': rows from 'a\x0A' through 'k'";
    assert!(
        found.contains(&format!("{file} is damaged: it has 5 bytes, and should have")),
        "{found}"
    );
    assert!(
        found.contains(&format!("\n  table 't', {rows}\n  table 't' in snapshot 's', {rows}\n"))
    );
    let said = run(&format!("repair {file} --set-aside")).await.succeeded().stdout;
    assert!(said.contains("may show again") && said.contains("snapshots above"), "{said}");
    assert_eq!(fs::read(folder.join("data/damaged").join(file)).unwrap(), b"short");
    run(&format!("repair {file} --set-aside")).await.failed_with("only snapshots have it");
    connection.admin().delete_snapshot("s").await.unwrap();
    run("verify").await.succeeded();
    assert!(contents(&connection.table("t")).await.is_empty());
}

#[tokio::test]
async fn a_mistyped_place_creates_nothing_and_no_message_shows_a_key() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    fs::write(folder.join("s3.toml"), "region = 'x'\nsecret_access_key = hunter2\n").unwrap();
    for (arguments, message) in [
        ("restore typo --data new", "typo is not a directory"),
        ("verify typo", "typo is not a directory"),
        ("backup typo --list", "typo is not a directory"),
        ("backup backups --data typo", "typo holds no database"),
        ("verify --data typo", "typo holds no database"),
        ("restore . ", "required"),
        ("backup backups --keep 0", "invalid value"),
        ("backup backups --storage s3.toml", "s3.toml, line 2"),
    ] {
        assert!(!minke(folder, arguments).await.failed_with(message).stderr.contains("hunter2"));
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}
