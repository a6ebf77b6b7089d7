//! The shell's variables, and the evaluation of the values that use them.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};

use super::java;
use super::parser::MAX_NESTING;
use super::value::{Call, Value};

#[derive(Default)]
pub struct Variables(HashMap<String, Value>);

impl Variables {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn set(&mut self, name: String, value: Value) -> Result<()> {
        ensure!(depth(&value) <= MAX_NESTING, "{name} would nest more than {MAX_NESTING} deep");
        self.0.insert(name, value);
        Ok(())
    }

    /// Replaces each variable and call in a value with its result.
    pub fn evaluate(&self, value: Value) -> Result<Value> {
        Ok(match value {
            Value::Word(word) => self.0.get(&word).cloned().unwrap_or(Value::Word(word)),
            Value::Array(items) => Value::Array(self.evaluate_all(items)?),
            Value::Hash(pairs) => {
                let pairs = pairs.into_iter().map(|(key, value)| Ok((key, self.evaluate(value)?)));
                Value::Hash(pairs.collect::<Result<_>>()?)
            }
            Value::Function(Call { name, arguments }) => {
                match (name.as_str(), &self.evaluate_all(arguments)?[..]) {
                    ("get_table", [table]) => Value::Table(table.name("the table name")?),
                    _ => bail!(
                        "{name}(...) has no value here; a filter is written in quotes, \
                         \"{name}(...)\", or as {name}.new(...)"
                    ),
                }
            }
            Value::Methods(receiver, calls) => {
                calls.into_iter().try_fold(self.evaluate(*receiver)?, |receiver, call| {
                    java::call(receiver, &call.name, self.evaluate_all(call.arguments)?)
                })?
            }
            literal => literal,
        })
    }

    pub fn evaluate_all(&self, values: Vec<Value>) -> Result<Vec<Value>> {
        values.into_iter().map(|value| self.evaluate(value)).collect()
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Hash(pairs) => 1 + pairs.iter().map(|(_, value)| depth(value)).max().unwrap_or(0),
        _ => 0,
    }
}
