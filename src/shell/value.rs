//! The values of the shell's language, and what each can stand for.

use std::fmt;
use std::ops::RangeInclusive;

use anyhow::{Context, Error, Result, anyhow};
use regex::Regex;

use crate::filter::language;
use crate::limits::MAX_TIMESTAMP;
use crate::{Escaped, Filter, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Nil,
    Boolean(bool),
    Integer(i64),
    Decimal(f64),
    /// A string. It need not be UTF-8, since an escape can give any byte.
    Text(Vec<u8>),
    /// A name with no quotes, such as `FOREVER`.
    Word(String),
    Array(Vec<Value>),
    Hash(Vec<(Vec<u8>, Value)>),
    /// A command or `name(…)`. Like `Methods`, it is evaluated before a command sees it.
    Function(Call),
    /// `value.a(…).b`.
    Methods(Box<Value>, Vec<Call>),
    /// A reference to a table, as `get_table` returns it.
    Table(String),
    Filter(Box<Filter>),
    /// A comparator as the filter language writes it, without the quotes.
    Comparator(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Vec<Value>,
}

/// `family:qualifier`, or a family alone.
pub struct Column {
    pub family: String,
    pub qualifier: Option<Vec<u8>>,
}

impl Column {
    /// Where one cell is meant, a family alone stands for its empty qualifier.
    pub fn qualifier_or_empty(&self) -> &[u8] {
        self.qualifier.as_deref().unwrap_or_default()
    }
}

/// In each conversion, `what` names the value for the user.
impl Value {
    /// A key or a cell's value. As in HBase's shell, a number stands for its text.
    pub fn bytes(&self, what: &str) -> Result<Vec<u8>> {
        match self {
            Self::Text(bytes) => Ok(bytes.clone()),
            Self::Boolean(_) | Self::Integer(_) | Self::Decimal(_) => Ok(self.to_string().into()),
            _ => Err(self.is_not("a string in quotes", what)),
        }
    }

    /// A name. Errors repeat names as they are, so a control character is refused here.
    pub fn name(&self, what: &str) -> Result<String> {
        printable(self.bytes(what)?).ok_or_else(|| self.is_not("printable text", what))
    }

    /// The value of a setting, for which quotes are optional.
    pub fn setting(&self, what: &str) -> Result<String> {
        match self {
            Self::Word(word) => Ok(word.clone()),
            _ => self.name(what),
        }
    }

    pub fn column(&self, what: &str) -> Result<Column> {
        let bytes = self.bytes(what)?;
        let mut parts = bytes.splitn(2, |&byte| byte == b':').map(<[u8]>::to_vec);
        let family = parts.next().and_then(printable).filter(|family| !family.is_empty());
        let family = family.ok_or_else(|| self.is_not("'family' or 'family:qualifier'", what))?;
        Ok(Column { family, qualifier: parts.next() })
    }

    /// A column that must have its colon, where a family alone could be taken for all of it.
    pub fn one_column(&self, what: &str) -> Result<(String, Vec<u8>)> {
        match self.column(what) {
            Ok(Column { family, qualifier: Some(qualifier) }) => Ok((family, qualifier)),
            _ => Err(self.is_not("'family:qualifier'", what)),
        }
    }

    /// Quotes are allowed, since `describe` shows numbers in them.
    pub fn integer(&self, what: &str) -> Result<i64> {
        let integer = match self {
            Self::Integer(integer) => Some(*integer),
            Self::Text(text) => str::from_utf8(text).ok().and_then(|text| text.parse().ok()),
            _ => None,
        };
        integer.ok_or_else(|| self.is_not("an integer", what))
    }

    pub fn integer_in<T>(&self, range: RangeInclusive<T>, what: &str) -> Result<T>
    where
        T: TryFrom<i64> + PartialOrd + fmt::Display,
    {
        let integer = T::try_from(self.integer(what)?).ok().filter(|n| range.contains(n));
        integer
            .ok_or_else(|| self.is_not(&format!("from {} to {}", range.start(), range.end()), what))
    }

    pub fn timestamp(&self, what: &str) -> Result<Timestamp> {
        self.integer_in(0..=MAX_TIMESTAMP, what)
    }

    pub fn boolean(&self, what: &str) -> Result<bool> {
        let setting = self.setting(what).ok();
        let boolean = setting.and_then(|text| text.to_ascii_lowercase().parse().ok());
        boolean.ok_or_else(|| self.is_not("true or false", what))
    }

    pub fn regex(&self, what: &str) -> Result<Regex> {
        Regex::new(&self.name(what)?).with_context(|| format!("{self} is not a regular expression"))
    }

    pub fn filter(&self, what: &str) -> Result<Filter> {
        match self {
            Self::Filter(filter) => Ok((**filter).clone()),
            Self::Text(text) => {
                language::parse(text).map_err(|error| anyhow!("{error}\n{}", error.pointer()))
            }
            _ => Err(self.is_not(r#"a filter, such as "PrefixFilter('a')""#, what)),
        }
    }

    /// The items of an array, however nested; any other value is a list of one.
    pub fn flatten(&self) -> Vec<&Self> {
        match self {
            Self::Array(items) => items.iter().flat_map(Self::flatten).collect(),
            _ => vec![self],
        }
    }

    pub fn is_not(&self, wanted: &str, what: &str) -> Error {
        anyhow!("{what} must be {wanted}, not {self}")
    }
}

fn printable(bytes: Vec<u8>) -> Option<String> {
    String::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control))
}

/// Shows a value in a message: close to how it was typed, with long strings cut short.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_TEXT: usize = 60;
        match self {
            Self::Nil => out.write_str("nil"),
            Self::Boolean(boolean) => write!(out, "{boolean}"),
            Self::Integer(integer) => write!(out, "{integer}"),
            // `Debug` keeps the ".0" of a whole number, as Ruby does.
            Self::Decimal(decimal) => write!(out, "{decimal:?}"),
            Self::Text(text) if text.len() > LONGEST_TEXT => {
                write!(out, "'{}...'", Escaped(&text[..LONGEST_TEXT]))
            }
            Self::Text(text) => write!(out, "'{}'", Escaped(text)),
            Self::Word(word) => out.write_str(word),
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(out, "[{}]", items.join(", "))
            }
            Self::Hash(pairs) => {
                let pairs: Vec<_> = pairs
                    .iter()
                    .map(|(key, value)| format!("{} => {value}", Escaped(key)))
                    .collect();
                write!(out, "{{{}}}", pairs.join(", "))
            }
            Self::Function(call) => call.fmt(out),
            Self::Methods(receiver, calls) => {
                receiver.fmt(out)?;
                calls.iter().try_for_each(|call| write!(out, ".{call}"))
            }
            Self::Table(name) => write!(out, "Hbase::Table - {name}"),
            Self::Filter(_) => out.write_str("a filter"),
            Self::Comparator(_) => out.write_str("a comparator"),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(Value::to_string).collect();
        write!(out, "{}({})", self.name, arguments.join(", "))
    }
}
