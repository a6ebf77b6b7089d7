//! `minke import` of what real writers of Parquet make: see `tests/fixtures/parquet/make.py`.
//! `scripts/check/import-postgres` tests queries.

use std::collections::BTreeMap;
use std::fs;

use minke::{Escaped, Get};

use crate::tool::{Ran, Tool};

const FILES: &str = "tests/fixtures/parquet";

type Cells = BTreeMap<String, String>;

impl Tool {
    fn import_parquet(&self, table: &str, file: &str, options: &str) -> Ran {
        self.run(&format!("import {table} {FILES}/{file} --create {options}"))
    }

    /// By row and qualifier.
    async fn cells(&self, table: &str) -> BTreeMap<String, Cells> {
        let cell = |cell: minke::Cell| {
            let value = str::from_utf8(cell.value).map(Into::into);
            (Escaped(cell.qualifier).to_string(), value.unwrap_or(Escaped(cell.value).to_string()))
        };
        let row =
            |row: &minke::Row| (Escaped(row.key()).to_string(), row.cells().map(cell).collect());
        self.rows(table).await.iter().map(row).collect()
    }
}

fn cells<const N: usize>(cells: [(&str, &str); N]) -> Cells {
    cells.map(|(name, value)| (name.into(), value.into())).into()
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{FILES}/{name}")).unwrap()
}

const BY_ID: &str = "--key id --family f";

#[tokio::test]
async fn values_are_the_text_of_a_csv_export() {
    let tool = Tool::start().await;
    tool.import_parquet("csv", "duckdb.csv", BY_ID).succeeded();
    let ran = tool.import_parquet("parquet", "duckdb.parquet", BY_ID).succeeded();
    assert_eq!(ran.stdout, "Loaded 8 row(s) and 57 cell(s) into 'parquet'.\n");
    assert_eq!(tool.cells("parquet").await, tool.cells("csv").await);
}

#[tokio::test]
async fn every_codec_and_encoding_gives_the_same_rows() {
    let tool = Tool::start().await;
    let row = |id: u32| {
        let city = (!id.is_multiple_of(7)).then(|| ("city".into(), format!("city {}", id % 5)));
        (id.to_string(), city.into_iter().chain([("id".into(), id.to_string())]).collect())
    };
    let expected: BTreeMap<String, Cells> = (0..1500).map(row).collect();
    for codec in ["snappy", "gzip", "zstd", "lz4"] {
        tool.import_parquet(codec, &format!("{codec}.parquet"), BY_ID).succeeded();
        assert!(tool.cells(codec).await == expected, "{codec}");
    }
    tool.import_parquet("bulk", "snappy.parquet", &format!("{BY_ID} --bulk")).succeeded();
    assert!(tool.cells("bulk").await == expected);
    let piped = format!("import piped - --format parquet --create {BY_ID}");
    tool.run_with_input(&piped, fixture("zstd.parquet")).succeeded();
    assert!(tool.cells("piped").await == expected);

    let folder = tempfile::tempdir().unwrap();
    let unnamed = folder.path().join("000000_0");
    fs::write(&unnamed, fixture("lz4.parquet")).unwrap();
    tool.run(&format!("import unnamed {} --create {BY_ID}", unnamed.display())).succeeded();
    assert!(tool.cells("unnamed").await == expected);

    let ran = tool.import_parquet("empty", "empty.parquet", BY_ID).succeeded();
    assert!(ran.stdout.starts_with("Loaded 0 row(s)"));
    tool.import_parquet("brotli", "brotli.parquet", BY_ID).failed_with("with Brotli or LZO");
}

#[tokio::test]
async fn binary_stays_bytes_and_what_is_nested_becomes_json() {
    let tool = Tool::start().await;
    tool.import_parquet("t", "nested.parquet", BY_ID).succeeded();
    let (found, at) = (tool.cells("t").await, ("at", "2024-01-02 03:04:05.678+00"));
    let points = r#"[{"x":"nan","tags":["\"",null],"raw":{"base64":"/w=="}},null,{"x":1.0,"tags":null,"raw":null}]"#;
    let expected = cells([
        ("id", "a"),
        ("bytes", r"\x00\xFF"),
        ("half", "1.5"),
        ("clock", "01:02:03.004"),
        at,
        ("grid", "[[1,null],[],null,[2]]"),
        ("points", points),
        ("prices", r#"{"2024-01-02":1.50}"#),
    ]);
    assert_eq!(found["a"], expected);
    let empty =
        [("id", "b"), ("bytes", ""), ("half", "-0.25"), at, ("grid", "[]"), ("prices", "{}")];
    assert_eq!(found["b"], cells(empty));
    assert_eq!(found["c|d"], cells([("id", "c|d"), at, ("points", "[]")]));
}

#[tokio::test]
async fn a_directory_from_spark_gives_the_columns_of_its_partitions_too() {
    let tool = Tool::start().await;
    tool.import_parquet("t", "spark", BY_ID).succeeded();
    let expected = [
        cells([
            ("id", "1"),
            ("city", "Rio 50%+"),
            ("at", "2024-01-02 03:04:05.678901"),
            ("price", "12.30"),
            ("list", "[1,2]"),
            ("map", r#"{"1":"a"}"#),
        ]),
        cells([
            ("id", "2"),
            ("city", "Oslo"),
            ("at", "9999-12-31 23:59:59"),
            ("price", "-0.01"),
            ("list", "[]"),
        ]),
        cells([("id", "3"), ("at", "1950-01-01 00:00:00"), ("map", "{}")]),
        cells([("id", "4"), ("city", "Oslo"), ("list", "[3,4]"), ("new", "true")]),
    ];
    assert_eq!(tool.cells("t").await.into_values().collect::<Vec<_>>(), expected);

    let folder = tempfile::tempdir().unwrap();
    let import = || tool.run(&format!("import u {} --create {BY_ID}", folder.path().display()));
    import().failed_with("has no Parquet file");
    fs::write(folder.path().join("part-1"), fixture("gzip.parquet")).unwrap();
    fs::write(folder.path().join("part-2"), &fixture("gzip.parquet")[..3000]).unwrap();
    import().failed_with("part-2: it is not Parquet, or is cut short");
    fs::create_dir(folder.path().join("_delta_log")).unwrap();
    import().failed_with("is a Delta Lake table");
    assert!(!tool.connection.admin().table_exists("u").await.unwrap());
}

#[tokio::test]
async fn keys_columns_and_nulls_are_mapped_as_for_text() {
    let tool = Tool::start().await;
    let options = "--key id,at --family f --null []";
    let ran = tool.import_parquet("t", "nested.parquet", options);
    ran.failed_with(r#"record 3: key column "id" holds "c|d""#).failed_with("Loaded 2 row(s)");
    assert!(!tool.cells("t").await["b|2024-01-02 03:04:05.678+00"].contains_key("grid"));

    let columns = "--columns HBASE_ROW_KEY,f:b,g:h,g:c,HBASE_TS_KEY,g:g,g:p,g:m,HBASE_CELL_TTL";
    tool.import_parquet("u", "nested.parquet", columns).succeeded();
    let row = tool.connection.table("u").get(Get::new("a")).await.unwrap().unwrap();
    let cell = row.cell("f", "b").unwrap();
    assert_eq!((cell.value, cell.timestamp), (&b"\x00\xFF"[..], 1_704_164_645_678));

    for (options, message) in [
        ("--key ID --family f", r#"there is no key column "ID", only "id", "bytes""#),
        ("--key half --family f", r#"record 3: key column "half" has no value"#),
        ("--columns HBASE_ROW_KEY,f:a", "--columns has 2, but there are 9"),
        ("--key id --family f --separator ,", "only for files of text"),
        ("", "give --key and --family, or --columns"),
    ] {
        tool.import_parquet("t", "nested.parquet", options).failed_with(message);
    }
}

#[tokio::test]
async fn damage_is_an_error_and_never_a_panic() {
    let tool = Tool::start().await;
    let import = |file: &[u8]| {
        tool.run_with_input(&format!("import t - --format parquet --create {BY_ID}"), file)
    };
    let mut file = fixture("checked.parquet");
    for len in [0, 3, 200, file.len() - 1] {
        import(&file[..len]).failed_with("is cut short");
    }
    let at = file.windows(6).position(|bytes| bytes == b"city 1").unwrap();
    file[at] = b'k';
    import(&file).failed_with("checksum");

    // Each list of lengths begins with the sizes of its blocks, and then its count.
    let intact = fixture("lengths.parquet");
    assert!(import(&intact).succeeded().stdout.starts_with("Loaded 300 row(s) and 557 cell(s)"));
    let lists = (0..intact.len()).filter(|&at| intact[at..].starts_with(b"\x80\x01\x04"));
    let refusals = lists.map(|at| {
        let mut file = intact.clone();
        file[at + 3..][..3].copy_from_slice(b"\xFF\xFF\x7F");
        import(&file).failed_with("a page claims too many values")
    });
    assert_eq!(refusals.count(), 3);

    // Without checksums, a changed byte may only change a value.
    let (intact, mut refused) = (fixture("nested.parquet"), 0);
    for at in (4..intact.len()).step_by(17) {
        let mut file = intact.clone();
        file[at] ^= 0x7F;
        let ran = import(&file);
        assert!(!ran.stderr.contains("panicked"), "byte {at}: {}", ran.stderr);
        if !ran.stdout.starts_with("Loaded 3 row(s)") {
            ran.failed_with("standard input");
            refused += 1;
        }
    }
    assert!(refused > 20, "{refused}");
}

#[tokio::test]
async fn no_mistake_in_a_command_shows_the_password() {
    let tool = Tool::start().await;
    let query = format!("{BY_ID} --query SELECT");
    for (arguments, message) in [
        (format!("t postgres://u:hunter2@127.0.0.1:1/d {BY_ID}"), "give --query"),
        (format!("postgres://u:hunter2@127.0.0.1:1/d {query}"), "give the table to load"),
        (format!("t postgress://u:hunter2@127.0.0.1:1/d {query}"), "needs a URL such as"),
        (format!("t postgress://u:hunter2@127.0.0.1:1/d {BY_ID}"), "needs a URL such as"),
        (format!("t postgres://u:1/hunter2@127.0.0.1:1/d {query}"), "write @ as %40, / as %2F"),
        (format!("t postgres://127.0.0.1:1/d?password=a&hunter2=b {query}"), "not one of host,"),
        (format!("t postgres://127.0.0.1:hunter2/d {query}"), "invalid value for option `port`"),
    ] {
        let ran = tool.run(&format!("import {arguments}")).failed_with(message);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn a_folder_named_null_is_null_only_from_duckdb() {
    let (tool, folder) = (Tool::start().await, tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("y=NULL")).unwrap();
    for (table, expected) in [("duckdb", None), ("gzip", Some("NULL"))] {
        fs::write(folder.path().join("y=NULL/0"), fixture(&format!("{table}.parquet"))).unwrap();
        tool.run(&format!("import {table} {} --create {BY_ID}", folder.path().display()))
            .succeeded();
        assert_eq!(tool.cells(table).await["1"].get("y").map(String::as_str), expected);
    }
}

#[tokio::test]
async fn a_schema_too_deep_for_the_stack_is_refused() {
    // Version 1, and 2^17 elements: required groups named "a" of one child each, then a leaf.
    let groups = b"\x35\x00\x18\x01a\x15\x02\x00".repeat((1 << 17) - 1);
    let leaf = b"\x15\x02\x25\x00\x18\x01a\x00";
    let footer =
        [b"\x15\x02\x19\xFC\x80\x80\x08", &groups[..], leaf, b"\x16\x00\x19\x0C\x00"].concat();
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    let arguments = format!("import t - --format parquet --create {BY_ID}");
    Tool::start().await.run_with_input(&arguments, file).failed_with("nested more than 100 deep");
}
