//! Turns tokens into statements: a command and its arguments, a call of a method, or an assignment.

use std::io::BufRead;

use super::lexer::{Lexer, Position, Result, Token};
use super::value::{Call, Value};

/// Bounds the recursion of parsing, showing and dropping a value.
pub const MAX_NESTING: usize = 100;

#[derive(Debug, PartialEq)]
pub struct Statement {
    /// The line on which the statement starts.
    pub line: usize,
    /// The variable to which the statement's value is assigned.
    pub variable: Option<String>,
    pub body: Value,
}

/// Reads no further than the line on which a statement ends.
pub struct Parser<R> {
    lexer: Lexer<R>,
    peeked: Option<(Token, Position)>,
    /// The brackets not yet closed. Inside any, a line break means nothing.
    open: Vec<(char, Position)>,
}

impl<R: BufRead> Parser<R> {
    pub fn new(input: R) -> Self {
        Self { lexer: Lexer::new(input), peeked: None, open: Vec::new() }
    }

    /// The next statement, or `None` at the end of the input.
    pub fn statement(&mut self) -> Result<Option<Statement>> {
        let parsed = self.call();
        let broken_string = self.lexer.broken_string.take();
        parsed.map_err(|mut error| {
            if let Some(start) = broken_string.filter(|start| *start != error.at) {
                let line = start.line;
                error.problem +=
                    &format!(" (does the string on line {line} lack its closing quote?)");
            }
            error
        })
    }

    fn call(&mut self) -> Result<Option<Statement>> {
        let (word, start) = loop {
            match self.next()? {
                (Token::End, _) => return Ok(None),
                (Token::Newline | Token::Mark(';'), _) => {}
                (Token::Atom(Value::Word(word)), at) => break (word, at),
                (token, at) => return Err(at.error(format!("expected a command, found {token}"))),
            }
        };
        let (variable, first) = if self.eat(&Token::Mark('='))? {
            (Some(word), self.operand()?.0)
        } else {
            (None, Value::Word(word))
        };
        let (mut body, takes_arguments) = self.calls(first)?;
        let mut expected = "the end of the command";
        if takes_arguments && !ends_statement(self.peek()?) {
            (body, expected) = (with_arguments(body, self.items(None)?), "a comma");
        }
        match self.next()? {
            (token, _) if ends_statement(&token) => {
                Ok(Some(Statement { line: start.line, variable, body }))
            }
            (token, at) => Err(at.error(format!("expected {expected}, found {token}"))),
        }
    }

    /// Adds the calls that follow a value. Also says whether it ends in a name without arguments.
    fn calls(&mut self, mut value: Value) -> Result<(Value, bool)> {
        let mut ends_in_name = matches!(value, Value::Word(_));
        loop {
            let (_, at) = *self.fill()?;
            if ends_in_name && self.eat(&Token::Mark('('))? {
                value = with_arguments(value, self.bracketed('(', ')', at)?);
                ends_in_name = false;
            } else if self.eat(&Token::Mark('.'))? {
                let call = match self.next()? {
                    (Token::Atom(Value::Word(name)), _) => Call { name, arguments: Vec::new() },
                    (token, at) => return Err(at.error(format!("expected a name, found {token}"))),
                };
                match &mut value {
                    Value::Methods(_, calls) => calls.push(call),
                    _ => value = Value::Methods(value.into(), vec![call]),
                }
                ends_in_name = true;
            } else {
                return Ok((value, ends_in_name));
            }
        }
    }

    fn bracketed(&mut self, open: char, close: char, at: Position) -> Result<Vec<Value>> {
        if self.open.len() == MAX_NESTING {
            return Err(at.error(format!("brackets are nested more than {MAX_NESTING} deep")));
        }
        self.open.push((open, at));
        let items = self.items(Some(close))?;
        match self.next()? {
            (Token::Mark(mark), _) if mark == close => self.open.pop(),
            (token, found_at) => {
                let line = at.line;
                return Err(found_at.error(format!(
                    "expected a comma, or '{close}' to close the '{open}' on line {line}, \
                     found {token}"
                )));
            }
        };
        Ok(items)
    }

    /// Values with commas between them. Each run of `key => value` among them becomes one hash.
    fn items(&mut self, close: Option<char>) -> Result<Vec<Value>> {
        let (mut items, mut pairs) = (Vec::new(), Vec::new());
        while close.map(Token::Mark).as_ref() != Some(self.peek()?) {
            let (value, at) = self.value()?;
            if let (Token::Mark('='), at) = self.fill()? {
                return Err(at.error("unexpected '='; an option is written KEY => value"));
            }
            if self.eat(&Token::Arrow)? {
                let key = match value {
                    Value::Word(word) => word.into_bytes(),
                    Value::Text(text) => text,
                    other => {
                        return Err(at.error(format!("{other} cannot be the name of an option")));
                    }
                };
                pairs.push((key, self.value()?.0));
            } else if close == Some('}') {
                return Err(at.error(format!("expected '=>' after {value}")));
            } else {
                if !pairs.is_empty() {
                    items.push(Value::Hash(std::mem::take(&mut pairs)));
                }
                items.push(value);
            }
            if !self.eat(&Token::Mark(','))? {
                break;
            }
        }
        if !pairs.is_empty() {
            items.push(Value::Hash(pairs));
        }
        Ok(items)
    }

    fn value(&mut self) -> Result<(Value, Position)> {
        let (operand, at) = self.operand()?;
        Ok((self.calls(operand)?.0, at))
    }

    fn operand(&mut self) -> Result<(Value, Position)> {
        // A line that ends in a comma or an arrow goes on in the next.
        let (_, line_end) = *self.fill()?;
        while self.eat(&Token::Newline)? {}
        let (token, at) = self.next()?;
        let value = match token {
            Token::Atom(Value::Word(word)) => match word.as_str() {
                "nil" => Value::Nil,
                "true" => Value::Boolean(true),
                "false" => Value::Boolean(false),
                _ => Value::Word(word),
            },
            Token::Atom(value) => value,
            Token::Mark('[') => Value::Array(self.bracketed('[', ']', at)?),
            // Braces hold only pairs, which have become one hash.
            Token::Mark('{') => self.bracketed('{', '}', at)?.pop().unwrap_or(Value::Hash(vec![])),
            Token::End => return Err(line_end.unfinished("a value is missing at the end")),
            _ => return Err(at.error(format!("expected a value, found {token}"))),
        };
        Ok((value, at))
    }

    fn eat(&mut self, wanted: &Token) -> Result<bool> {
        let found = self.peek()? == wanted;
        if found {
            self.peeked = None;
        }
        Ok(found)
    }

    fn peek(&mut self) -> Result<&Token> {
        Ok(&self.fill()?.0)
    }

    fn fill(&mut self) -> Result<&(Token, Position)> {
        let next = self.next()?;
        Ok(self.peeked.insert(next))
    }

    fn next(&mut self) -> Result<(Token, Position)> {
        if let Some(peeked) = self.peeked.take() {
            return Ok(peeked);
        }
        loop {
            match (self.lexer.token()?, self.open.last()) {
                ((Token::Newline, _), Some(_)) => {}
                ((Token::End, _), Some((open, at))) => {
                    return Err(at.unfinished(format!("this '{open}' is never closed")));
                }
                (token, _) => return Ok(token),
            }
        }
    }
}

fn ends_statement(token: &Token) -> bool {
    matches!(token, Token::Newline | Token::Mark(';') | Token::End)
}

/// Turns the name in which a value ends into a call with these arguments.
fn with_arguments(mut value: Value, arguments: Vec<Value>) -> Value {
    if let Value::Word(name) = value {
        return Value::Function(Call { name, arguments });
    }
    if let Value::Methods(_, calls) = &mut value
        && let Some(last) = calls.last_mut()
    {
        last.arguments = arguments;
    }
    value
}

/// Every statement of a text.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    let mut parser = Parser::new(text.as_bytes());
    std::iter::from_fn(|| parser.statement().transpose()).collect()
}

#[cfg(test)]
mod tests;
