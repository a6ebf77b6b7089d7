//! Commands about the quotas of namespaces.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::units;
use crate::shell::value::Value;
use crate::{Quota, QuotaUse};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "set_quota",
        "Limits a namespace, or with LIMIT => NONE lifts the limit.\n\
         TYPE is TABLES, REGIONS, SPACE or THROTTLE. Over its space, a namespace takes deletes\n\
         and no other write. A throttle is for each server.",
        run!(set_quota),
    )
    .takes("TYPE => TYPE, NAMESPACE => NAMESPACE, LIMIT => LIMIT", 1)
    .options(&[&["TYPE", "NAMESPACE", "LIMIT", "POLICY"]])
    .examples(&[
        "set_quota TYPE => TABLES, NAMESPACE => 'sea', LIMIT => 10",
        "set_quota TYPE => SPACE, NAMESPACE => 'sea', LIMIT => '50G'",
        "set_quota TYPE => THROTTLE, NAMESPACE => 'sea', LIMIT => '1000req/sec'",
        "set_quota TYPE => THROTTLE, NAMESPACE => 'sea', LIMIT => NONE",
    ]),
    Command::new(
        "list_quotas",
        "Lists the quotas, and how much of each is taken.",
        run!(list_quotas),
    )
    .takes("[NAMESPACE => NAMESPACE]", 1)
    .options(&[&["NAMESPACE"]]),
];

fn type_name(quota: Quota) -> &'static str {
    match quota {
        Quota::Tables => "TABLES",
        Quota::Regions => "REGIONS",
        Quota::Space => "SPACE",
        Quota::Requests => "THROTTLE",
    }
}

fn kind(value: &Value, what: &str) -> Result<Quota> {
    let name = value.setting(what)?;
    let found = Quota::ALL.into_iter().find(|quota| type_name(*quota).eq_ignore_ascii_case(&name));
    found.ok_or_else(|| value.is_not("TABLES, REGIONS, SPACE or THROTTLE", what))
}

fn rate(value: &Value, what: &str) -> Result<u64> {
    let text = value.setting(what)?.to_ascii_lowercase().replace(' ', "");
    let (count, unit) = text.split_once("req/").unwrap_or((&text, "sec"));
    let seconds = [("sec", 1), ("min", 60), ("hour", 3600), ("day", 86_400)]
        .into_iter()
        .find(|it| it.0 == unit);
    let rate = count.parse::<u64>().ok().zip(seconds).map(|(count, (_, seconds))| count / seconds);
    rate.filter(|rate| *rate > 0).ok_or_else(|| value.is_not("a rate of '1req/sec' or more", what))
}

async fn set_quota(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (options, others) = arguments.options()?;
    ensure!(others.is_empty(), "set_quota takes only options, such as TYPE => SPACE");
    let quota = options.get("TYPE", kind)?.context("TYPE is missing")?;
    let namespace = options.get("NAMESPACE", Value::name)?.context("NAMESPACE is missing")?;
    match options.get("POLICY", Value::setting)? {
        Some(policy) if quota != Quota::Space || policy != "NO_INSERTS" => {
            bail!("the only POLICY is NO_INSERTS, for SPACE")
        }
        _ => {}
    }
    let limit = options.get("LIMIT", |value, what| match quota {
        _ if value.setting(what)?.eq_ignore_ascii_case("NONE") => Ok(None),
        Quota::Tables | Quota::Regions => value.integer_in(1..=u64::MAX, what).map(Some),
        Quota::Space => units::size(value, what).map(Some),
        Quota::Requests => rate(value, what).map(Some),
    })?;
    Ok(session.admin().set_quota(&namespace, quota, limit.context("LIMIT is missing")?).await?)
}

async fn list_quotas(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (options, others) = arguments.options()?;
    ensure!(others.is_empty(), "list_quotas takes only the option NAMESPACE");
    let wanted = options.get("NAMESPACE", Value::name)?;
    let mut quotas = session.admin().list_quotas().await?;
    quotas.retain(|it| wanted.as_ref().is_none_or(|wanted| *wanted == it.namespace));
    session.out.header("OWNER", "QUOTAS")?;
    for QuotaUse { namespace, quota, limit, used } in &quotas {
        let (name, unit) =
            (type_name(*quota), if *quota == Quota::Requests { "req/sec" } else { "" });
        session.out.entry(
            format_args!("NAMESPACE => {namespace}"),
            format_args!("TYPE => {name}, LIMIT => {limit}{unit}, USAGE => {used}{unit}"),
            json!({ "namespace": namespace, "type": name, "limit": limit, "used": used }),
        )?;
    }
    session.out.footer(quotas.len())
}
