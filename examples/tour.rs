//! The client's main calls, on a temporary server: `cargo run --example tour`.

use minke::{
    Condition, Delete, Error, FamilySchema, Get, Mutation, Put, Scan, Server, TableSchema,
};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::temporary()?;
    let connection = server.connect().await?;

    let schema =
        TableSchema::new("users").family("info").family(FamilySchema::new("log").versions(3));
    connection.admin().create_split_table(schema, &["m"]).await?;
    let users = connection.table("users");

    users.put(Put::new("ada").cell("info", "name", "Ada").cell("info", "born", 1815i32)).await?;
    if let Some(row) = users.get(Get::new("ada").family("info")).await? {
        println!("born in {:?}", row.get::<i32>("info", "born")?);
    }

    for city in ["London", "Turin", "London"] {
        users.put(Put::new("ada").cell("log", "city", city)).await?;
    }
    println!("{:?}", users.get(Get::new("ada").family("log").all_versions()).await?);

    // A counter is exact however often the client has to retry.
    println!("{} visit", users.increment_column("ada", "info", "visits", 1).await?);
    match users.increment_column("ada", "info", "name", 1).await {
        Err(Error::NotACounter { column, .. }) => println!("{column} is left as it was"),
        other => println!("unexpected: {other:?}"),
    }

    // Two changes to one row, together or not at all, and only if nobody came first.
    let rename = Mutation::all([
        Delete::new("ada").column("info", "name").into(),
        Put::new("ada").cell("info", "full name", "Ada Lovelace").into(),
    ])?;
    let outcome = users.check_and_mutate(Condition::equals("info", "name", "Ada"), rename).await?;
    println!("renamed: {}", outcome.applied);

    let mut buffer = users.write_buffer();
    for number in 0..1000 {
        buffer.write(Put::new(format!("user{number:04}")).cell("info", "number", number)).await?;
    }
    buffer.close().await?;

    let mut last_three = users.scan(Scan::new().prefix("user").reverse().limit(3));
    while let Some(row) = last_three.next_row().await? {
        println!("{row:?}");
    }
    Ok(())
}
