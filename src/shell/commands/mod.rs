//! The commands. Each is described once, for running it, for `help` and for completion.

mod access;
mod alter;
mod attributes;
mod compaction;
mod coprocessors;
mod endpoints;
mod general;
mod help;
mod indexes;
mod locks;
mod metrics;
mod namespaces;
mod pattern;
mod quotas;
mod read_options;
mod reads;
mod region_list;
mod regions;
mod schema;
mod server_groups;
mod servers;
mod snapshots;
mod splits;
mod status;
mod tables;
mod writes;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
pub use pattern::Question;

use super::arguments::Arguments;
use super::session::Session;
use crate::model::suggest::hint;

pub struct Command {
    pub name: &'static str,
    alias: Option<&'static str>,
    /// Its arguments, as `help` shows them.
    synopsis: &'static str,
    /// The most arguments that the command reads. More are refused, so that none is ever ignored.
    pub max_arguments: usize,
    /// The keys that its hashes may have, in groups that commands share.
    pub options: &'static [&'static [&'static str]],
    /// Whether its output ends with the time it took.
    pub timed: bool,
    /// A line that sums it up, then any details.
    help: &'static str,
    examples: &'static [&'static str],
    pub run: Run,
}

type Run = for<'a> fn(&'a mut Session, Arguments) -> LocalBoxFuture<'a, Result<()>>;

/// The [`Run`] of an `async fn`.
macro_rules! run {
    ($function:path) => {
        |session, arguments| Box::pin($function(session, arguments))
    };
}
use run;

impl Command {
    /// Describes a command whose one argument is a table. The methods below adjust that for others.
    const fn new(name: &'static str, help: &'static str, run: Run) -> Self {
        Self {
            name,
            alias: None,
            synopsis: "TABLE",
            max_arguments: 1,
            options: &[],
            timed: true,
            help,
            examples: &[],
            run,
        }
    }

    const fn takes(self, synopsis: &'static str, max_arguments: usize) -> Self {
        Self { synopsis, max_arguments, ..self }
    }

    const fn options(self, options: &'static [&'static [&'static str]]) -> Self {
        Self { options, ..self }
    }

    const fn examples(self, examples: &'static [&'static str]) -> Self {
        Self { examples, ..self }
    }

    const fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    const fn untimed(self) -> Self {
        Self { timed: false, ..self }
    }

    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.synopsis).trim_end().into()
    }

    pub fn takes_table(&self) -> bool {
        self.synopsis.starts_with("TABLE")
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.name].into_iter().chain(self.alias)
    }
}

const GROUPS: &[(&str, &[Command])] = &[
    ("General", general::COMMANDS),
    ("Tables", tables::COMMANDS),
    ("Changing tables", alter::COMMANDS),
    ("Many tables", pattern::COMMANDS),
    ("Namespaces", namespaces::COMMANDS),
    ("Reading", reads::COMMANDS),
    ("Writing", writes::COMMANDS),
    ("Endpoints", endpoints::COMMANDS),
    ("Indexes", indexes::COMMANDS),
    ("Snapshots", snapshots::COMMANDS),
    ("Locks", locks::COMMANDS),
    ("Regions", regions::COMMANDS),
    ("Compactions", compaction::COMMANDS),
    ("Servers", servers::COMMANDS),
    ("Server groups", server_groups::COMMANDS),
    ("Security", access::COMMANDS),
    ("Quotas", quotas::COMMANDS),
];

fn all() -> impl Iterator<Item = &'static Command> {
    GROUPS.iter().flat_map(|(_, commands)| *commands)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    all().flat_map(Command::names)
}

pub fn find(name: &str) -> Result<&'static Command> {
    server_groups::refuse_table_moves(name)?;
    all().find(|command| command.names().any(|known| known == name)).with_context(|| {
        let help = hint(name, names()).unwrap_or("type help for the list".into());
        format!("unknown command '{name}'; {help}")
    })
}
