//! The shell on a terminal: prompts, history and Ctrl-C.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config};
use tokio::runtime::Runtime;

use super::completion::Completion;
use super::output::Output;
use super::parser::{Statement, parse};
use super::session::Session;
use crate::Connection;

const HISTORY_ENTRIES: usize = 1000;
const PROMPT: &str = "minke> ";
const CONTINUATION_PROMPT: &str = "  ...> ";

type Editor<'a> = rustyline::Editor<Completion<'a>, FileHistory>;

/// Reads and runs commands until `exit` or Ctrl-D, and returns the exit status. The greeting says
/// that the database is at `location`.
pub fn run_interactive(
    connection: &Connection,
    runtime: &Runtime,
    out: Output,
    location: &str,
) -> Result<u8> {
    let mut session = Session::new(connection.clone(), out);
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .max_history_size(HISTORY_ENTRIES)?
        .history_ignore_space(true)
        .build();
    let mut editor = Editor::with_config(config)?;
    editor.set_helper(Some(Completion::new(connection.admin(), runtime)));
    let mut history = HistoryFile::of_user();
    history.attempt(|path| {
        // The file is created here because rustyline would change the umask to do it, and a hosted
        // server shares the umask.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        editor.load_history(path)
    });

    let version = env!("CARGO_PKG_VERSION");
    session.out.line(format_args!("Minke {version}, on {location}"))?;
    session.out.line("Type help for the commands, and exit to leave.")?;
    session.out.flush()?;
    while session.exit_status.is_none()
        && let Some(entry) = read_entry(&mut editor)?
    {
        if !entry.trim().is_empty() && editor.add_history_entry(entry.trim_end())? {
            history.attempt(|path| editor.append_history(path));
        }
        if let Err(error) = run_entry(runtime, &mut session, &entry) {
            session.out.failed(&error);
            print_error(format_args!("ERROR: {error:#}"));
        }
    }
    Ok(session.exit_status.unwrap_or(0))
}

/// Reads lines until no statement in them is unfinished. `None` when the input has ended.
fn read_entry(editor: &mut Editor) -> Result<Option<String>> {
    let mut entry = String::new();
    loop {
        if let Some(completion) = editor.helper_mut() {
            completion.earlier_lines.clone_from(&entry);
        }
        match editor.readline(if entry.is_empty() { PROMPT } else { CONTINUATION_PROMPT }) {
            Ok(line) => {
                entry.extend([&line, "\n"]);
                if !parse(&entry).is_err_and(|error| error.unfinished) {
                    return Ok(Some(entry));
                }
            }
            Err(ReadlineError::Interrupted) => entry.clear(),
            Err(ReadlineError::Eof) => return Ok((!entry.is_empty()).then_some(entry)),
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                print_error("ERROR: the terminal sent text that is not UTF-8");
                entry.clear();
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// An entry holds many statements if it was pasted. The first error drops the rest.
fn run_entry(runtime: &Runtime, session: &mut Session, entry: &str) -> Result<()> {
    let statements = parse(entry)?;
    let interrupted = runtime.block_on(async {
        tokio::select! {
            // Polled first, so that the handler is in place before any command starts.
            biased;
            signal = tokio::signal::ctrl_c() => signal.map(|()| true).map_err(Into::into),
            result = run_statements(session, statements) => result.map(|()| false),
        }
    })?;
    if interrupted {
        // The terminal has echoed ^C on the current line.
        session.out.line("")?;
        session.out.flush()?;
        return Err(anyhow!("interrupted; a change that was already sent may still take effect"));
    }
    Ok(())
}

async fn run_statements(session: &mut Session, statements: Vec<Statement>) -> Result<()> {
    let several = statements.len() > 1;
    for statement in statements {
        let line = statement.line;
        match session.execute(statement).await {
            Err(error) if several => return Err(error.context(format!("stopped at line {line}"))),
            result => result?,
        }
        if session.exit_status.is_some() {
            break;
        }
    }
    Ok(())
}

/// The file in which history is kept. Its first failure is reported, and then it is no longer used.
struct HistoryFile(Option<PathBuf>);

impl HistoryFile {
    fn of_user() -> Self {
        Self(match std::env::var_os("MINKE_HISTORY") {
            Some(path) => (!path.is_empty()).then(|| path.into()),
            None => std::env::home_dir().map(|home| home.join(".minke_history")),
        })
    }

    fn attempt(&mut self, work: impl FnOnce(&Path) -> rustyline::Result<()>) {
        if let Some(path) = &self.0
            && let Err(error) = work(path)
        {
            print_error(format_args!(
                "WARNING: cannot keep history in {}: {error}",
                path.display()
            ));
            self.0 = None;
        }
    }
}

fn print_error(message: impl Display) {
    // With standard error closed there is nowhere left to report to.
    let _ = writeln!(io::stderr(), "{message}");
}
