//! Takes snapshots of the workload's table while it is in use, and reads each through a clone, at
//! once and again after the table has gone on to other files.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use minke::{Connection, Error, Row, Scan};

use super::{Feature, change, delete_snapshot, drop_table, take_snapshot, through_outages};
use crate::workload::client::Client;
use crate::workload::history::History;
use crate::workload::rows::TABLE;

const CLONE: &str = "clone";
const KEPT: usize = 2;

pub struct Snapshots {
    connection: Connection,
    history: Arc<History>,
    /// Oldest first, each with the rows that it had when it was first read.
    kept: VecDeque<(String, Vec<Row>)>,
    taken: usize,
}

impl Snapshots {
    pub fn new(connection: &Connection, history: &Arc<History>) -> Self {
        Self {
            connection: connection.clone(),
            history: history.clone(),
            kept: VecDeque::new(),
            taken: 0,
        }
    }

    async fn read(&self, snapshot: &str) -> Result<Vec<Row>> {
        let (admin, clone) = (self.connection.admin(), self.connection.table(CLONE));
        change(
            async || admin.clone_snapshot(snapshot, CLONE).await,
            |it| matches!(it, Error::TableExists(_)),
        )
        .await?;
        let rows = through_outages(async || clone.scan(Scan::new()).collect_rows().await).await?;
        drop_table(&admin, CLONE).await?;
        Ok(rows)
    }

    async fn take(&mut self) -> Result<()> {
        self.taken += 1;
        let (name, called) = (format!("snapshot{}", self.taken), self.history.now());
        take_snapshot(&self.connection.admin(), TABLE, &name).await?;
        let taken = called..self.history.now();
        let rows = self.read(&name).await?;
        Client::new(&self.connection, self.history.clone(), true).saw_snapshot(taken, &rows);
        self.kept.push_back((name, rows));
        Ok(())
    }

    async fn retire_oldest(&mut self) -> Result<()> {
        let Some((name, rows)) = self.kept.pop_front() else { return Ok(()) };
        ensure!(self.read(&name).await? == rows, "{name} has changed since it was taken");
        Ok(delete_snapshot(&self.connection.admin(), &name).await?)
    }
}

impl Feature for Snapshots {
    async fn round(&mut self) -> Result<()> {
        if self.kept.len() < KEPT {
            return self.take().await;
        }
        // This leaves the snapshots as the only ones to have their files.
        let admin = self.connection.admin();
        through_outages(async || admin.major_compact(TABLE).await).await?;
        tokio::time::sleep(2 * crate::site::SESSION_TIMEOUT).await;
        self.retire_oldest().await
    }

    async fn finish(mut self) -> Result<()> {
        while !self.kept.is_empty() {
            self.retire_oldest().await?;
        }
        Ok(())
    }
}
