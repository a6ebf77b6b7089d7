//! Streams the rows of one query from PostgreSQL.

mod settings;
mod text;
mod tls;

use std::pin::Pin;

use anyhow::{Context, Result, anyhow, ensure};
use futures::StreamExt;
use tokio::runtime::Runtime;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, SimpleQueryMessage, SimpleQueryStream};

pub use self::settings::Settings;
use super::{Record, RecordReader};
use crate::runtime::{self, threads};

/// The settings change how values are written, and not what a query means.
const BEGIN: &str = "BEGIN READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL bytea_output = hex; \
                     SET LOCAL extra_float_digits = 3";

pub struct Query {
    names: Vec<String>,
    types: Vec<Type>,
    /// The socket is read only as fast as these rows are, which bounds memory.
    rows: Pin<Box<SimpleQueryStream>>,
    _client: Client,
    /// Drives the connection.
    _runtime: Runtime,
}

impl Query {
    pub fn start(settings: &Settings, query: &str) -> Result<Self> {
        let (config, tls) = (settings.config()?, tls::connector(settings)?);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (client, names, types, rows) = runtime.block_on(async {
            let connected = config.connect(tls).await.map_err(server_message);
            let (client, connection) =
                connected.with_context(|| format!("cannot connect to {}", settings.address()))?;
            // If the connection fails, the query reports it.
            runtime::spawn(connection);
            client.batch_execute(BEGIN).await.map_err(server_message)?;
            if let Some(zone) = settings::variable("PGTZ") {
                let set = "SELECT set_config('TimeZone', $1, true)";
                client.execute(set, &[&zone]).await.map_err(server_message)?;
            }
            // This also refuses several statements, one of which could end the transaction.
            let statement = client.prepare(query).await.map_err(server_message)?;
            ensure!(!statement.columns().is_empty(), "the query gives no columns");
            let columns = statement.columns().iter();
            let (names, types) =
                columns.map(|it| (it.name().to_owned(), it.type_().clone())).unzip();
            // Only a simple query gives every type as text.
            let rows = client.simple_query_raw(query).await.map_err(server_message)?;
            Ok((client, names, types, Box::pin(rows)))
        })?;
        Ok(Self { names, types, rows, _client: client, _runtime: runtime })
    }
}

impl RecordReader for Query {
    fn columns(&self) -> &[String] {
        &self.names
    }

    fn count(&self) -> Option<u64> {
        None
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        // The stream ends only when the server has said that the query is complete.
        while let Some(message) = threads::block_on(self.rows.next()) {
            let message = message.map_err(server_message).context("the query did not finish")?;
            if let SimpleQueryMessage::Row(row) = message {
                let value = |(index, kind)| {
                    let text = row.try_get::<usize>(index)?;
                    let cell = text.map(|text| text::cell(text, kind)).transpose();
                    cell.with_context(|| format!("column {:?}", self.names[index]))
                };
                return self.types.iter().enumerate().map(value).collect::<Result<_>>().map(Some);
            }
        }
        Ok(None)
    }
}

/// Gives an error the server's own message, detail and hint, if it came from the server.
fn server_message(error: tokio_postgres::Error) -> anyhow::Error {
    let Some(said) = error.as_db_error() else { return error.into() };
    let more = [said.detail(), said.hint()].into_iter().flatten();
    anyhow!([said.message()].into_iter().chain(more).collect::<Vec<_>>().join(". "))
}
