//! What commands work with, and the steps that all of them share.

use std::time::Instant;

use anyhow::Result;

use super::arguments::Arguments;
use super::commands;
use super::output::Output;
use super::parser::Statement;
use crate::{Admin, Connection, Table};

pub struct Session {
    connection: Connection,
    pub out: Output,
    /// Set by `exit`.
    pub exit_status: Option<u8>,
}

impl Session {
    pub fn new(connection: Connection, out: Output) -> Self {
        Self { connection, out, exit_status: None }
    }

    pub fn admin(&self) -> Admin {
        self.connection.admin()
    }

    /// The table that the next argument names.
    pub fn table(&self, arguments: &mut Arguments) -> Result<Table> {
        Ok(self.connection.table(&arguments.table_name()?))
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<()> {
        let command = commands::find(&statement.command)?;
        let arguments = Arguments::new(command, statement.arguments)?;
        let started = Instant::now();
        self.out.measure_terminal();
        let mut result = (command.run)(self, arguments).await;
        if result.is_ok() && command.timed {
            let seconds = started.elapsed().as_secs_f64();
            result = self.out.line(format_args!("Took {seconds:.4} seconds"));
        }
        // What a failed command printed must come before its error.
        result.and(self.out.flush())
    }
}
