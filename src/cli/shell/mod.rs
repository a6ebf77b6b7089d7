//! `minke shell`: the language and the output of HBase's shell.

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

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result};

use self::output::{Format, Output};
use self::parser::Parser;
use self::session::Session;
use super::target::{Database, Target};

#[derive(clap::Args)]
pub struct Shell {
    /// A script to run, which stops at its first error [default: standard input]
    file: Option<PathBuf>,
    /// Show timestamps as the numbers that commands take, not as local times
    #[arg(long)]
    epoch: bool,
    /// How to show results
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    target: Target,
}

impl Shell {
    pub fn run(self) -> Result<()> {
        let Self { file, epoch, format, target } = self;
        // Opened first, so that a mistyped name creates no data directory.
        let script: Option<(String, Box<dyn BufRead>)> = match file {
            Some(path) => {
                let name = path.display().to_string();
                let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
                Some((name, Box::new(BufReader::new(file))))
            }
            None if io::stdin().is_terminal() => None,
            None => Some(("standard input".into(), Box::new(io::stdin().lock()))),
        };
        let mut exit_status = None;
        target.with_database(|database| {
            let mut session = Session::new(database.connection.clone(), Output::new(format, epoch));
            match script {
                Some((name, script)) => run_script(database, &mut session, script)
                    .context(name)
                    .inspect_err(|error| session.out.failed(error))?,
                None => editor::converse(database, &mut session)?,
            }
            exit_status = session.exit_status;
            Ok(())
        })?;
        match exit_status {
            None | Some(0) => Ok(()),
            Some(status) => std::process::exit(status.into()),
        }
    }
}

/// Runs each statement as soon as it is read, so that a program can converse through pipes.
fn run_script(database: &Database, session: &mut Session, script: impl BufRead) -> Result<()> {
    let mut parser = Parser::new(script);
    while session.exit_status.is_none()
        && let Some(statement) = parser.statement()?
    {
        let line = statement.line;
        let result = database.runtime.block_on(session.execute(statement));
        result.with_context(|| format!("line {line}"))?;
    }
    Ok(())
}

/// Parses a script and runs none of it, for fuzzing. Gives the number of its statements.
pub fn check_syntax(script: &[u8]) -> Result<usize> {
    let (mut parser, mut count) = (Parser::new(script), 0);
    while let Some(statement) = parser.statement()? {
        // Constructors are part of the syntax. Whether one suits its place is for the command.
        let _ = variables::Variables::default().evaluate(statement.body);
        count += 1;
    }
    Ok(count)
}
