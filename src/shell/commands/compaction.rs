//! Commands that pause and throttle compactions.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::units;
use crate::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "compaction_switch",
        "Turns compactions on or off, on every server.\n\
         Shows whether they were on before. Off ends those that are running, and lasts\n\
         through restarts. Writes go on meanwhile, so files pile up and reads slow down.",
        run!(switch),
    )
    .takes("true | false", usize::MAX)
    .examples(&["compaction_switch false", "compaction_switch true"]),
    Command::new(
        "compaction_throttle",
        "Limits what each server's compactions read in a second.\n\
         Shows the limit before. It holds for those that are running, and lasts through\n\
         restarts. If it is too low for the writes, they stall.",
        run!(throttle),
    )
    .takes("SIZE | 'NONE'", 1)
    .examples(&["compaction_throttle '50MB'", "compaction_throttle 'NONE'"]),
    Command::new(
        "compaction_settings",
        "Says whether compactions are on, and their throttle.",
        run!(settings),
    )
    .takes("", 0),
];

async fn switch(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let is_on = arguments.required("the state of compactions", Value::boolean)?;
    ensure!(arguments.rest().is_empty(), "the switch is for all servers, so name none");
    let was_on = session.admin().set_compaction(is_on).await?;
    let shown = format!("Previous compaction state : {was_on}");
    session.out.result(shown, json!({ "previous": was_on }))
}

async fn throttle(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let rate = arguments.required("the bytes a second", rate)?;
    let previous = session.admin().set_compaction_throttle(rate).await?;
    let shown = format!("Previous compaction throttle : {}", show(previous));
    session.out.result(shown, json!({ "previous": previous }))
}

async fn settings(session: &mut Session, _: Arguments) -> Result<()> {
    let status = session.admin().status().await?;
    let (is_on, rate) = (status.is_compacting, status.compaction_throttle);
    let shown = format!("Compaction state : {is_on}\nCompaction throttle : {}", show(rate));
    session.out.result(shown, json!({ "enabled": is_on, "bytes_per_second": rate }))
}

/// A size, which may end in `/s` or in HBase's `/sec`.
fn rate(value: &Value, what: &str) -> Result<u64> {
    let text = value.setting(what).unwrap_or_default().trim().to_ascii_uppercase();
    match text.strip_suffix("/S").or(text.strip_suffix("/SEC")) {
        _ if text == "NONE" => Ok(0),
        Some(size) => units::size(&Value::Text(size.into()), what),
        None => units::size(value, what),
    }
}

fn show(rate: u64) -> String {
    if rate == 0 { "NONE".into() } else { format!("{} a second", units::show_size(rate)) }
}
