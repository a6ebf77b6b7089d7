//! Reads a table on a running server with the client alone, and counts what passes a filter:
//! `cargo run --no-default-features --example count -- 127.0.0.1:7440 TABLE [FILTER]`.

use std::time::Instant;

use minke::{Connection, Scan};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (address, table, scan) = match &arguments[..] {
        [address, table] => (address, table, Scan::new()),
        [address, table, filter] => (address, table, Scan::new().filter(&filter.parse()?)),
        _ => return Err("give ADDRESS, TABLE and perhaps a FILTER".into()),
    };
    let table = Connection::connect(address).await?.table(table);
    let (started, mut scan) = (Instant::now(), table.scan(scan));
    let (mut rows, mut cells) = (0, 0);
    while let Some(row) = scan.next_row().await? {
        rows += 1;
        cells += row.cells().count();
    }
    println!("{rows} rows, {cells} cells, {} seconds", started.elapsed().as_secs_f64());
    Ok(())
}
