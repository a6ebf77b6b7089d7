//! Counts the rows of a table on a running server, with the client alone:
//! `cargo run --no-default-features --example count -- 127.0.0.1:7440 TABLE`.

use futures::TryStreamExt;
use minke::{Connection, Scan};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, table] = &arguments[..] else { return Err("give ADDRESS and TABLE".into()) };
    let rows = Connection::connect(address).await?.table(table).scan(Scan::new().keys_only());
    println!("{}", rows.try_fold(0u64, async |count, _| Ok(count + 1)).await?);
    Ok(())
}
