//! Commands on every table that matches a pattern. Each asks first, and the next statement is its
//! answer, on a terminal and in a script alike.

use anyhow::{Result, bail, ensure};

use super::{Command, run};
use crate::Escaped;
use crate::shell::arguments::Arguments;
use crate::shell::parser::Statement;
use crate::shell::session::Session;
use crate::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "disable_all",
        "Disables the tables that match a regular expression.\n\
         It lists them, and waits for y or n as the next command.",
        run!(disable_all),
    )
    .takes("PATTERN", 1)
    .examples(&["disable_all 'wh.*'; n"])
    .untimed(),
    Command::new(
        "enable_all",
        "Enables the tables that match a regular expression.\n\
         It lists them, and waits for y or n as the next command.",
        run!(enable_all),
    )
    .takes("PATTERN", 1)
    .examples(&["enable_all 'sea:.*'; y"])
    .untimed(),
    Command::new(
        "drop_all",
        "Drops the disabled tables that match a regular expression.\n\
         It lists them, and waits for y or n as the next command.",
        run!(drop_all),
    )
    .takes("PATTERN", 1)
    .examples(&["drop_all 'tmp_.*'; y"])
    .untimed(),
];

#[derive(Clone, Copy)]
pub enum Verb {
    Disable,
    Enable,
    Drop,
    DeleteSnapshot,
}

impl Verb {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Disable => ("Disable", "disabled"),
            Self::Enable => ("Enable", "enabled"),
            Self::Drop => ("Drop", "dropped"),
            Self::DeleteSnapshot => ("Delete", "deleted"),
        }
    }

    fn object(self) -> &'static str {
        if matches!(self, Self::DeleteSnapshot) { "snapshot" } else { "table" }
    }
}

/// A request for confirmation. It holds the names that were shown, so that a table or snapshot that
/// was created since is not touched.
pub struct Question {
    verb: Verb,
    names: Vec<String>,
}

async fn disable_all(session: &mut Session, arguments: Arguments) -> Result<()> {
    list_and_ask(session, arguments, Verb::Disable).await
}

async fn enable_all(session: &mut Session, arguments: Arguments) -> Result<()> {
    list_and_ask(session, arguments, Verb::Enable).await
}

async fn drop_all(session: &mut Session, arguments: Arguments) -> Result<()> {
    list_and_ask(session, arguments, Verb::Drop).await
}

async fn list_and_ask(session: &mut Session, mut arguments: Arguments, verb: Verb) -> Result<()> {
    let pattern = arguments.required("the pattern", Value::name)?;
    let tables = session.admin().list_tables_matching(&pattern).await?;
    let tables: Vec<_> = tables.into_iter().map(|table| table.schema.name).collect();
    tables.iter().try_for_each(|table| session.out.line(Escaped(table.as_bytes())))?;
    Question::ask(session, verb, tables, &pattern)
}

impl Question {
    pub(super) fn ask(
        session: &mut Session,
        verb: Verb,
        names: Vec<String>,
        pattern: &str,
    ) -> Result<()> {
        let (action, object, count) = (verb.words().0, verb.object(), names.len());
        if names.is_empty() {
            // The question is still kept, since a script has its answer on the next line anyway.
            session.out.line(format_args!("No {object}s matched the regex {pattern}"))?;
        } else {
            session.out.line("")?;
            session.out.line(format_args!("{action} the above {count} {object}s (y/n)?"))?;
        }
        session.question = Some(Self { verb, names });
        Ok(())
    }

    /// Acts on the answer. Returns false if the statement is not an answer and nothing had matched,
    /// in which case it should run as usual.
    pub async fn answer(self, session: &mut Session, statement: &Statement) -> Result<bool> {
        let (done, object) = (self.verb.words().1, self.verb.object());
        let found = match (&statement.variable, &statement.body) {
            (Some(_), _) => "an assignment".into(),
            (None, Value::Function(call)) if !call.arguments.is_empty() => {
                call.name.clone() + " ..."
            }
            (None, body) => body.to_string(),
        };
        match &found.to_ascii_lowercase()[..] {
            "y" | "yes" if !self.names.is_empty() => {}
            "y" | "yes" | "n" | "no" => return Ok(true),
            _ if self.names.is_empty() => return Ok(false),
            _ => bail!("expected y or n, found {found}; no {object} was {done}"),
        }
        let (admin, mut failures) = (session.admin(), Vec::new());
        for name in &self.names {
            let result = match self.verb {
                Verb::Disable if admin.is_table_disabled(name).await == Ok(true) => Ok(()),
                Verb::Enable if admin.is_table_enabled(name).await == Ok(true) => Ok(()),
                Verb::Disable => admin.disable_table(name).await,
                Verb::Enable => admin.enable_table(name).await,
                Verb::Drop => admin.drop_table(name).await,
                Verb::DeleteSnapshot => admin.delete_snapshot(name).await,
            };
            failures.extend(result.err().map(|error| error.to_string()));
        }
        let succeeded = self.names.len() - failures.len();
        session.out.line(format_args!("{succeeded} {object}s successfully {done}"))?;
        ensure!(
            failures.is_empty(),
            "{} {object}s not {done}: {}",
            failures.len(),
            failures.join(", ")
        );
        Ok(true)
    }
}
