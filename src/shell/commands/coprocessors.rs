//! A table's coprocessors, as `create` and `alter` take them and `describe` shows them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::attributes::{Notes, Pairs};
use crate::limits::{self, MAX_MODULE};
use crate::shell::arguments::Options;
use crate::shell::value::Value;
use crate::{CoprocessorSpec, Escaped};

/// A coprocessor also takes `NAME`, which commands already list among a family's options.
pub const COPROCESSOR_OPTIONS: &[&str] = &["PATH", "CLASSNAME", "PRIORITY", "PROPERTIES"];
const HBASE_AGGREGATION: &str = "org.apache.hadoop.hbase.coprocessor.AggregateImplementation";

/// Whether an attribute's key names a coprocessor. As in HBase, it may be in any case and have any
/// ending, such as `coprocessor$1`.
pub fn is_key(key: &[u8]) -> bool {
    key.trim_ascii().to_ascii_lowercase().starts_with(b"coprocessor")
}

/// Takes the coprocessors out of a table's options, and reads their modules.
pub fn take(pairs: &mut Pairs, notes: &mut Notes) -> Result<Vec<CoprocessorSpec>> {
    let given: Pairs = pairs.extract_if(.., |(key, _)| is_key(key)).collect();
    let mut specs = Vec::new();
    for value in given.iter().flat_map(|(_, value)| value.flatten()) {
        let wanted = match value {
            Value::Hash(pairs) => CoprocessorOptions::from_hash(pairs)?,
            Value::Text(_) => CoprocessorOptions::from_text(&value.name("COPROCESSOR")?)?,
            _ => return Err(value.is_not("a name in quotes, or a hash", "COPROCESSOR")),
        };
        if !wanted.name.as_ref().is_some_and(|name| is_built_in(name, notes)) {
            specs.push(wanted.load()?);
        }
    }
    Ok(specs)
}

/// Whether a name is one of HBase's own classes that no table here needs. If so, it adds a note.
pub fn is_built_in(name: &str, notes: &mut Notes) -> bool {
    if name == HBASE_AGGREGATION {
        notes.add("AggregateImplementation is ignored, since every table has aggregation".into());
    }
    name == HBASE_AGGREGATION
}

/// Finds the attached coprocessor that an attribute means: by its name, or by the numbered label
/// that [`show`] gives it.
pub fn find(attached: &[String], attribute: &str) -> Option<String> {
    if attribute == HBASE_AGGREGATION || attached.iter().any(|name| name == attribute) {
        return Some(attribute.into());
    }
    let at = (0..attached.len()).find(|&at| label(at).eq_ignore_ascii_case(attribute))?;
    Some(attached[at].clone())
}

fn label(at: usize) -> String {
    format!("coprocessor${}", at + 1)
}

pub fn show(specs: &[CoprocessorSpec]) -> Vec<String> {
    let quoted = |text: &str| format!("'{}'", Escaped(text.as_bytes()));
    let line = |(at, spec): (usize, &CoprocessorSpec)| {
        let (key, kind) =
            if spec.module.is_some() { ("NAME", " (WebAssembly)") } else { ("CLASSNAME", "") };
        let mut settings =
            format!("{key} => {}, PRIORITY => '{}'", quoted(&spec.name), spec.priority);
        if !spec.arguments.is_empty() {
            let pairs = spec
                .arguments
                .iter()
                .map(|(key, value)| format!("{} => {}", quoted(key), quoted(value)));
            settings += &format!(", PROPERTIES => {{{}}}", pairs.collect::<Vec<_>>().join(", "));
        }
        format!("{} => {{{settings}}}{kind}", label(at))
    };
    specs.iter().enumerate().map(line).collect()
}

#[derive(Default)]
struct CoprocessorOptions {
    path: Option<String>,
    name: Option<String>,
    priority: Option<i32>,
    arguments: Vec<(String, String)>,
}

impl CoprocessorOptions {
    fn from_hash(pairs: &Pairs) -> Result<Self> {
        let mut options = Options::default();
        options.add(pairs, "a coprocessor", &[&["NAME"], COPROCESSOR_OPTIONS])?;
        let (name, class) =
            (options.get("NAME", Value::name)?, options.get("CLASSNAME", Value::name)?);
        ensure!(
            name.is_none() || class.is_none(),
            "give a coprocessor NAME or CLASSNAME, not both"
        );
        Ok(Self {
            path: options.get("PATH", Value::name)?.filter(|path| !path.is_empty()),
            name: name.or(class),
            priority: options.get("PRIORITY", priority)?,
            arguments: options.get("PROPERTIES", properties)?.unwrap_or_default(),
        })
    }

    /// A name, a file's path, or HBase's `path|name|priority|key=value,key=value`.
    fn from_text(text: &str) -> Result<Self> {
        if !text.contains('|') {
            let is_path = text.contains('/')
                || ["wasm", "wat", "jar"].iter().any(|it| has_extension(text, it));
            let (path, name) =
                if is_path { (Some(text.into()), None) } else { (None, Some(text.into())) };
            return Ok(Self { path, name, ..Self::default() });
        }
        let mut fields = text.splitn(4, '|').map(str::trim);
        let [path, name, rank, arguments] =
            std::array::from_fn(|_| fields.next().filter(|it| !it.is_empty()));
        let arguments = arguments.unwrap_or_default().split(',').filter(|it| !it.trim().is_empty());
        let arguments = arguments.map(|pair| match pair.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => {
                Ok((key.trim().into(), value.trim().into()))
            }
            _ => bail!("an argument of a coprocessor must be key=value, not '{pair}'"),
        });
        Ok(Self {
            path: path.map(String::from),
            name: name.map(String::from),
            priority: rank
                .map(|it| priority(&Value::Text(it.into()), "a coprocessor's priority"))
                .transpose()?,
            arguments: arguments.collect::<Result<_>>()?,
        })
    }

    fn load(self) -> Result<CoprocessorSpec> {
        let mut spec = match (self.path, self.name) {
            (None, None) => bail!("a coprocessor needs the PATH of a module, or a CLASSNAME"),
            (None, Some(name)) => CoprocessorSpec::named(name),
            (Some(path), name) => {
                let stem = Path::new(&path).file_stem().unwrap_or_default().to_string_lossy();
                CoprocessorSpec::module(name.unwrap_or(stem.into()), read_module(&path)?)
            }
        };
        (spec.priority, spec.arguments) = (self.priority.unwrap_or(spec.priority), self.arguments);
        spec.validate()?;
        Ok(spec)
    }
}

fn priority(value: &Value, what: &str) -> Result<i32> {
    value.integer_in(i32::MIN..=i32::MAX, what)
}

fn properties(value: &Value, what: &str) -> Result<Vec<(String, String)>> {
    let Value::Hash(pairs) = value else { return Err(value.is_not("a hash", what)) };
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).ok().context("PROPERTIES must be UTF-8");
    pairs
        .iter()
        .map(|(key, value)| Ok((text(key.clone())?, text(value.bytes("a property")?)?)))
        .collect()
}

fn has_extension(path: &str, wanted: &str) -> bool {
    Path::new(path).extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted))
}

fn read_module(path: &str) -> Result<Vec<u8>> {
    ensure!(
        !has_extension(path, "jar"),
        "{path} is a Java archive, which cannot run here; give a WebAssembly module"
    );
    ensure!(!path.contains("://"), "{path} is a URL; give the path of a file on this machine");
    let unreadable = || format!("cannot read {path}");
    let file = fs::metadata(path).with_context(unreadable)?;
    // A pipe or a device has no size to check.
    ensure!(file.is_file(), "cannot read {path}: it is not a file");
    limits::check_size(path, file.len().try_into().unwrap_or(usize::MAX), MAX_MODULE)?;
    fs::read(path).with_context(unreadable)
}
