//! The shell: a tool on the client, with the language and the output of HBase's shell.
//!
//! The language is the part of Ruby that scripts for HBase use. `lexer` and `parser` turn text into
//! statements. A `Session` evaluates their variables and Java calls, and runs one of the
//! `commands`, which prints through an [`Output`].

mod arguments;
mod commands;
mod completion;
mod editor;
mod formatter;
mod java;
mod lexer;
mod output;
mod parser;
mod session;
mod units;
mod value;
mod variables;

use std::io::BufRead;

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

pub use self::editor::run_interactive;
pub use self::output::{Format, Output, local_time};
use self::parser::Parser;
use self::session::Session;
use crate::Connection;

/// Runs a script up to its end, its first error or an `exit`, and returns its exit status. Errors
/// call the script `name`.
pub fn run_script(
    connection: &Connection,
    runtime: &Runtime,
    out: Output,
    name: String,
    script: impl BufRead,
) -> Result<u8> {
    let mut session = Session::new(connection.clone(), out);
    execute_all(runtime, &mut session, script)
        .context(name)
        .inspect_err(|error| session.out.failed(error))?;
    Ok(session.exit_status.unwrap_or(0))
}

/// Runs each statement as soon as it is read, so that a program can drive the shell through pipes.
fn execute_all(runtime: &Runtime, session: &mut Session, script: impl BufRead) -> Result<()> {
    let mut parser = Parser::new(script);
    while session.exit_status.is_none()
        && let Some(statement) = parser.statement()?
    {
        let line = statement.line;
        runtime.block_on(session.execute(statement)).with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

/// Parses a script and runs none of it, for fuzzing. Returns the number of its statements.
pub fn check_syntax(script: &[u8]) -> Result<usize> {
    let (mut parser, mut count) = (Parser::new(script), 0);
    while let Some(statement) = parser.statement()? {
        // Evaluating reaches the Java constructors, which parse their arguments too. Their errors
        // are not errors of syntax.
        let _ = variables::Variables::default().evaluate(statement.body);
        count += 1;
    }
    Ok(count)
}
