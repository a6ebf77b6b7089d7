//! Commands that have the servers work on the rows of a scan.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::json;

use super::read_options::{CELL_OPTIONS, ROW_OPTIONS, scan_of};
use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::formatter::Formatter;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::transfer::json::JsonBytes;
use crate::{Aggregate, Number, NumberFormat};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "aggregate",
        "Works out figures of the numbers in a column, on the servers.\n\
         FUNCTION is count, sum, min, max, mean (avg) or stddev (std); with none, it shows\n\
         them all. FORMAT is 'text', or 'long' or 'double' for 8 bytes. With none, a value\n\
         is text, or a long if it is 8 bytes that are not text. Any other value is an error.\n\
         The other options choose rows as they do for scan.",
        run!(aggregate),
    )
    .takes("TABLE, COLUMN [, FUNCTION] [, OPTIONS]", usize::MAX)
    .options(&[&["FORMAT", "COLUMNS", "TIMESTAMP", "TIMERANGE", "FILTER"], ROW_OPTIONS])
    .examples(&[
        "aggregate 'whales', 'seen:times', 'sum'",
        "aggregate 'whales', 'seen:times', {ROWPREFIXFILTER => 'm', FORMAT => 'long'}",
    ]),
    Command::new(
        "call",
        "Runs an endpoint of a table's coprocessor, and shows the parts of its answer.\n\
         ENDPOINT is the coprocessor's name, as in call 'whales', 'census', 'tally', 'bay'.\n\
         Each region gives one part or more, which FORMATTER shows. The other options\n\
         choose the rows that the endpoint is given, as they do for scan.",
        run!(call),
    )
    .takes("TABLE, ENDPOINT, METHOD [, ARGUMENT] [, OPTIONS]", usize::MAX)
    .options(&[CELL_OPTIONS, ROW_OPTIONS, &["FORMATTER"]]),
];

type Function = (&'static str, fn(&Aggregate) -> Option<Number>);

const FUNCTIONS: &[Function] = &[
    ("count", |it| Some(Number::Integer(it.count().into()))),
    ("sum", |it| Some(it.sum())),
    ("min", Aggregate::min),
    ("max", Aggregate::max),
    ("mean", |it| it.mean().map(Number::Float)),
    ("stddev", |it| it.standard_deviation().map(Number::Float)),
];

/// A sum can be too large for a `serde_json::Value`.
#[derive(Serialize)]
#[serde(untagged)]
enum JsonNumber {
    Integer(i128),
    Float(f64),
}

async fn aggregate(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    let (family, qualifier) = arguments.required("the column", Value::one_column)?;
    // Taken as part of the name, a formatter would give the figures of a column that is not there.
    let (qualifier, None | Some(Formatter::StringBinary)) = Formatter::split(&qualifier)? else {
        bail!("aggregate takes no formatter; give FORMAT => 'text', 'long' or 'double'");
    };
    let (options, function) = arguments.options_and_one()?;
    let functions = function.map_or(Ok(FUNCTIONS), function_named)?;
    let format = options.get("FORMAT", number_format)?.unwrap_or_default();
    let whole = table.aggregate(&family, qualifier, format, scan_of(&options)?.0).await?;

    let (mut lines, mut object) = (Vec::new(), BTreeMap::new());
    for (name, function) in functions {
        let number = function(&whole);
        let shown = number.map_or("nil".into(), |number| number.to_string());
        lines.push(format!("{} = {shown}", name.to_ascii_uppercase()));
        let number = number.map(|number| match number {
            Number::Integer(integer) => JsonNumber::Integer(integer),
            Number::Float(float) => JsonNumber::Float(float),
        });
        object.insert(name, number);
    }
    session.out.result(lines.join("\n"), object)
}

fn function_named(name: &Value) -> Result<&'static [Function]> {
    let given = name.setting("the function")?.to_ascii_lowercase();
    let wanted = match &given[..] {
        "avg" => "mean",
        "std" => "stddev",
        other => other,
    };
    let found = FUNCTIONS.iter().find(|(known, _)| *known == wanted).map(std::slice::from_ref);
    found.ok_or_else(|| name.is_not("count, sum, min, max, mean or stddev", "the function"))
}

fn number_format(value: &Value, what: &str) -> Result<NumberFormat> {
    match &value.setting(what)?.to_ascii_lowercase()[..] {
        "text" => Ok(NumberFormat::Text),
        "long" => Ok(NumberFormat::Long),
        "double" => Ok(NumberFormat::Double),
        _ => Err(value.is_not("'text', 'long' or 'double'", what)),
    }
}

async fn call(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    let endpoint = arguments.required("the endpoint", Value::name)?;
    let method = arguments.required("the method", Value::name)?;
    let (options, argument) = arguments.options_and_one()?;
    let argument = argument.map(|it| it.bytes("the argument")).transpose()?.unwrap_or_default();
    let (scan, style) = scan_of(&options)?;
    let parts = table.call(&endpoint, &method, argument, scan).await?;
    for (at, part) in parts.iter().enumerate() {
        let shown =
            style.formatter.show(part).with_context(|| format!("cannot format part {}", at + 1))?;
        let mut object = json!({ "part": JsonBytes(part) });
        if style.formatter != Formatter::default() {
            object["formatted"] = shown.as_str().into();
        }
        session.out.result(shown, object)?;
    }
    session.out.result(format_args!("{} part(s)", parts.len()), json!({ "parts": parts.len() }))
}
