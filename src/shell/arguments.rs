//! A command's arguments and options. An extra argument or an unknown option is refused before the
//! command runs.

use anyhow::{Context, Result, bail, ensure};

use super::commands::Command;
use super::value::{Column, Value};
use crate::Escaped;
use crate::model::suggest::hint;

pub struct Arguments {
    command: &'static Command,
    values: std::vec::IntoIter<Value>,
}

impl Arguments {
    pub fn new(command: &'static Command, values: Vec<Value>) -> Result<Self> {
        for value in &values {
            if let Value::Hash(pairs) = value
                && let Some((key, _)) = pairs.first()
                && command.options.is_empty()
            {
                bail!(
                    "{} has no option {}; usage: {}",
                    command.name,
                    Escaped(key),
                    command.usage()
                );
            }
        }
        if let Some(extra) = values.get(command.max_arguments) {
            bail!("{extra} is one argument too many; usage: {}", command.usage());
        }
        Ok(Self { command, values: values.into_iter() })
    }

    /// Converts the next argument, which must be there.
    pub fn required<T>(
        &mut self,
        what: &str,
        convert: impl FnOnce(&Value, &str) -> Result<T>,
    ) -> Result<T> {
        let missing = || format!("{what} is missing; usage: {}", self.command.usage());
        convert(&self.values.next().with_context(missing)?, what)
    }

    /// Converts the next argument, unless it is absent or `nil`.
    pub fn optional<T>(
        &mut self,
        what: &str,
        convert: impl FnOnce(&Value, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = self.values.next().filter(|value| *value != Value::Nil);
        value.map(|value| convert(&value, what)).transpose()
    }

    pub fn table_name(&mut self) -> Result<String> {
        self.required("the table name", Value::name)
    }

    pub fn row(&mut self) -> Result<Vec<u8>> {
        self.required("the row key", Value::bytes)
    }

    pub fn column(&mut self) -> Result<Column> {
        self.required("the column", Value::column)
    }

    /// Reads the options of a command that has them as its last argument, before any other is taken.
    pub fn last_options<T>(&mut self, read: impl FnOnce(&Options) -> Result<T>) -> Result<T> {
        let Command { name, options: known, max_arguments, .. } = self.command;
        let pairs = match self.rest().last() {
            Some(Value::Hash(_)) => self.values.next_back(),
            Some(extra) if self.rest().len() == *max_arguments => {
                bail!("{extra} is one argument too many; usage: {}", self.command.usage())
            }
            _ => None,
        };
        let mut options = Options::default();
        if let Some(Value::Hash(pairs)) = &pairs {
            options.add(pairs, name, known)?;
        }
        read(&options)
    }

    /// The arguments not yet taken.
    pub fn rest(&self) -> &[Value] {
        self.values.as_slice()
    }

    /// The options in the hashes among the arguments not yet taken, and the other arguments.
    pub fn options(&self) -> Result<(Options<'_>, Vec<&Value>)> {
        let mut options = Options::default();
        let mut others = Vec::new();
        for value in self.rest() {
            match value {
                Value::Hash(pairs) => {
                    options.add(pairs, self.command.name, self.command.options)?
                }
                other => others.push(other),
            }
        }
        Ok((options, others))
    }

    /// Like [`options`](Self::options), for a command that has at most one other argument left,
    /// which may be `nil`.
    pub fn options_and_one(&self) -> Result<(Options<'_>, Option<&Value>)> {
        let (options, others) = self.options()?;
        if let Some(extra) = others.get(1) {
            bail!("{extra} is one argument too many; usage: {}", self.command.usage());
        }
        Ok((options, others.first().copied().filter(|value| **value != Value::Nil)))
    }
}

/// Other names that HBase's shell has for options.
const SYNONYMS: &[(&str, &str)] =
    &[("COLUMN", "COLUMNS"), ("ENDROW", "STOPROW"), ("JAR_PATH", "PATH")];

#[derive(Default)]
pub struct Options<'a>(Vec<(&'static str, &'a Value)>);

impl<'a> Options<'a> {
    /// Adds the pairs of a hash. Each key must be known, and not given before. Errors call the
    /// hash's user `owner`.
    pub fn add(
        &mut self,
        pairs: &'a [(Vec<u8>, Value)],
        owner: &str,
        known: &[&[&'static str]],
    ) -> Result<()> {
        let known = known.concat();
        for (key, value) in pairs {
            let synonym = SYNONYMS.iter().find(|(other, _)| other.as_bytes() == key);
            let wanted = synonym.map_or(&key[..], |(_, name)| name.as_bytes());
            let Some(&name) = known.iter().find(|name| name.as_bytes() == wanted) else {
                let key = Escaped(key).to_string();
                if matches!(key.as_str(), "VISIBILITY" | "AUTHORIZATIONS") {
                    bail!("{key} is not supported: cells have no visibility labels");
                }
                let help = hint(&key, &known).unwrap_or(format!("it has {}", known.join(", ")));
                bail!("{owner} has no option {key}; {help}");
            };
            ensure!(self.value(name).is_none(), "{name} is given twice");
            if name == "ATTRIBUTES" {
                check_attributes(value)?;
            }
            self.0.push((name, value));
        }
        Ok(())
    }

    pub fn value(&self, name: &str) -> Option<&'a Value> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| *value)
    }

    /// Converts an option, if it is given.
    pub fn get<T>(
        &self,
        name: &str,
        convert: impl FnOnce(&Value, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.value(name).map(|value| convert(value, name)).transpose()
    }
}

/// Attributes have no effect here, so those that would have one in HBase are refused.
fn check_attributes(attributes: &Value) -> Result<()> {
    let Value::Hash(pairs) = attributes else {
        return Err(attributes.is_not("a hash", "ATTRIBUTES"));
    };
    for (key, _) in pairs {
        let cause = match &key[..] {
            b"_ttl" => "give put the option TTL",
            b"_raw_" => "delete markers and the cells that they hide cannot be read",
            b"VISIBILITY" | b"acl" => "cells have no visibility labels or ACLs",
            _ => continue,
        };
        bail!("the attribute {} is not supported: {cause}", Escaped(key));
    }
    Ok(())
}
