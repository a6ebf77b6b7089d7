//! The state of one shell, and the execution of a statement: it evaluates the arguments, runs the
//! command and assigns the result.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};

use super::arguments::Arguments;
use super::output::Output;
use super::parser::Statement;
use super::value::{Call, Value};
use super::variables::Variables;
use super::{commands, java};
use crate::model::suggest::nearest;
use crate::runtime::time::Instant;
use crate::{Admin, Connection, Error, RowLock, Table};

/// Lines that make Java's classes known to JRuby. Here they are known already.
const IMPORTS: &[&str] = &["import", "java_import", "include", "include_class", "require"];

pub struct Session {
    connection: Connection,
    variables: Variables,
    pub out: Output,
    /// The status that `exit` has given, after which no statement runs.
    pub exit_status: Option<u8>,
    /// A confirmation that is pending, and that the next statement answers.
    pub question: Option<commands::Question>,
    /// The row locks that the shell holds, by table and row.
    pub locks: HashMap<(String, Vec<u8>), RowLock>,
}

impl Session {
    pub fn new(connection: Connection, out: Output) -> Self {
        Self {
            connection,
            variables: Variables::default(),
            out,
            exit_status: None,
            question: None,
            locks: HashMap::new(),
        }
    }

    pub fn admin(&self) -> Admin {
        self.connection.admin()
    }

    /// The table that the next argument names. Its writes are made under the shell's row locks.
    pub fn table(&self, arguments: &mut Arguments) -> Result<Table> {
        let table = self.connection.table(&arguments.table_name()?);
        Ok(self.locks.values().fold(table, |table, lock| table.under(lock)))
    }

    pub async fn execute(&mut self, statement: Statement) -> Result<()> {
        if let Some(question) = self.question.take() {
            let answered = question.answer(self, &statement).await;
            self.out.flush()?;
            if answered? {
                return self.out.finished("answer", None).and(self.out.flush());
            }
        }
        self.out.measure_terminal();
        let mut result = self.interpret(statement.variable, statement.body).await;
        if let Err(error) = &result
            && let Some(name) = self.suggest_name(error).await
        {
            result = Err(anyhow!("{error:#}; did you mean '{name}'?"));
        }
        // What a failed command printed must come before its error.
        result.and(self.out.flush())
    }

    async fn interpret(&mut self, variable: Option<String>, body: Value) -> Result<()> {
        let value = match body {
            Value::Word(name) if !self.variables.has(&name) => {
                return self.command(variable, &name, Vec::new()).await;
            }
            Value::Function(call) if IMPORTS.contains(&call.name.as_str()) => return Ok(()),
            Value::Function(Call { name, arguments }) => {
                let arguments = self.variables.evaluate_all(arguments)?;
                return self.command(variable, &name, arguments).await;
            }
            Value::Methods(start, calls) => return self.methods(variable, start, calls).await,
            other => self.variables.evaluate(other)?,
        };
        self.assign_or_show(variable, value)
    }

    /// Runs a chain of method calls. The last is a command if it is called on a table.
    async fn methods(
        &mut self,
        variable: Option<String>,
        start: Box<Value>,
        mut calls: Vec<Call>,
    ) -> Result<()> {
        let Some(Call { name, arguments }) = calls.pop() else { return Ok(()) };
        let owner = match &*start {
            Value::Word(owner) if calls.is_empty() => Some(owner.clone()),
            _ => None,
        };
        let receiver = self.variables.evaluate(Value::Methods(start, calls))?;
        let mut arguments = self.variables.evaluate_all(arguments)?;
        let value = match receiver {
            Value::Table(_) if name == "help" => {
                let help = if arguments.is_empty() { "table_help" } else { "help" };
                return self.command(variable, help, arguments).await;
            }
            Value::Table(table) => {
                ensure!(commands::find(&name)?.takes_table(), "a table has no method {name}");
                arguments.insert(0, Value::Text(table.into()));
                return self.command(variable, &name, arguments).await;
            }
            Value::Word(word) if java::changes_receiver(&name) => bail!("{word} is not set"),
            Value::Word(word) if commands::find(&name).is_ok() => {
                bail!("{word} is not set; write {word} = get_table 'name' first")
            }
            receiver => java::call(receiver, &name, arguments)?,
        };
        if let Some(owner) = owner.filter(|_| java::changes_receiver(&name)) {
            self.variables.set(owner, value.clone())?;
            if variable.is_none() {
                return Ok(());
            }
        }
        self.assign_or_show(variable, value)
    }

    fn assign_or_show(&mut self, variable: Option<String>, value: Value) -> Result<()> {
        match (variable, value) {
            (Some(variable), value) => self.variables.set(variable, value),
            (None, Value::Word(path)) => bail!("unknown command '{path}'; type help for the list"),
            (None, value) => self.out.line(format_args!("=> {value}")),
        }
    }

    async fn command(
        &mut self,
        variable: Option<String>,
        name: &str,
        arguments: Vec<Value>,
    ) -> Result<()> {
        let command = commands::find(name)?;
        ensure!(
            variable.is_none() || matches!(command.name, "create" | "get_table"),
            "{name} gives nothing to keep in a variable; create and get_table give a table"
        );
        let kept = variable.zip(arguments.first().cloned());
        let arguments = Arguments::new(command, arguments)?;
        let started = Instant::now();
        (command.run)(self, arguments).await?;
        if let Some((variable, table)) = kept {
            self.variables.set(variable, Value::Table(table.name("the table name")?))?;
        }
        self.out.finished(command.name, command.timed.then(|| started.elapsed()))
    }

    /// The table or family whose name is near one that was not found.
    async fn suggest_name(&self, error: &anyhow::Error) -> Option<String> {
        match error.downcast_ref::<Error>()? {
            Error::TableNotFound(name) => {
                let tables = self.admin().list_tables().await.ok()?;
                nearest(name, tables.into_iter().map(|table| table.schema.name))
            }
            Error::NoSuchFamily { table, family } => {
                let table = self.admin().describe_table(table).await.ok()?;
                nearest(family, table.schema.families.into_iter().map(|family| family.name))
            }
            _ => None,
        }
    }
}
