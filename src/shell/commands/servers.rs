//! Commands that list and balance servers, and the ways in which a server is named.

use std::net::Ipv6Addr;

use anyhow::{Result, bail};
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new("list_liveservers", "Lists the live servers, oldest first.", run!(list_live))
        .takes("", 0),
    Command::new(
        "list_deadservers",
        "Lists the dead servers that still have regions.\n\
         A server leaves the list once its regions have been given to others.",
        run!(list_dead),
    )
    .takes("", 0),
    Command::new(
        "balancer",
        "Evens out the regions among the servers, now.\n\
         It runs even if balance_switch is off. HBase's 'force' and 'ignore_rit' are\n\
         taken, and change nothing.",
        run!(balancer),
    )
    .takes("['force' | 'ignore_rit']", 2)
    .examples(&["balancer"]),
    Command::new(
        "balance_switch",
        "Turns automatic balancing on or off.\nShows whether it was on before.",
        run!(balance_switch),
    )
    .takes("true | false", 1)
    .examples(&["balance_switch false", "balance_switch true"]),
    Command::new("balancer_enabled", "Says whether automatic balancing is on.", run!(is_balancing))
        .takes("", 0),
    Command::new(
        "finalize_upgrade",
        "Ends a rolling upgrade, once every node runs the new release.\n\
         Nodes may then write its formats, so the former release can no longer join.",
        run!(finalize_upgrade),
    )
    .takes("", 0),
];

/// The `host:port` of a server, which may be written as HBase names it.
pub fn address(value: &Value, what: &str) -> Result<String> {
    parse_address(&value.name(what)?)
        .ok_or_else(|| value.is_not("'host:port' or 'host,port[,startcode]'", what))
}

/// A start code is dropped, since only one start of a server is live at an address.
pub fn parse_address(name: &str) -> Option<String> {
    let (host, port) = match name.split(',').collect::<Vec<_>>()[..] {
        [address] => address.rsplit_once(':')?,
        [host, port] => (host, port),
        [host, port, start_code] if start_code.parse::<i64>().is_ok() => (host, port),
        _ => return None,
    };
    let port: u16 = port.parse().ok()?;
    match host {
        "" => None,
        _ if host.starts_with('[') || !host.contains(':') => Some(format!("{host}:{port}")),
        _ => host.parse::<Ipv6Addr>().is_ok().then(|| format!("[{host}]:{port}")),
    }
}

async fn list_live(session: &mut Session, _: Arguments) -> Result<()> {
    let members = session.admin().status().await?.members;
    show(session, members.into_iter().map(|member| member.address).collect())
}

async fn list_dead(session: &mut Session, _: Arguments) -> Result<()> {
    let dead = session.admin().status().await?.dead_servers;
    show(session, dead)
}

fn show(session: &mut Session, servers: Vec<String>) -> Result<()> {
    session.out.caption("SERVERNAME")?;
    for server in &servers {
        session.out.name("server", server)?;
    }
    session.out.footer(servers.len())
}

async fn balancer(session: &mut Session, arguments: Arguments) -> Result<()> {
    for option in arguments.rest().iter().flat_map(Value::flatten) {
        match &option.name("the option")?[..] {
            "force" | "ignore_rit" => {}
            "dry_run" => bail!("dry_run is not supported: the balancer makes the moves it plans"),
            _ => return Err(option.is_not("'force' or 'ignore_rit'", "the option")),
        }
    }
    let moves = session.admin().balance().await?;
    session.out.result(
        format_args!("Balancer ran\nMoves calculated: {moves}, moves executed: {moves}"),
        json!({ "moves": moves }),
    )
}

async fn balance_switch(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let is_on = arguments.required("the balancer's state", Value::boolean)?;
    let was_on = session.admin().set_balancer(is_on).await?;
    session
        .out
        .result(format_args!("Previous balancer state : {was_on}"), json!({ "previous": was_on }))
}

async fn is_balancing(session: &mut Session, _: Arguments) -> Result<()> {
    let is_on = session.admin().status().await?.is_balancing;
    session.out.result(is_on, json!({ "enabled": is_on }))
}

async fn finalize_upgrade(session: &mut Session, _: Arguments) -> Result<()> {
    let version = session.admin().finalize_upgrade().await?;
    let object = json!({ "clusterVersion": version });
    session.out.result(format_args!("The cluster version is {version}"), object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_in_either_form() {
        for name in ["node:7440", "node,7440", "node,7440,1700000000000"] {
            assert_eq!(parse_address(name).as_deref(), Some("node:7440"), "{name}");
        }
        for name in ["[::1]:7440", "::1,7440", "[::1],7440,1"] {
            assert_eq!(parse_address(name).as_deref(), Some("[::1]:7440"), "{name}");
        }
        for bad in ["", "node", ":7440", "node:", "node:65536", "node,1,x", "a:1,b:2", "a:1,2"] {
            assert_eq!(parse_address(bad), None, "{bad}");
        }
    }
}
