//! `minke import --columns`, for files without a header.

use crate::import_export::gzip;
use crate::tool::Tool;

const COLUMNS: &str = "--columns HBASE_ROW_KEY,f:a,g:b";

#[tokio::test]
async fn files_as_people_save_them_give_the_same_table() {
    let tool = Tool::start().await;
    let clean = "k1\tx,y\tZoë\nk2\t\tBo\n";
    let files: [(Vec<u8>, &str); 8] = [
        (clean.into(), ""),
        (gzip(clean), ""),
        (format!("\u{FEFF}\n{}", clean.replace('\n', "\r\n\r\n")).into(), ""),
        (clean.replace("k2", "\u{FEFF}k2").into(), ""),
        ("k1,\"x,y\",Zoë,,\nk2,,Bo,,".into(), ""),
        (";;\nk1;x,y;Zoë\nk2;;Bo\n".into(), ""),
        ("k1:x,y:Zoë\nk2::Bo\n".into(), "--separator :"),
        (format!("A \"title\nid\ta\tb\n{clean}").into(), "--header-line 2"),
    ];
    for (index, (file, options)) in files.iter().enumerate() {
        let command = format!("import t{index} - --create {COLUMNS} {options}");
        let ran = tool.run_with_input(&command, file).succeeded();
        assert!(ran.stdout.starts_with("Loaded 2 row(s) and 4 cell(s)"), "{ran:?}");
        assert_eq!(tool.contents(&format!("t{index}")).await, ["k1: a=x,y b=Zoë", "k2: a= b=Bo"]);
    }
}

#[tokio::test]
async fn a_column_gives_the_timestamp_and_a_family_alone_is_its_empty_qualifier() {
    let tool = Tool::start().await;
    tool.table_of([]).await;
    let command = "import t - --columns g,HBASE_TS_KEY,HBASE_ROW_KEY";
    tool.run_with_input(command, "v\0\t17.0\tk\nw\tnoon\tl\n")
        .failed_with("line 2: the timestamp must be a whole number of milliseconds, not \"noon\"");
    let rows = tool.rows("t").await;
    let cell = rows[0].cell("g", "").unwrap();
    assert_eq!((rows[0].key(), cell.timestamp, cell.value), (&b"k"[..], 17, &b"v\0"[..]));
}

#[tokio::test]
async fn a_quoted_separator_is_part_of_the_value_and_a_wrong_one_is_an_error() {
    let tool = Tool::start().await;
    tool.table_of([]).await;
    let import = |options: &str, file: &str| {
        tool.run_with_input(&format!("import t - --columns HBASE_ROW_KEY,f:a {options}"), file)
    };
    import("--separator tab", "k,\"a,b\"\n").failed_with("is the separator right?");
    import("", "k:a\n").failed_with("line 1 has 1 field(s)");
    import("", "k,a,b\n").failed_with("put quotes around a value that holds ','");
    import("", "k,a;b\n").failed_with("at ',' and at ';'; pass --separator");
    import("", "k\0,\0a\0\n\0").failed_with("line 1 is not UTF-8");
    import("", ",a\n").failed_with("line 1: the row key has no value");
    assert_eq!(tool.rows("t").await, []);
    import("", "k,\"a,b\"\n").succeeded();
    assert_eq!(tool.contents("t").await, ["k: a=a,b"]);
}

#[tokio::test]
async fn bad_columns_are_named_before_anything_is_loaded() {
    let tool = Tool::start().await;
    tool.table_of([]).await;
    for (columns, message) in [
        ("HBASE_ROW_KEY,f:a,h:b", "table 't' has no column family 'h'; it has: f, g"),
        ("f:a,f:b,f:c", "one column must be HBASE_ROW_KEY"),
        ("HBASE_ROW_KEY,f:a,f:a", "f:a is given twice"),
        ("HBASE_ROWKEY,f:a,f:b", "did you mean HBASE_ROW_KEY?"),
        ("HBASE_ROW_KEY,f:a,HBASE_CELL_VISIBILITY", "HBASE_CELL_VISIBILITY is not supported"),
    ] {
        tool.run_with_input(&format!("import t - --columns {columns}"), "k,1,2\n")
            .failed_with(message);
    }
    tool.run("import t -").failed_with("--columns for one without");
    assert_eq!(tool.rows("t").await, []);
}

#[tokio::test]
async fn the_summary_tells_of_every_row_that_is_skipped_repeated_or_suspect() {
    let tool = Tool::start().await;
    let file = "id,A,g:b\nk,1,NA\nl,NA,NA\nk,2, 3\nTitle,,\n";
    let ran = tool.run_with_input(&format!("import t - --create --null NA {COLUMNS}"), file);
    let summary = ran.succeeded().stdout;
    for note in [
        "Loaded 4 row(s) and 7 cell(s)",
        "1 row(s) of empty values, like a title, first on line 5",
        "1 row(s) that look like a header (see --header-line), first on line 1",
        "Skipped 1 row(s) with nothing but null values, first on line 3",
        "Kept 1 field(s) with white space at an end, first on line 4",
        "Line 4 is the first, and repeats line 2",
    ] {
        assert!(summary.contains(note), "{summary}");
    }
}

#[tokio::test]
async fn a_column_gives_the_ttl() {
    let tool = Tool::start().await;
    let command = "import t - --create --columns HBASE_ROW_KEY,HBASE_TS_KEY,HBASE_CELL_TTL,f:q";
    tool.run_with_input(command, "a,1,1000,v\nb,1,0,v\nc,1,,v\n").succeeded();
    assert_eq!(tool.contents("t").await, ["b: q=v", "c: q=v"]);
}
