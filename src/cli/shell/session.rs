//! What commands work with, and the steps that all of them share.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::Result;

use super::arguments::Arguments;
use super::commands;
use super::output::Output;
use super::parser::Statement;
use crate::{Admin, Connection, RowLock, Table};

pub struct Session {
    connection: Connection,
    pub out: Output,
    /// Set by `exit`.
    pub exit_status: Option<u8>,
    /// Awaits the next statement as its answer.
    pub question: Option<commands::Question>,
    /// By table and row.
    pub locks: HashMap<(String, Vec<u8>), RowLock>,
}

impl Session {
    pub fn new(connection: Connection, out: Output) -> Self {
        Self { connection, out, exit_status: None, question: None, locks: HashMap::new() }
    }

    pub fn admin(&self) -> Admin {
        self.connection.admin()
    }

    /// The table that the next argument names, under the shell's locks.
    pub fn table(&self, arguments: &mut Arguments) -> Result<Table> {
        let table = self.connection.table(&arguments.table_name()?);
        Ok(self.locks.values().fold(table, |table, lock| table.under(lock)))
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<()> {
        if let Some(question) = self.question.take() {
            let answered = question.answer(self, &statement).await;
            self.out.flush()?;
            if answered? {
                return Ok(());
            }
        }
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
