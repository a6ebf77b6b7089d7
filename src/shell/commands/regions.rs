//! Commands that find, split, merge and move regions.

use anyhow::{Context, Result, bail, ensure};

use super::region_list::{self, list_regions};
use super::{Command, run, servers, splits};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::{Error, Escaped};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "list_regions",
        "Shows a table's regions, their servers and load.\n\
         REGION_NAME is the id by which other commands name a region. SIZE is megabytes\n\
         in store files, rounded up, and REQ is requests per second. SERVER keeps the\n\
         regions whose server's address starts with it. COLUMNS chooses among those\n\
         shown, and STATE, FILES and BYTES.",
        run!(list_regions),
    )
    .takes("TABLE [, SERVER [, COLUMNS]]", 3)
    .options(&[region_list::OPTIONS])
    .examples(&[
        "list_regions 'whales'",
        "list_regions 'whales', {SERVER_NAME => 'node2'}",
        "list_regions 'whales', '', ['REGION_NAME', 'START_KEY', 'BYTES']",
    ]),
    Command::new("locate_region", "Shows the region and server that hold a row.", run!(locate))
        .takes("TABLE, ROW", 2)
        .examples(&["locate_region 'whales', 'minke'"]),
    Command::new(
        "split",
        "Splits a region, or each region of a table, in two.\n\
         With a key, only the region that holds it is split, and the second half starts\n\
         there. Otherwise the cut is near the middle. A region is named by its id, as in\n\
         split 12, unless a table has that name. Both halves get new ids.",
        run!(split),
    )
    .takes("TABLE | REGION [, KEY]", 2)
    .examples(&["split 'whales', 'm'", "split 'whales'"]),
    Command::new(
        "merge_region",
        "Makes one region of two or more neighbours.\n\
         Give their ids, as in merge_region 12, 13 or merge_region [12, 13, 14]. HBase's\n\
         true at the end is taken, but regions that are not neighbours never merge.",
        run!(merge),
    )
    .takes("REGION, REGION... [, FORCE]", usize::MAX),
    Command::new(
        "move",
        "Moves a region to another server.\n\
         Give its id and the server, as in move 12, 'node2:7440'. HBase's\n\
         'host,port,startcode' works too. With no server, it goes to the least loaded\n\
         other server of its group, if there is one.",
        run!(move_region),
    )
    .takes("REGION [, SERVER]", 2),
];

fn parse_id(name: &str) -> Option<u64> {
    name.parse().ok().filter(|_| !name.starts_with('+'))
}

fn id(value: &Value, what: &str) -> Result<u64> {
    let id = value.name(what).ok().and_then(|name| parse_id(&name));
    id.ok_or_else(|| value.is_not("a numeric id from list_regions", what))
}

async fn locate(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row) = (arguments.table_name()?, splits::unescape(&arguments.row()?));
    let region = session.admin().locate_region(&table, row).await?;
    let (start, end) = region_list::keys(&region);
    session.out.header("HOST", "REGION")?;
    session.out.entry(
        Escaped(region.server.as_deref().unwrap_or("none").as_bytes()),
        format_args!("{{ENCODED => {}, STARTKEY => '{start}', ENDKEY => '{end}'}}", region.id),
        region_list::object(&region),
    )?;
    session.out.footer(1)
}

async fn split(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = arguments.required("the table or region", Value::name)?;
    let key = arguments.optional("the split key", Value::bytes)?;
    let admin = session.admin();
    let region = match parse_id(&name) {
        Some(region) => match admin.table_exists(&name).await {
            Err(Error::Denied(_)) => Some(region),
            exists => (!exists?).then_some(region),
        },
        None => None,
    };
    let result = match (region, key) {
        (Some(region), Some(key)) => admin.split_region_at(region, key).await,
        (Some(region), None) => admin.split_region(region).await,
        (None, Some(key)) => admin.split_table_at(&name, key).await,
        (None, None) => admin.split_table(&name).await,
    };
    match result {
        Err(Error::RegionNotFound(id)) if region == Some(id) => {
            bail!("there is no table '{name}', and no region {id}")
        }
        result => Ok(result?),
    }
}

async fn merge(session: &mut Session, arguments: Arguments) -> Result<()> {
    let mut values: Vec<_> = arguments.rest().iter().flat_map(Value::flatten).collect();
    values.retain(|value| **value != Value::Nil);
    let force = values.pop_if(|last| matches!(last, Value::Boolean(_)));
    let regions = values.iter().map(|value| id(value, "a region")).collect::<Result<Vec<_>>>()?;
    ensure!(regions.len() >= 2, "name at least two regions to merge");
    match session.admin().merge_regions(&regions).await {
        refused @ Err(Error::Invalid(_)) if force == Some(&Value::Boolean(true)) => {
            refused.context("a merge cannot be forced")
        }
        result => Ok(result?),
    }
}

async fn move_region(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let region = arguments.required("the region", id)?;
    let server = arguments.optional("the server", servers::address)?;
    Ok(session.admin().move_region(region, server.as_deref()).await?)
}
