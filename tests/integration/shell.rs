//! `minke shell` on files and pipes. The scripts and their output are in `tests/shell/`.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use minke::coprocessor::{
    Call, Coprocessor, CustomFilter, Endpoint, Environment, Judge, async_trait,
};
use minke::limits::MAX_MODULE;
use minke::{Config, Server};
use regex::Regex;
use serde_json::{Value as Json, json};
use tempfile::{TempDir, tempdir};

/// The shell, hosting a database under `dir`.
pub fn shell(dir: &TempDir) -> Command {
    shell_on("--data", dir.path().join("data"))
}

fn shell_on(flag: &str, database: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command.arg("shell").arg(flag).arg(database);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs a script, or its start if the shell stops early, from standard input.
pub fn feed(command: &mut Command, script: impl AsRef<[u8]>) -> Output {
    let mut child = command.spawn().unwrap();
    let (mut input, script) = (child.stdin.take().unwrap(), script.as_ref());
    std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(script));
        child.wait_with_output().unwrap()
    })
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/shell").join(name)
}

fn replace(text: &str, pattern: &str, with: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, with).into_owned()
}

/// Both streams, without timings. A failure must say why, and a success must not complain.
fn printed(output: &Output) -> String {
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert_eq!(output.status.code(), Some(i32::from(!errors.is_empty())), "{errors}");
    replace(&out, r"Took \d+\.\d{4} seconds\n", "") + &errors
}

/// In a transcript, lines that start with `>` are a script, and what it prints follows them.
pub fn transcript(path: &Path) -> Vec<(String, String)> {
    let transcript = fs::read_to_string(path).unwrap();
    let mut lines = transcript.lines().filter(|line| !line.starts_with('#')).peekable();
    assert!(lines.peek().is_some_and(|line| line.starts_with('>')));
    let mut scripts = Vec::new();
    while lines.peek().is_some() {
        let (mut script, mut expected) = (String::new(), String::new());
        while let Some(line) = lines.next_if(|line| line.starts_with('>')) {
            script.extend([line[1..].trim_start(), "\n"]);
        }
        while let Some(line) = lines.next_if(|line| !line.starts_with('>')) {
            expected.extend([line, "\n"]);
        }
        scripts.push((script, expected));
    }
    scripts
}

/// What a script prints, with timestamps as numbers, and the server's own as `NOW`.
pub fn run_with_epoch(dir: &TempDir, script: &str) -> String {
    let text = printed(&feed(shell(dir).arg("--epoch"), script));
    let text = replace(&text, r"\(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d [+-]\d{4}\)", "(NOW)");
    replace(&text, r"timestamp=\d{13},", "timestamp=NOW,")
}

/// Each script has a process of its own, and all share a data directory.
fn check_transcript(name: &str) {
    let dir = tempdir().unwrap();
    for (script, expected) in transcript(&fixture(name)) {
        check_output(&script, &run_with_epoch(&dir, &script), &expected);
    }
}

/// An endpoint that lists the keys that it is given, and a filter of keys by their ending.
struct Keys {
    separator: String,
}

impl Coprocessor for Keys {
    fn endpoint(&self) -> Option<&dyn Endpoint> {
        Some(self)
    }

    fn filter(&self) -> Option<&dyn CustomFilter> {
        Some(self)
    }
}

#[async_trait]
impl Endpoint for Keys {
    async fn call(&self, _: &Environment, call: &mut Call) -> minke::Result<Vec<u8>> {
        let mut words = vec![[call.method.as_bytes(), &call.argument].concat()];
        while let Some(rows) = call.next_rows().await? {
            words.extend(rows.iter().map(|row| row.key().to_vec()));
        }
        Ok(words.join(self.separator.as_bytes()))
    }
}

struct Ending(Vec<u8>);

impl CustomFilter for Keys {
    fn start(&self, argument: &[u8]) -> minke::Result<Box<dyn Judge>> {
        Ok(Box::new(Ending(argument.into())))
    }
}

impl Judge for Ending {
    fn passes_key(&mut self, key: &[u8]) -> minke::Result<bool> {
        Ok(key.ends_with(&self.0))
    }
}

/// It has [`Keys`] under three names.
fn server_with_keys(dir: &TempDir) -> Server {
    let mut config = Config::embedded(dir.path());
    for name in ["keys", "second", "org.example.Third"] {
        config.coprocessors.registry.register(name, |arguments| {
            Ok(Keys { separator: arguments.get("separator").cloned().unwrap_or(" ".into()) })
        });
    }
    Server::start(config).unwrap()
}

/// All scripts share a running server, whose port is written `PORT1`. `PORT2` is not a server's.
/// Both are as wide as the ports that the system hands out, so columns line up.
fn check_transcript_on_server(name: &str) {
    let dir = tempdir().unwrap();
    let server = server_with_keys(&dir);
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let [own, other] =
        [server.address(), stranger.local_addr().unwrap()].map(|it| it.port().to_string());
    let with_ports = |text: String| text.replace("PORT1", &own).replace("PORT2", &other);
    for (script, expected) in transcript(&fixture(name)) {
        let (script, mut shell) =
            (with_ports(script), shell_on("--connect", server.address().to_string()));
        let expected = replace(&with_ports(expected), r"\bVERSION\b", env!("CARGO_PKG_VERSION"));
        check_output(&script, &printed(&feed(shell.arg("--epoch"), &script)), &expected);
    }
    server.shutdown().unwrap();
}

fn check_output(script: &str, actual: &str, expected: &str) {
    assert!(actual.trim_end() == expected.trim_end(), "{script}printed:\n{actual}not:\n{expected}");
}

#[test]
fn tables() {
    check_transcript("tables.txt");
}

#[test]
fn admin() {
    check_transcript("admin.txt");
}

#[test]
fn compaction() {
    check_transcript("compaction.txt");
}

#[test]
fn sizes() {
    check_transcript("sizes.txt");
}

#[test]
fn regions() {
    check_transcript_on_server("regions.txt");
}

#[test]
fn servers() {
    check_transcript_on_server("servers.txt");
}

#[test]
fn server_groups() {
    check_transcript_on_server("server_groups.txt");
}

#[test]
fn coprocessors() {
    check_transcript_on_server("coprocessors.txt");
}

#[test]
fn aggregates() {
    check_transcript("aggregates.txt");
}

#[test]
fn indexes() {
    check_transcript("indexes.txt");
}

#[test]
fn snapshots() {
    check_transcript("snapshots.txt");
}

#[test]
fn reads() {
    check_transcript("reads.txt");
}

#[test]
fn writes() {
    check_transcript("writes.txt");
}

#[test]
fn errors() {
    check_transcript("errors.txt");
}

#[test]
fn filters() {
    check_transcript("filters.txt");
}

#[test]
fn formatters() {
    check_transcript("formatters.txt");
}

#[test]
fn quotas() {
    check_transcript("quotas.txt");
}

#[test]
fn variables() {
    check_transcript("variables.txt");
}

#[test]
fn a_random_row_filter_passes_about_its_share() {
    let puts: String = (0..400).map(|row| format!("put 't', {row}, 'f:q', 'v'\n")).collect();
    let script = format!(
        "create 't', 'f', DURABILITY => SKIP_WAL\n{puts}count 't', FILTER => 'RandomRowFilter(0.5)'"
    );
    let text = printed(&feed(&mut shell(&tempdir().unwrap()), script));
    let rows: u32 = replace(&text, r"(?s).*\n(\d+) row.*", "$1").parse().unwrap();
    assert!((130..=270).contains(&rows), "{text}");
}

#[test]
fn count_shows_progress_only_if_it_is_asked_to_scan() {
    let puts: String = (0..1000).map(|row| format!("put 't', {row}, 'f:q', 'v'\n")).collect();
    let script = format!(
        "create 't', 'f', DURABILITY => SKIP_WAL\n{puts}count 't'; count 't', METRICS => 'ROWS_RETURNED'"
    );
    let text = printed(&feed(&mut shell(&tempdir().unwrap()), script));
    assert!(
        text.starts_with("Created table t\n1000 row(s)\nCurrent count: 1000, row: 999\n"),
        "{text}"
    );
}

#[test]
fn a_module_is_read_from_its_file_and_named_after_it() {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join("junk.wasm"), "not a module").unwrap();
    fs::File::create(dir.path().join("huge.wasm")).unwrap().set_len(MAX_MODULE as u64 + 1).unwrap();
    let run = |script: &str| printed(&feed(shell(&dir).current_dir(&dir), script));
    run("create 't', 'f'");
    let guide = include_str!("../../docs/modules.md");
    let module = guide.split("```wat").nth(1).and_then(|it| it.split("```").next()).unwrap();
    fs::write(dir.path().join("keep.wat"), module).unwrap();
    assert!(
        run("create 'kept', 'f', COPROCESSOR => {PATH => 'keep.wat'}; describe 'kept'")
            .contains("keep")
    );
    assert!(run("deleteall 'kept', 'r'").contains("coprocessor 'keep': before_delete: no deletes"));
    for (given, cause) in [
        ("{PATH => 'junk.wasm'}", "coprocessor 'junk': "),
        ("'./junk.wasm'", "coprocessor 'junk': "),
        ("'junk.wasm||5'", "coprocessor 'junk': "),
        ("{JAR_PATH => 'junk.wasm', NAME => 'other'}", "coprocessor 'other': "),
        ("'huge.wasm'", "huge.wasm is too large: 16777217 bytes"),
        ("'absent.wasm'", "cannot read absent.wasm: "),
        ("{PATH => 'data'}", "cannot read data: it is not a file"),
    ] {
        let text = run(&format!("alter 't', COPROCESSOR => {given}"));
        assert!(
            text.contains(&format!("line 1: {cause}")) && !text.contains("none of that name"),
            "{given}: {text}"
        );
    }
}

#[test]
fn json_gives_aggregates_parts_and_indexes() {
    let dir = tempdir().unwrap();
    let server = server_with_keys(&dir);
    let script = r#"create 't', 'f', COPROCESSOR => 'keys'
        put 't', 'a', 'f:n', 9223372036854775807, 1; put 't', 'b', 'f:n', 9223372036854775807, 1
        put 't', 'c', 'f:n', 9223372036854775807, 1
        aggregate 't', 'f:n', 'sum'; aggregate 't', 'f:none'
        call 't', 'keys', 'm', "\xFF", LIMIT => 1, FORMATTER => 'toHex'
        create_index 't', 'f:n'; list_indexes 't'; clean_index 't', 'f:n'
        lookup 't', 'f:n', PREFIX => 9, LIMIT => 1; describe 't'"#;
    let mut shell = shell_on("--connect", server.address().to_string());
    let text = printed(&feed(shell.arg("--format=json"), script));
    let text = replace(&text, r#"\{"(done|message)".*\n"#, "");
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[0], r#"{"sum":27670116110564327421}"#);
    let objects: Vec<Json> = lines[1..].iter().map(|line| line.parse().unwrap()).collect();
    let [objects @ .., described, _] = &objects[..] else { panic!("{text}") };
    let index = json!({ "family": "f", "qualifier": "n", "table": "t#f.n", "ready": true });
    let expected = json!([
        { "count": 0, "sum": 0, "min": null, "max": null, "mean": null, "stddev": null },
        { "part": { "base64": "bf8gYQ==" }, "formatted": "6dff2061" }, { "parts": 1 },
        index, { "rows": 1 }, { "removed": 0 },
        { "row": "a", "family": "f", "qualifier": "n", "timestamp": 1, "value": "9223372036854775807" },
        { "rows": 1 },
    ]);
    assert_eq!(json!(objects), expected, "{text}");
    assert_eq!(described["indexes"], json!([index]));
    assert_eq!(described["schema"]["coprocessors"][0]["name"], "keys");
    server.shutdown().unwrap();
}

#[test]
fn variables_cannot_nest_without_end() {
    for (start, step) in [("[]", "[a]"), ("FirstKeyOnlyFilter.new", "SkipFilter.new(a)")] {
        let script = format!("a = {start}\n{}", format!("a = {step}\n").repeat(200));
        let text = printed(&feed(&mut shell(&tempdir().unwrap()), script));
        assert!(text.contains("line 101: ") && text.contains("more than 100 deep"), "{text}");
    }
}

#[test]
fn json_keeps_every_byte_and_ends_each_command() {
    let script = r#"create 't', 'f'
        put 't', "\xFF", "f:\e", "é\u009B", 5
        scan 't'
        get 't', "\xFF", FORMATTER => 'toHex'
        incr 't', 'r', 'f:n'
        count 't', 2; list; is_enabled 't'; list_enabled_tables; list_disabled_tables
        exists 'u'; get 'u', 'r'"#;
    let output = feed(shell(&tempdir().unwrap()).args(["--format", "json"]), script);
    assert_eq!(output.status.code(), Some(1));
    let text = replace(str::from_utf8(&output.stdout).unwrap(), r#","seconds":[^}]+"#, "");
    let cell = r#"{"row":{"base64":"/w=="},"family":"f","qualifier":"\u001b","timestamp":5,"value":"é\u009b""#;
    let expected = [
        r#"{"message":"Created table t"} {"done":"create"} {"done":"put"}"#,
        &format!(r#"{cell}}} {{"rows":1}} {{"done":"scan"}}"#),
        &format!(r#"{cell},"formatted":"c3a9c29b"}} {{"rows":1}} {{"done":"get"}}"#),
        r#"{"counter":1} {"done":"incr"}"#,
        r#"{"count":2,"row":{"base64":"/w=="}} {"rows":2} {"done":"count"}"#,
        r#"{"table":"t"} {"rows":1} {"done":"list"} {"enabled":true} {"done":"is_enabled"}"#,
        r#"{"table":"t"} {"rows":1} {"done":"list_enabled_tables"}"#,
        r#"{"rows":0} {"done":"list_disabled_tables"}"#,
        r#"{"exists":false} {"done":"exists"}"#,
        r#"{"error":"standard input: line 7: table 'u' does not exist"}"#,
    ];
    assert_eq!(text.lines().collect::<Vec<_>>().join(" "), expected.join(" "));
}

#[test]
fn json_describes_regions_servers_and_groups() {
    let script = "create 't', 'f', SPLITS => ['\\xFF']; list_regions 't', '', ['REQ']
        locate_region 't', 'a'; status 'simple'; list_liveservers
        balance_switch false; balancer_enabled; balancer
        add_rsgroup 'g'; list_rsgroups; get_table_rsgroup 't'";
    let text = printed(&feed(shell(&tempdir().unwrap()).arg("--format=json"), script));
    let text = replace(&text, r#"\{"(done|message)".*\n"#, "");
    let text = replace(&text, r"127\.0\.0\.1:\d+", "HERE");
    let text = replace(&text, r#""region":\d+"#, r#""region":0"#);
    let region = |start: Json, end: Json| {
        json!({
            "region": 0, "server": "HERE", "start": start, "end": end, "available": true,
            "files": 0, "bytes": 0, "memstoreBytes": 0, "requestsPerSecond": 0,
        })
    };
    let key = json!({ "base64": "/w==" });
    let expected = json!([
        region(json!(""), key.clone()), region(key.clone(), Json::Null), { "rows": 2 },
        region(json!(""), key), { "rows": 1 },
        { "masters": 1, "backupMasters": 0, "servers": 1, "dead": 0, "averageLoad": 2.0, "clusterVersion": 3 },
        {
            "server": "HERE", "master": true, "reachable": true, "group": "default", "regions": 2,
            "bytes": 0, "memstoreBytes": 0, "requestsPerSecond": 0,
            "version": env!("CARGO_PKG_VERSION"), "protocolVersion": 3,
        },
        { "server": "HERE" }, { "rows": 1 },
        { "previous": true }, { "enabled": false }, { "moves": 0 },
        { "group": "default", "server": "HERE" }, { "group": "default", "table": "t" },
        { "group": "default", "namespace": "default" }, { "group": "default", "namespace": "hbase" },
        { "group": "g" }, { "rows": 2 },
        { "group": "default" }, { "rows": 1 },
    ]);
    let objects = text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    assert_eq!(objects.collect::<Json>(), expected, "{text}");
}

#[test]
fn one_live_address_among_several_is_enough() {
    let dir = tempdir().unwrap();
    let server = Server::start(Config::embedded(dir.path())).unwrap();
    let broken = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = format!("{},{}", broken.local_addr().unwrap(), server.address());
    std::thread::spawn(move || broken.incoming().for_each(drop));
    let text = printed(&feed(&mut shell_on("--connect", addresses), "list_liveservers"));
    assert_eq!(text, format!("SERVERNAME\n{}\n1 row(s)\n", server.address()));
    server.shutdown().unwrap();
}

#[test]
fn the_lesson_runs_however_it_was_saved() {
    let lesson = fs::read_to_string(fixture("lesson.hbase")).unwrap();
    let from_windows = format!("\u{FEFF}{}", lesson.trim_end().replace('\n', " \r\n\t"));
    for script in [lesson, from_windows] {
        let dir = tempdir().unwrap();
        let path = dir.path().join("lesson.hbase");
        fs::write(&path, script).unwrap();
        let output = shell(&dir).arg(path).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let text = replace(str::from_utf8(&output.stdout).unwrap(), r"Took \d+\.\d{4}", "Took N");
        let text = replace(&text, r"timestamp=\d{4}-\d\d-\d\dT[\d:.]+", "timestamp=NOW");
        assert_eq!(text, fs::read_to_string(fixture("lesson.out")).unwrap());
    }
}

#[test]
fn timestamps_are_local_times_as_java_writes_them() {
    let times = [
        (1_700_000_000_120_u64, "2023-11-15T00:13:20.120"),
        (1_700_000_000_000, "2023-11-15T00:13:20"),
        (0, "1970-01-01T02:00"),
        (9_000_000_000_000_000_000, "9000000000000000000"),
    ];
    let dir = tempdir().unwrap();
    for (timestamp, shown) in times {
        let table = format!("'t{timestamp}'");
        let script =
            format!("create {table}, 'f'; put {table}, 1, 'f', 1, {timestamp}; get {table}, 1");
        let text = printed(&feed(shell(&dir).env("TZ", "EET-2"), script));
        assert!(text.contains(&format!(" timestamp={shown}, ")), "{text}");
    }
}

#[test]
fn every_command_has_help_whose_examples_run() {
    let dir = tempdir().unwrap();
    let overview = printed(&feed(&mut shell(&dir), "help"));
    let names =
        overview.lines().filter_map(|line| line.strip_prefix("  ")?.split([' ', ',']).next());
    let names: Vec<_> = names.collect();
    let script: String = names.iter().map(|name| format!("help '{name}'\n")).collect();
    let pages = printed(&feed(&mut shell(&dir), script));
    assert_eq!(pages.matches("Usage: ").count(), names.len());

    let is_example = |line: &&str| line.starts_with(char::is_lowercase);
    let examples: Vec<_> =
        pages.lines().filter_map(|line| line.strip_prefix("  ")).filter(is_example).collect();
    assert!(examples.len() > 20, "{examples:?}");
    let run_as_root = |format: &str, script: String| {
        let (dir, mut access) = (tempdir().unwrap(), minke::AccessConfig::default());
        std::fs::write(
            access.root_token_file.insert(dir.path().join("token")),
            crate::access::ROOT_TOKEN,
        )
        .unwrap();
        let mut config = minke::Config::embedded(dir.path().join("data"));
        config.access = Some(access);
        let server = minke::Server::start(config).unwrap();
        let mut shell = shell_on("--connect", server.address().to_string());
        feed(shell.arg(format).env("MINKE_TOKEN", crate::access::ROOT_TOKEN), script)
    };
    let output = run_as_root("--format=text", examples.join("\n"));
    assert!(output.status.success(), "{}", printed(&output));

    let script = format!("{}\nhelp; status 'detailed'; whoami; show_filters", examples.join("\n"));
    for line in printed(&run_as_root("--format=json", script)).lines() {
        assert!(serde_json::from_str::<Json>(line).unwrap().is_object(), "{line}");
    }
}

#[test]
fn exit_ends_a_script_with_its_status() {
    for (script, status) in [("quit\nnot ' read", 0), ("exit 3; list", 3)] {
        let output = feed(&mut shell(&tempdir().unwrap()), script);
        assert_eq!((output.status.code(), output.stdout), (Some(status), vec![]));
    }
}

#[test]
fn a_missing_script_is_named_and_creates_nothing() {
    let dir = tempdir().unwrap();
    let text = printed(&shell(&dir).current_dir(&dir).arg("absent.hbase").output().unwrap());
    assert!(text.starts_with("ERROR: cannot open absent.hbase: "), "{text}");
    assert!(!dir.path().join("data").exists());
}

#[test]
fn a_pipe_is_answered_line_by_line_until_its_reader_leaves() {
    let dir = tempdir().unwrap();
    let mut child = shell(&dir).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    writeln!(input, "version").unwrap();
    let answer: Vec<_> = BufReader::new(child.stdout.take().unwrap()).lines().take(2).collect();
    assert_eq!(answer[0].as_ref().unwrap(), concat!("Minke ", env!("CARGO_PKG_VERSION")));

    // A process that another test is just starting may hold the pipe open for a moment.
    while writeln!(input, "version").is_ok() {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let text = printed(&child.wait_with_output().unwrap());
    let expected = Regex::new(r"^ERROR: standard input: line \d+: cannot write to standard output");
    assert!(expected.unwrap().is_match(&text), "{text}");
}
