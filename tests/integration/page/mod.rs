//! The status page, over plain HTTP. `scripts/check/status-page` loads it in a browser.

mod heat;

use std::sync::Mutex;

use minke::coprocessor::{Coprocessor, RegionObserver};
use minke::storage::disk::Operation;
use minke::version::{RELEASE, Versions};
use minke::{CoprocessorSpec, FamilySchema, Server, TableSchema};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{Rig, eventually, put};

pub const ANY_PORT: &str = "127.0.0.1:0";

pub struct Page {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Page {
    pub async fn of(server: &Server, path: &str) -> Self {
        Self::with_headers(server, path, "").await
    }

    pub async fn with_headers(server: &Server, path: &str, headers: &str) -> Self {
        let address = server.http_address().unwrap();
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\n{headers}\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    /// What stands between each `start` and the next `end`.
    pub fn between<'a>(&'a self, start: &'a str, end: &str) -> Vec<&'a str> {
        self.body.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
    }

    /// The text of the cells in the tables of a section.
    pub fn rows(&self, section: &str) -> Vec<Vec<String>> {
        let start = format!("<section id='{section}'>");
        let cells =
            |row: &str| row.split("<td").skip(1).map(|it| text(&format!("<{it}"))).collect();
        let rows = self.between(&start, "</section>")[0].split("</tr>").map(cells);
        rows.filter(|cells: &Vec<_>| !cells.is_empty()).collect()
    }

    #[track_caller]
    pub fn says(&self, words: &str) {
        assert!(self.text().contains(words), "no {words:?} in: {}", self.text());
    }

    pub fn text(&self) -> String {
        text(self.between("<main>", "</main>")[0])
    }

    /// The query of the link with this label.
    fn link(&self, label: &str) -> String {
        let link = self.between("<a href='", "</a>").into_iter().find(|it| it.ends_with(label));
        link.unwrap().split(['#', '\'']).next().unwrap().replace("&amp;", "&")
    }
}

fn text(markup: &str) -> String {
    let text = markup.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    let text: String = text.collect();
    entities.iter().fold(text, |text, (entity, plain)| text.replace(entity, plain)).trim().into()
}

async fn rig() -> Rig {
    Rig::with(|config| config.http = Some(ANY_PORT.into())).await
}

#[tokio::test]
async fn the_front_page_shows_servers_tables_and_running_work() {
    let rig = rig().await;
    let schema = TableSchema::new("t").family("f").family("g");
    rig.admin().create_split_table(schema, &["k", "p"]).await.unwrap();
    rig.admin().create_table(TableSchema::new("off").family("f")).await.unwrap();
    rig.admin().disable_table("off").await.unwrap();
    rig.table().put(put("a", "x")).await.unwrap();

    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = Mutex::new(held);
    rig.disk.intercept(move |operation, name| {
        if operation == Operation::Create && name.ends_with("store") {
            let _ = held.lock().unwrap().recv();
        }
        Ok(())
    });
    let look = async {
        let _release = release;
        let front = async || Page::of(rig.server(), "/").await;
        eventually("the flush showed", async || !front().await.rows("work").is_empty()).await;
        rig.advance(61_000);
        front().await
    };
    let ((), page) = tokio::join!(rig.flush(), look);

    assert_eq!(page.status, 200);
    let address = rig.server().address().to_string();
    let version = format!("{RELEASE} protocol {}", Versions::CURRENT.newest);
    assert_eq!(page.rows("servers")[0][..5], [&address, "live master", &version, "default", "3"]);
    let tables = page.rows("tables");
    assert_eq!(tables[0], ["off", "disabled", "f", "1", ""]);
    assert_eq!(tables[1][..5], ["t", "enabled", "f, g", "3", "0 B"]);
    let work = &page.rows("work")[0];
    assert!(work[0].starts_with("Flushing family 'f'") && work[1] == "1 min 1 s", "{work:?}");
    assert!(page.head.contains("content-security-policy: default-src 'none'; style-src 'sha256-"));

    let page = Page::of(rig.server(), "/").await;
    page.says("No flush or compaction is running.");
    assert_ne!(page.rows("tables")[1][4], "0 B");
}

#[tokio::test]
async fn keys_and_names_stay_text_and_arguments_stay_secret() {
    const MARKUP: &str = "'\"><img src=x onerror=alert(1)>&lt;";
    struct Idle;
    impl RegionObserver for Idle {}
    impl Coprocessor for Idle {
        fn region_observer(&self) -> Option<&dyn RegionObserver> {
            Some(self)
        }
    }
    let rig = Rig::with(|config| {
        config.http = Some(ANY_PORT.into());
        config.coprocessors.registry.register("idle", |_| Ok(Idle));
    })
    .await;
    let schema = TableSchema::new("t")
        .family(MARKUP)
        .family(FamilySchema::new("a\u{202E}b").versions(3).ttl_seconds(90_000))
        .coprocessor(CoprocessorSpec::named("idle").argument(MARKUP, "hunter2"));
    let keys = [MARKUP.as_bytes(), b"z\x00\xFF\\", &[b'~'; 60_000]];
    rig.admin().create_split_table(schema, &keys).await.unwrap();
    rig.admin().create_index("t", MARKUP, MARKUP).await.unwrap();
    let puts = (0..100).map(|_| minke::Put::new(MARKUP).cell(MARKUP, MARKUP, MARKUP));
    assert!(rig.table().batch(puts).await.iter().all(Result::is_ok));
    rig.advance(1000);

    let page = Page::of(rig.server(), "/table?name=t").await;
    let (schema, regions) = (page.rows("schema"), page.rows("regions"));
    assert_eq!(schema[0][0], MARKUP);
    assert_eq!(schema[1], [r"a\u{202e}b", "SNAPPY", "ROW", "no", "3", "0", "1 d 1 h", "16.0 KiB"]);
    assert_eq!(schema[2][..2], [&format!("{MARKUP}:{MARKUP}"), "ready"]);
    assert_eq!(schema[3][..3], ["idle", "built in", MARKUP]);
    assert_eq!(regions[1][1..3], [MARKUP, r"z\x00\xFF\x5C"]);
    assert_eq!(regions[3][1..3], [&format!("{}…", "~".repeat(256)), "the end"]);
    assert_eq!(page.rows("load")[0][0], MARKUP);

    let typed: String = MARKUP.bytes().map(|byte| format!("%{byte:02X}")).collect();
    for (path, status) in [
        ("/".into(), 200),
        ("/table?name=t".into(), 200),
        (format!("/{}", page.link(&schema[2][2])), 200),
        (format!("/?find={typed}&{typed}={typed}"), 200),
        (format!("/table?name=t&row={typed}"), 200),
        (format!("/table?name={typed}"), 404),
        (format!("/table?name=t&window={typed}"), 400),
    ] {
        let page = Page::of(rig.server(), &path).await;
        assert_eq!(page.status, status, "{path}");
        assert!(page.body.contains("&#39;&quot;&gt;&lt;img"), "{path}");
        for raw in ["<img", "'\"", "hunter2", "\u{202E}"] {
            assert!(!page.body.contains(raw), "{path} has {raw}");
        }
    }
}

#[tokio::test]
async fn long_lists_come_in_pages() {
    let rig = rig().await;
    let keys: Vec<_> = (1..250u8).map(|number| [number]).collect();
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &keys).await.unwrap();
    let get = async |query: &str| Page::of(rig.server(), &format!("/table{query}")).await;

    let first = get("?name=t").await;
    first.says("1 to 100 of 250");
    assert_eq!(first.rows("regions").len(), 100);
    assert_eq!(get(&first.link("Next")).await.rows("regions")[0][1], "d");
    let last = get(&first.link("Last")).await.rows("regions");
    assert_eq!((last.len(), &last[0][1][..]), (50, r"\xC8"));
    assert_eq!(get("?name=t&page=18446744073709551615").await.rows("regions"), last);

    let found = get(r"?name=t&row=%5CxF0abc").await;
    assert!(found.between("<tr id='found'>", "</code>")[0].ends_with(r"\xF0"));
    rig.table().put(put([0xE0], "large")).await.unwrap();
    assert_eq!(get(&first.link("Largest")).await.rows("regions")[0][1], r"\xE0");

    for number in 0..30 {
        let schema = TableSchema::new(format!("Many{number:02}")).family("f");
        rig.admin().create_table(schema).await.unwrap();
    }
    let names = async |path: &str| -> Vec<_> {
        Page::of(rig.server(), path)
            .await
            .rows("tables")
            .into_iter()
            .map(|it| it[0].clone())
            .collect()
    };
    assert_eq!(names("/").await.len(), 25);
    assert_eq!(names("/?page=2").await[4..], ["Many29", "t"]);
    assert_eq!(names("/?find=many07").await, ["Many07"]);
}

#[tokio::test]
async fn what_cannot_be_shown_says_why() {
    let rig = rig().await;
    rig.create("f").await;
    for (path, status, cause) in [
        ("/tables", 404, "There is no such page."),
        ("/table", 400, "name must be given"),
        ("/table?name=u", 404, "table 'u' does not exist"),
        ("/table?name=t&page=0", 400, "page must be a number from 1 up, not '0'"),
        ("/table?name=t&load=some", 400, "load must be one of all, reads, writes, not 'some'"),
        ("/table?name=t", 200, "There were no such requests in this time."),
    ] {
        let page = Page::of(rig.server(), path).await;
        assert_eq!(page.status, status, "{path}");
        page.says(cause);
    }
    rig.admin().disable_table("t").await.unwrap();
    let page = Page::of(rig.server(), "/table?name=default:t").await;
    assert_eq!((page.status, &page.rows("schema")[0][0][..]), (200, "f"));
    page.says("RegionsNot shown: table 't' is disabled");
}
