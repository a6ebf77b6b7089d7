//! Cuts the shell's input into tokens, by Ruby's rules for literals.

use std::fmt;
use std::io::{BufRead, ErrorKind};
use std::sync::LazyLock;

use regex::Regex;

use super::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("line {}, column {}: {problem}", at.line, at.column)]
pub struct SyntaxError {
    pub at: Position,
    pub problem: String,
    /// Whether the input ended inside a statement, so that more input could complete it.
    pub unfinished: bool,
}

impl Position {
    pub fn error(self, problem: impl Into<String>) -> SyntaxError {
        SyntaxError { at: self, problem: problem.into(), unfinished: false }
    }

    pub fn unfinished(self, problem: impl Into<String>) -> SyntaxError {
        SyntaxError { unfinished: true, ..self.error(problem) }
    }
}

pub type Result<T> = std::result::Result<T, SyntaxError>;

#[derive(Debug, PartialEq)]
pub enum Token {
    /// A string, a number or a bare word.
    Atom(Value),
    /// A bracket, a comma, a semicolon, `=`, or a dot, which also stands for `::`.
    Mark(char),
    Arrow,
    Newline,
    End,
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Atom(value) => value.fmt(out),
            Self::Mark(mark) => write!(out, "'{mark}'"),
            Self::Arrow => out.write_str("'=>'"),
            Self::Newline => out.write_str("the end of the line"),
            Self::End => out.write_str("the end of the input"),
        }
    }
}

const BYTE_ORDER_MARK: char = '\u{FEFF}';

/// A prompt, which gets copied along with a command from a tutorial or a terminal.
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[ \t]*(hbase ?(\(main\))?(:[0-9]+:[0-9]+ ?[>*]|>)|minke>|\.\.\.>)")
        .expect("the pattern is valid")
});

/// Reads a line only when it needs a character of it.
pub struct Lexer<R> {
    input: R,
    line: String,
    /// The number of bytes of `line` that have been consumed.
    taken: usize,
    /// The position of the next character.
    at: Position,
    /// The start of a string that held a line break. The parser names it as the likely cause of any
    /// error that follows.
    pub broken_string: Option<Position>,
}

impl<R: BufRead> Lexer<R> {
    pub fn new(input: R) -> Self {
        let at = Position { line: 1, column: 1 };
        Self { input, line: String::new(), taken: 0, at, broken_string: None }
    }

    pub fn token(&mut self) -> Result<(Token, Position)> {
        loop {
            self.skip_prompt()?;
            let at = self.at;
            let Some(first) = self.next()? else { return Ok((Token::End, at)) };
            let token = match first {
                '\n' | '\r' => Token::Newline,
                '#' => {
                    while self.next_if(|c| c != '\n' && c != '\r')?.is_some() {}
                    continue;
                }
                '\\' if self.eat('\n')? => match self.peek()? {
                    Some(_) => continue,
                    None => return Err(at.unfinished("no line follows this backslash")),
                },
                _ if first.is_whitespace() || first == BYTE_ORDER_MARK => continue,
                '(' | ')' | '[' | ']' | '{' | '}' | ',' | ';' => Token::Mark(first),
                '=' if self.eat('>')? => Token::Arrow,
                '=' | '.' => Token::Mark(first),
                ':' if self.eat(':')? => Token::Mark('.'),
                '\'' | '"' => Token::Atom(Value::Text(self.string(first, at)?)),
                '0'..='9' | '-' | '+' => {
                    let text = self.run(first, |c| c.is_alphanumeric() || "_.".contains(c))?;
                    Token::Atom(number(&text).map_err(|problem| at.error(problem))?)
                }
                _ if first.is_alphabetic() || first == '_' => {
                    Token::Atom(Value::Word(self.run(first, |c| c.is_alphanumeric() || c == '_')?))
                }
                _ => return Err(at.error(unexpected_character(first))),
            };
            return Ok((token, at));
        }
    }

    fn skip_prompt(&mut self) -> Result<()> {
        if self.at.column == 1
            && self.peek()?.is_some()
            && let Some(prompt) = PROMPT.find(&self.line[self.taken..])
        {
            self.taken += prompt.len();
            self.at.column += prompt.len();
        }
        Ok(())
    }

    fn string(&mut self, quote: char, start: Position) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            let at = self.at;
            match self.next()? {
                None => return Err(start.unfinished(format!("this string has no closing {quote}"))),
                Some(c) if c == quote => return Ok(bytes),
                Some('\\') if quote == '"' => self.escape(at, &mut bytes)?,
                Some('\\') => {
                    push(&mut bytes, self.next_if(|c| c == '\'' || c == '\\')?.unwrap_or('\\'));
                }
                Some('#') if quote == '"' && self.eat('{')? => {
                    return Err(at.error(r"#{...} is not evaluated here; write \#{ for that text"));
                }
                Some(c) => {
                    if c == '\n' {
                        self.broken_string.get_or_insert(start);
                    }
                    push(&mut bytes, c);
                }
            }
        }
    }

    /// Reads what follows a backslash in double quotes.
    fn escape(&mut self, at: Position, bytes: &mut Vec<u8>) -> Result<()> {
        if let Some((code, _)) = self.digits(8, 3)? {
            bytes.push(u8::try_from(code).map_err(|_| at.error(r"a byte is at most \377"))?);
            return Ok(());
        }
        let character = match self.next()? {
            None | Some('\n') => return Ok(()),
            Some('x') => {
                let (code, _) = self
                    .digits(16, 2)?
                    .ok_or_else(|| at.error(r"\x needs hex digits, as in \x00"))?;
                bytes.push(code as u8);
                return Ok(());
            }
            Some('u') => self.unicode()?.ok_or_else(|| {
                at.error(r"\u needs the number of a character, as in \u00E9 or \u{1F40B}")
            })?,
            Some(c @ ('c' | 'C' | 'M')) => {
                return Err(at.error(format!(r"\{c} is not supported; write the byte as \xNN")));
            }
            Some('a') => '\x07',
            Some('b') => '\x08',
            Some('e') => '\x1B',
            Some('f') => '\x0C',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('s') => ' ',
            Some('t') => '\t',
            Some('v') => '\x0B',
            Some(other) => other,
        };
        push(bytes, character);
        Ok(())
    }

    fn unicode(&mut self) -> Result<Option<char>> {
        let braced = self.eat('{')?;
        let Some((code, count)) = self.digits(16, if braced { 6 } else { 4 })? else {
            return Ok(None);
        };
        let whole = if braced { self.eat('}')? } else { count == 4 };
        Ok(char::from_u32(code).filter(|_| whole))
    }

    /// The value and the count of up to `most` digits, if there is one at all.
    fn digits(&mut self, radix: u32, most: usize) -> Result<Option<(u32, usize)>> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit) = self.peek()?.and_then(|c| c.to_digit(radix))
        {
            self.next()?;
            (value, count) = (value * radix + digit, count + 1);
        }
        Ok((count > 0).then_some((value, count)))
    }

    fn run(&mut self, first: char, belongs: impl Fn(char) -> bool) -> Result<String> {
        let mut text = String::from(first);
        while let Some(c) = self.next_if(&belongs)? {
            text.push(c);
        }
        Ok(text)
    }

    fn eat(&mut self, wanted: char) -> Result<bool> {
        Ok(self.next_if(|c| c == wanted)?.is_some())
    }

    fn next(&mut self) -> Result<Option<char>> {
        self.next_if(|_| true)
    }

    fn next_if(&mut self, wanted: impl Fn(char) -> bool) -> Result<Option<char>> {
        let Some(c) = self.peek()?.filter(|&c| wanted(c)) else { return Ok(None) };
        self.taken += c.len_utf8();
        match c {
            '\n' | '\r' => self.at = Position { line: self.at.line + 1, column: 1 },
            BYTE_ORDER_MARK => {}
            _ => self.at.column += 1,
        }
        Ok(Some(c))
    }

    fn peek(&mut self) -> Result<Option<char>> {
        if self.taken == self.line.len() {
            self.line.clear();
            self.taken = 0;
            self.input.read_line(&mut self.line).map_err(|error| match error.kind() {
                ErrorKind::InvalidData => self.at.error("this line is not UTF-8; save it as UTF-8"),
                _ => self.at.error(format!("cannot read: {error}")),
            })?;
            // CRLF becomes LF, as in Ruby, so that a string of several lines is the same however
            // its file was saved.
            if self.line.ends_with("\r\n") {
                self.line.remove(self.line.len() - 2);
            }
        }
        Ok(self.line[self.taken..].chars().next())
    }
}

fn push(bytes: &mut Vec<u8>, character: char) {
    bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

fn number(text: &str) -> std::result::Result<Value, String> {
    let refuse = |why| format!("{text} {why}; if it is text, put it in quotes");
    let plain = text.replace('_', "");
    let (sign, digits) = plain.split_at(usize::from(plain.starts_with(['-', '+'])));
    let all_digits =
        |part: &str, radix| !part.is_empty() && part.chars().all(|c| c.is_digit(radix));
    if let Some((whole, fraction)) = digits.split_once('.')
        && all_digits(whole, 10)
        && all_digits(fraction, 10)
    {
        // Outside this range, Ruby would store the number with an exponent.
        let is_plain = |number: &f64| *number == 0.0 || (1e-4..1e16).contains(&number.abs());
        let number = plain.parse().ok().filter(is_plain);
        return number.map(Value::Decimal).ok_or_else(|| refuse("is too large or too small"));
    }
    let (digits, radix) = digits.strip_prefix("0x").map_or((digits, 10), |hex| (hex, 16));
    if !all_digits(digits, radix) {
        return Err(refuse("is not a number"));
    }
    if radix == 10 && digits.len() > 1 && digits.starts_with('0') {
        return Err(refuse("starts with 0, which HBase's shell would read as octal"));
    }
    let number = i64::from_str_radix(&format!("{sign}{digits}"), radix);
    number.map(Value::Integer).map_err(|_| refuse("does not fit in 64 bits"))
}

/// Says what is wrong with a character that starts no token.
fn unexpected_character(character: char) -> String {
    match character {
        '‘' | '’' | '“' | '”' | '„' | '‚' => {
            format!("{character} is a curly quote; use a straight one, ' or \"")
        }
        '，' | '；' | '（' | '）' | '｛' | '｝' | '［' | '］' => {
            format!("{character} is full-width punctuation; use the ASCII form")
        }
        '\0' => "unexpected zero byte; save the script as UTF-8".into(),
        _ if character.is_ascii_graphic() => format!("unexpected '{character}'"),
        _ => format!("unexpected character U+{:04X}", u32::from(character)),
    }
}
