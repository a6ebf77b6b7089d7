//! The `status` command, in the layouts of HBase's.

use anyhow::{Result, bail};
use serde_json::json;

use crate::Escaped;
use crate::client::{ServerStatus, Status};
use crate::shell::arguments::Arguments;
use crate::shell::output::Output;
use crate::shell::session::Session;
use crate::shell::units;
use crate::shell::value::Value;

pub async fn status(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let show = match arguments.optional("the format", Value::name)?.as_deref() {
        None | Some("summary") => summary,
        Some("simple") => simple,
        Some("detailed") => detailed,
        Some(other) => bail!("the format must be 'summary', 'simple' or 'detailed', not '{other}'"),
    };
    show(&session.admin().status().await?, &mut session.out)
}

fn summary(status: &Status, out: &mut Output) -> Result<()> {
    let (line, object) = counts(status);
    out.result(line, object)?;
    if status.is_upgrading() {
        out.caption("An upgrade is not finalized. status 'simple' shows each node's version.")?;
    }
    Ok(())
}

fn simple(status: &Status, out: &mut Output) -> Result<()> {
    servers(status, out)?;
    let load: u64 = status.members.iter().map(|member| member.requests_per_second).sum();
    out.caption(format_args!("Aggregate load: {load}, regions: {}", status.regions))
}

fn detailed(status: &Status, out: &mut Output) -> Result<()> {
    let version = Escaped(status.version.as_bytes());
    out.result(format_args!("version {version}"), json!({ "version": status.version }))?;
    servers(status, out)?;
    out.caption("totals")?;
    for (name, figure) in [
        ("tables", status.tables),
        ("regions", status.regions),
        ("storeFiles", status.store_files),
        ("storeFileBytes", status.store_file_bytes),
        ("memstoreBytes", status.memstore_bytes),
        ("cacheBytes", status.cache_bytes),
        ("blocksRead", status.blocks_read),
    ] {
        out.result(format_args!("    {name}={figure}"), json!({ name: figure }))?;
    }
    Ok(())
}

/// The summary, as text and as JSON.
fn counts(status: &Status) -> (String, serde_json::Value) {
    let masters = status.members.iter().filter(|member| member.is_master).count();
    let (backups, dead) = (status.members.len() - masters, status.dead_servers.len());
    let (servers, load) = (status.servers, status.regions as f64 / status.servers.max(1) as f64);
    let line = format!(
        "{masters} active master, {backups} backup masters, {servers} servers, {dead} dead, \
         {load:.4} average load"
    );
    let object = json!({
        "masters": masters, "backupMasters": backups, "servers": servers, "dead": dead,
        "averageLoad": load, "clusterVersion": status.cluster_version,
    });
    (line, object)
}

fn servers(status: &Status, out: &mut Output) -> Result<()> {
    let (masters, backups): (Vec<_>, Vec<_>) =
        status.members.iter().partition(|member| member.is_master);
    let master = masters.first().map_or("none", |master| &master.address);
    out.result(format_args!("active master:  {}", Escaped(master.as_bytes())), counts(status).1)?;
    out.caption(format_args!("{} backup masters", backups.len()))?;
    for backup in backups {
        out.caption(format_args!("    {}", Escaped(backup.address.as_bytes())))?;
    }
    out.caption(format_args!("{} live servers", status.members.len()))?;
    for member in &status.members {
        let object = json!({
            "server": member.address, "master": member.is_master, "reachable": member.is_reachable,
            "group": member.group, "regions": member.regions, "bytes": member.store_file_bytes,
            "memstoreBytes": member.memstore_bytes, "requestsPerSecond": member.requests_per_second,
            "version": member.version, "protocolVersion": member.protocol_version,
        });
        let address = Escaped(member.address.as_bytes());
        let (version, protocol) = (Escaped(member.version.as_bytes()), member.protocol_version);
        let versions = format_args!("version={version}, protocolVersion={protocol}");
        out.result(
            format_args!("    {address}\n        {}\n        {versions}", load(member)),
            object,
        )?;
    }
    out.caption(format_args!("{} dead servers", status.dead_servers.len()))?;
    status.dead_servers.iter().try_for_each(|server| {
        let line = format_args!("    {}", Escaped(server.as_bytes()));
        out.result(line, json!({ "deadServer": server }))
    })?;
    let pending = if status.is_upgrading() { ", until finalize_upgrade raises it" } else { "" };
    out.caption(format_args!("cluster version {}{pending}", status.cluster_version))
}

fn load(server: &ServerStatus) -> String {
    let group = Escaped(server.group.as_bytes());
    // An unreachable server's figures are all zero, which would look like an idle one.
    if !server.is_reachable {
        return format!("not answering, group={group}");
    }
    format!(
        "requestsPerSecond={}, numberOfOnlineRegions={}, storefileSizeMB={}, memstoreSizeMB={}, \
         group={group}",
        server.requests_per_second,
        server.regions,
        units::megabytes(server.store_file_bytes),
        units::megabytes(server.memstore_bytes),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(is_master: bool, is_reachable: bool) -> ServerStatus {
        ServerStatus {
            address: "node:7440".into(),
            version: "1.0.0".into(),
            protocol_version: 3,
            is_master,
            is_reachable,
            group: "default".into(),
            regions: 0,
            store_file_bytes: 0,
            memstore_bytes: 0,
            requests_per_second: 0,
        }
    }

    #[test]
    fn a_cluster_is_counted_by_role() {
        let status = Status {
            servers: 3,
            regions: 10,
            members: vec![member(false, true), member(true, true), member(false, false)],
            dead_servers: vec!["gone:7440".into()],
            ..Status::default()
        };
        let expected = "1 active master, 2 backup masters, 3 servers, 1 dead, 3.3333 average load";
        assert_eq!(counts(&status).0, expected);
        assert_eq!(load(&status.members[2]), "not answering, group=default");
    }
}
