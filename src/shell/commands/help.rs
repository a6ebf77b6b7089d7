//! The `help` command.

use anyhow::Result;

use super::{Command, GROUPS, find};
use crate::shell::arguments::Arguments;
use crate::shell::output::Output;
use crate::shell::session::Session;
use crate::shell::value::Value;

const LANGUAGE: &str = r#"Put names, keys and values in quotes, with commas between them. Double quotes
take escapes, as in "\x00". Options are written {KEY => value, KEY => value}.
Type help 'scan' for more on one command."#;

pub async fn help(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    match arguments.optional("the command", Value::setting)? {
        Some(name) => explain(find(&name)?, &mut session.out),
        None => overview(&mut session.out),
    }
}

fn overview(out: &mut Output) -> Result<()> {
    for (title, commands) in GROUPS {
        out.line(title)?;
        for command in *commands {
            let names = command.names().collect::<Vec<_>>().join(", ");
            let summary = command.help.lines().next().unwrap_or_default();
            out.line(format_args!("  {names:25}{summary}"))?;
        }
        out.line("")?;
    }
    out.line(LANGUAGE)
}

fn explain(command: &Command, out: &mut Output) -> Result<()> {
    out.line(format_args!("Usage: {}\n\n{}", command.usage(), command.help))?;
    if !command.options.concat().is_empty() {
        out.line("\nOptions:")?;
        for keys in command.options {
            out.line(format_args!("  {}", keys.join(", ")))?;
        }
    }
    if !command.examples.is_empty() {
        out.line("\nExamples:")?;
        for example in command.examples {
            out.line(format_args!("  {example}"))?;
        }
    }
    Ok(())
}
