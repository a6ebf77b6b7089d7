//! `minke serve` as a process, on a real directory.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use minke::{Config, Connection, Durability, Scan, TableSchema};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{keys, put};

pub fn serve(data: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command.args(["serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data"]).arg(data);
    command
}

pub struct Process {
    pub child: Child,
    pub address: String,
    pub http: String,
}

impl Process {
    pub fn start(data: &Path) -> Self {
        Self::spawn(serve(data).stderr(Stdio::null()))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut last_word =
            || lines.next().unwrap().unwrap().rsplit(' ').next().unwrap().to_owned();
        Self { address: last_word(), http: last_word(), child }
    }

    pub async fn connect(&self) -> Connection {
        Connection::connect(&self.address).await.unwrap()
    }

    pub fn fetch(&self, path: &str) -> String {
        self.fetch_from("localhost:7441", path)
    }

    fn fetch_from(&self, host: &str, path: &str) -> String {
        let mut socket = std::net::TcpStream::connect(&self.http).unwrap();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn writes_survive_sigkill_and_sigterm_leaves_no_log() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("made/for it #1");
    let server = Process::start(&data);
    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").put(put("flushed", "")).await.unwrap();
    connection.admin().flush("t").await.unwrap();
    connection.table("t").put(put("logged", "")).await.unwrap();
    drop(server);
    let unfinished = data.join("regions/3/0000000009.store#1");
    std::fs::write(&unfinished, "half of a flush").unwrap();

    let mut server = Process::start(&data);
    assert!(!unfinished.exists());
    let unlogged = put("unlogged", "").durability(Durability::SkipWal);
    server.connect().await.table("t").put(unlogged).await.unwrap();
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    assert_eq!(server.child.wait().unwrap().code(), Some(0));
    assert_eq!(std::fs::read_dir(data.join("log")).map_or(0, Iterator::count), 0);

    let server = Process::start(&data);
    let table = server.connect().await.table("t");
    assert_eq!(keys(&table, Scan::new()).await, ["flushed", "logged", "unlogged"]);
}

#[tokio::test]
async fn a_second_server_on_the_directory_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let server = Process::start(data.path());
    let message = refusal(&mut serve(data.path()));
    assert!(message.contains(&format!("another Minke server is using {}", data.path().display())));
    assert!(server.connect().await.admin().status().await.is_ok());
}

#[tokio::test]
async fn http_serves_health_and_metrics() {
    let data = tempfile::tempdir().unwrap();
    let server = Process::start(data.path());
    server.connect().await.admin().status().await.unwrap();
    assert!(server.fetch("/healthz").starts_with("HTTP/1.1 200"));
    assert!(server.fetch("/metrics").contains("minke_requests_total{kind=\"admin\"} 1\n"));
    assert!(server.fetch("/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn with_no_login_a_loopback_listener_serves_only_hosts_that_cannot_be_rebound() {
    for settings in ["", "insecure = true"] {
        let home = tempfile::tempdir().unwrap();
        let config = home.path().join("minke.toml");
        std::fs::write(&config, settings).unwrap();
        let mut command = serve(&home.path().join("data"));
        let server = Process::spawn(command.arg("--config").arg(config).stderr(Stdio::null()));
        let statuses = |host| {
            ["/", "/metrics", "/healthz"]
                .map(|path| server.fetch_from(host, path)[9..12].to_owned())
        };
        for host in ["localhost", "LOCALHOST:7441", "127.0.0.1:80", "[::1]", "[::1]:7441"] {
            assert_eq!(statuses(host), ["200"; 3], "{host}");
        }
        for host in [
            "a{b.site.example",
            "site.example:7441",
            "localhost.site.example",
            "site.example@localhost",
            "localhost:site.example",
            "localhost\r\nHost: site.example",
            "",
        ] {
            assert_eq!(statuses(host), ["403", "403", "200"], "{host} with {settings:?}");
        }
    }
}

#[test]
fn a_bad_config_file_is_refused_with_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("minke.toml");
    for (content, cause) in [
        ("flush_sise = \"1 MiB\"", "unknown field `flush_sise`"),
        ("[server]\nmemory = 1", "unknown field `server`"),
        ("tick = \"1s\"", "unknown field `tick`"),
        ("memory = \"lots\"", "line 1"),
        ("memory = 1024", "memory must be at least 64 MiB"),
        ("memory = \"100 MiB\"", "raise memory to 120 MiB, or lower max_cell_size to 8 MiB"),
        ("cache_share = 40", "cache_share must be from 0 to 0.7"),
        ("flush_age = 3600", "flush_age"),
        ("[cluster]\nroot = \"s3://b\"", "[cluster] needs zookeeper"),
        ("[[coprocessors.region]]\npriority = 1", "a coprocessor needs a name or a path"),
        ("data = \"~/minke\"", "give the full path"),
    ] {
        std::fs::write(&file, content).unwrap();
        let message = refusal(serve(directory.path()).arg("--config").arg(&file));
        assert!(message.contains(cause) && message.contains("minke.toml"), "{message}");
    }
}

#[test]
fn the_environment_overrides_the_file_and_flags_override_both() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("minke.toml");
    std::fs::write(&file, "memory = \"2 GiB\"").unwrap();
    let mut command = serve(directory.path());
    command.arg("--config").arg(file).env("MINKE_MEMORY", "256 MiB").env("MINKE_LISTEN", "nowhere");
    let server = Process::spawn(command.stderr(Stdio::null()));
    assert!(server.fetch("/metrics").contains("\nminke_memory_budget_bytes 268435456\n"));

    let message = refusal(serve(directory.path()).env("MINKE_MEMROY", "256 MiB"));
    assert!(message.contains("MINKE_MEMROY: unknown field `memroy`"), "{message}");
}

#[test]
fn the_example_config_shows_the_defaults_however_it_is_saved() {
    let example = include_str!("../../config/standalone.toml");
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in [example.to_owned(), format!("\u{FEFF}{}", example.replace('\n', "\r\n"))] {
        std::fs::write(&file, content).unwrap();
        assert_eq!(Config::from_file(file.path()), Ok(Config::default()));
    }
}

#[test]
fn an_address_other_than_loopback_needs_insecure() {
    let data = tempfile::tempdir().unwrap();
    for is_http in [false, true] {
        let mut config = Config::embedded(data.path());
        match is_http {
            true => config.http = Some("0.0.0.0:0".into()),
            false => config.listen = "0.0.0.0:0".into(),
        }
        let error = minke::Server::start(config).err().unwrap().to_string();
        assert!(error.contains("insecure = true"), "{error}");
    }
}

#[tokio::test]
async fn the_example_of_coprocessors_audits_changes_of_schema() {
    let (data, config) = (
        tempfile::tempdir().unwrap(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/config/coprocessors.toml"),
    );
    let mut server =
        Process::spawn(serve(data.path()).args(["--config", config]).stderr(Stdio::piped()));
    let admin = server.connect().await.admin();
    admin.create_table(TableSchema::new("t").family("f")).await.unwrap();
    admin.alter_namespace("default", &[("line\nbreak", Some("secret"))]).await.unwrap();
    admin.drop_table("t").await.unwrap_err();
    server.child.kill().unwrap();
    let log = std::io::read_to_string(server.child.stderr.take().unwrap()).unwrap();
    let audited: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once("audit: ")?.1)).collect();
    let expected = [
        r#"create table "t" with families ["f"], coprocessors [] and 1 region(s)"#,
        r#"alter namespace "default": properties ["line\nbreak"]"#,
    ];
    assert_eq!(audited, expected);
}

#[tokio::test]
async fn the_log_tells_of_grants_and_refused_logins_and_has_no_token() {
    let (data, files) = (tempfile::tempdir().unwrap(), crate::access::pki::Pki::new());
    let (root, wrong) = (crate::access::ROOT_TOKEN, "wrong".repeat(8));
    let config = format!("[access]\nroot_token_file = {:?}", files.write("token", root));
    let mut command = serve(data.path());
    let mut server = Process::spawn(
        command.arg("--config").arg(files.write("minke.toml", &config)).stderr(Stdio::piped()),
    );
    let log_in = |token| {
        Connection::connect_with(
            &server.address,
            minke::ClientOptions::default().token(minke::Secret::new(token)),
        )
    };
    let admin = log_in(root).await.unwrap().admin();
    admin.grant("ines", minke::Rights::READ, minke::Scope::Cluster).await.unwrap();
    let token = admin.create_token("ines").await.unwrap();
    log_in(&wrong).await.unwrap_err();
    server.child.kill().unwrap();
    let log = std::io::read_to_string(server.child.stderr.take().unwrap()).unwrap();
    for told in [
        "by=\"root\"",
        "grant R on the cluster to 'ines'",
        "create a token for 'ines'",
        "a login was refused",
    ] {
        assert!(log.contains(told), "{log}");
    }
    assert!([root, &wrong, token.reveal()].iter().all(|secret| !log.contains(secret)), "{log}");
}
