//! What Tab offers: commands, table names and option keys.

use std::time::Duration;

use rustyline::completion::Completer;
use tokio::runtime::Runtime;

use super::commands;
use super::lexer::{Lexer, Token};
use super::value::Value;
use crate::Admin;
use crate::runtime::time;

/// This is short, since no key is read while Tab waits for the names of the tables.
const LIST_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Completion<'a> {
    admin: Admin,
    runtime: &'a Runtime,
    /// The lines of the entry before the one being edited.
    pub earlier_lines: String,
}

impl<'a> Completion<'a> {
    pub fn new(admin: Admin, runtime: &'a Runtime) -> Self {
        Self { admin, runtime, earlier_lines: String::new() }
    }

    fn table_names(&self) -> Vec<String> {
        let listing = async { time::timeout(LIST_TIMEOUT, self.admin.list_tables()).await };
        let tables = self.runtime.block_on(listing).into_iter().flatten().flatten();
        tables.map(|table| table.schema.name).collect()
    }
}

impl Completer for Completion<'_> {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = format!("{}{}", self.earlier_lines, &line[..cursor]);
        let (replaced, candidates) = complete(&typed, || self.table_names());
        Ok((cursor - replaced, candidates))
    }
}

impl rustyline::hint::Hinter for Completion<'_> {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completion<'_> {}
impl rustyline::validate::Validator for Completion<'_> {}
impl rustyline::Helper for Completion<'_> {}

/// How many bytes at the end of `typed` to replace, and with what.
fn complete(typed: &str, table_names: impl FnOnce() -> Vec<String>) -> (usize, Vec<String>) {
    let before = typed.trim_end_matches(|c: char| c.is_alphanumeric() || "_-.:".contains(c));
    let word = &typed[before.len()..];
    let outside = match last_statement(before) {
        Some(_) => before,
        None => before.strip_suffix(['\'', '"']).unwrap_or(before),
    };
    let quote = &before[outside.len()..];
    let starting = |names: Vec<String>, prefix: &str, open: &str, close: &str| {
        let names = names.into_iter().filter(|name| name.starts_with(prefix));
        (word.len(), names.map(|name| format!("{open}{name}{close}")).collect())
    };
    let command_names = || commands::names().map(String::from).collect();
    let nothing = (0, Vec::new());

    let Some(tokens) = last_statement(outside) else { return nothing };
    let (name, arguments) = match &tokens[..] {
        [] if quote.is_empty() => return starting(command_names(), word, "", " "),
        [Token::Atom(Value::Word(name)), arguments @ ..] => (name, arguments),
        _ => return nothing,
    };
    let Ok(command) = commands::find(name) else { return nothing };
    let (open, close) = if quote.is_empty() { ("'", "'") } else { ("", quote) };
    match arguments {
        [] | [Token::Mark('(')] if command.name == "help" => {
            starting(command_names(), word, open, close)
        }
        [] | [Token::Mark('(')] if command.takes_table() => {
            starting(table_names(), word, open, close)
        }
        [.., Token::Mark('{' | ',')] if quote.is_empty() => {
            let keys = command.options.concat().into_iter().map(String::from).collect();
            starting(keys, &word.to_ascii_uppercase(), "", " => ")
        }
        _ => nothing,
    }
}

/// The tokens of the statement in which `text` ends. `None` inside a string.
fn last_statement(text: &str) -> Option<Vec<Token>> {
    let mut lexer = Lexer::new(text.as_bytes());
    let mut tokens = Vec::new();
    let mut depth = 0;
    loop {
        let (token, _) = lexer.token().ok()?;
        match token {
            Token::End => return Some(tokens),
            Token::Mark('(' | '[' | '{') => depth += 1,
            Token::Mark(')' | ']' | '}') => depth -= 1,
            Token::Newline | Token::Mark(';') => {
                if depth <= 0 && !matches!(tokens.last(), Some(Token::Mark(',') | Token::Arrow)) {
                    tokens.clear();
                }
                continue;
            }
            _ => {}
        }
        tokens.push(token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the input would be after each candidate.
    fn completed(typed: &str) -> Vec<String> {
        let (replaced, candidates) = complete(typed, || vec!["web.log".into(), "zoo".into()]);
        let kept = &typed[..typed.len() - replaced];
        candidates.iter().map(|candidate| format!("{kept}{candidate}")).collect()
    }

    #[test]
    fn commands_complete_where_a_statement_starts() {
        assert_eq!(
            completed("delete_"),
            ["delete_snapshot ", "delete_all_snapshot ", "delete_table_snapshots "]
        );
        assert_eq!(completed("list; sc"), ["list; scan "]);
        assert_eq!(completed("help 'app"), ["help 'append'"]);
    }

    #[test]
    fn table_names_complete_with_their_quotes() {
        assert_eq!(completed("scan "), ["scan 'web.log'", "scan 'zoo'"]);
        assert_eq!(completed("scan'web."), ["scan'web.log'"]);
        assert_eq!(completed("desc(\"z"), ["desc(\"zoo\""]);
        assert_eq!(completed("get 'zoo', 'z"), [""; 0]);
        assert_eq!(completed("version "), [""; 0]);
    }

    #[test]
    fn option_keys_are_those_of_the_command() {
        assert_eq!(completed("scan 'zoo', {\n li"), ["scan 'zoo', {\n LIMIT => "]);
        assert_eq!(completed("create 'zoo',\nNU"), ["create 'zoo',\nNUMREGIONS => "]);
        assert_eq!(completed("get 'zoo', 'r', {LI"), [""; 0]);
        assert_eq!(
            completed("alter 'zoo', COPROCESSOR => {PA"),
            ["alter 'zoo', COPROCESSOR => {PATH => "]
        );
        assert_eq!(completed("lookup 'zoo', 'f:q', FR"), ["lookup 'zoo', 'f:q', FROM => "]);
    }
}
