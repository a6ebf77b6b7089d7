//! Commands about the shell and the database as a whole.

use anyhow::{Result, bail};

use super::help::help;
use super::{Command, run};
use crate::Escaped;
use crate::cli::shell::arguments::Arguments;
use crate::cli::shell::session::Session;
use crate::cli::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new("help", "Lists the commands, or explains one.", run!(help))
        .takes("[COMMAND]", 1)
        .untimed(),
    Command::new(
        "status",
        "Shows the servers and their load.\n\
         The load is regions per server. 'simple' and 'detailed' add counts and sizes.",
        run!(status),
    )
    .takes("['summary' | 'simple' | 'detailed']", 1),
    Command::new("version", "Shows the version of this shell.", run!(version)).takes("", 0),
    Command::new("exit", "Leaves the shell.", run!(exit))
        .takes("[STATUS]", 1)
        .alias("quit")
        .untimed(),
];

async fn status(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let detailed = match arguments.optional("the format", Value::name)?.as_deref() {
        None | Some("summary") => false,
        Some("simple" | "detailed") => true,
        Some(other) => bail!("the format must be 'summary', 'simple' or 'detailed', not '{other}'"),
    };
    let status = session.admin().status().await?;
    let (servers, load) = (status.servers, status.regions as f64 / status.servers.max(1) as f64);
    session.out.line(format_args!(
        "1 active master, 0 backup masters, {servers} servers, 0 dead, {load:.4} average load"
    ))?;
    if detailed {
        session.out.line(format_args!("    version={}", Escaped(status.version.as_bytes())))?;
        for (name, figure) in [
            ("tables", status.tables),
            ("regions", status.regions),
            ("storeFiles", status.store_files),
            ("storeFileBytes", status.store_file_bytes),
            ("memstoreBytes", status.memstore_bytes),
            ("cacheBytes", status.cache_bytes),
            ("blocksRead", status.blocks_read),
        ] {
            session.out.line(format_args!("    {name}={figure}"))?;
        }
    }
    Ok(())
}

async fn version(session: &mut Session, _: Arguments) -> Result<()> {
    session.out.line(concat!("Minke ", env!("CARGO_PKG_VERSION")))
}

async fn exit(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let status = arguments.optional("the status", |value, what| value.integer_in(0..=255, what))?;
    session.exit_status = Some(status.unwrap_or(0));
    Ok(())
}
