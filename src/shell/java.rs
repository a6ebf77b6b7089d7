//! The Java classes that scripts for HBase's shell use to make bytes and filters.

use anyhow::{Result, anyhow, bail};

use super::value::Value;
use crate::filter::language;
use crate::model::EncodedFilter;
use crate::model::suggest::hint;
use crate::{Filter, ToBytes};

const OPERATORS: [(&str, &str); 7] = [
    ("LESS", "<"),
    ("LESS_OR_EQUAL", "<="),
    ("EQUAL", "="),
    ("NOT_EQUAL", "!="),
    ("GREATER_OR_EQUAL", ">="),
    ("GREATER", ">"),
    ("NO_OP", "NO_OP"),
];

/// Each class, its name in the filter language, and its constructor's parameters.
const COMPARATORS: [(&str, &str, &[&str]); 9] = [
    ("BinaryComparator", "binary", &["BYTES"]),
    ("BinaryPrefixComparator", "binaryprefix", &["BYTES"]),
    ("BinaryComponentComparator", "binarycomponent", &["BYTES", "OFFSET"]),
    ("LongComparator", "long", &["NUMBER"]),
    ("BigDecimalComparator", "bigdecimal", &["NUMBER"]),
    ("NullComparator", "null", &[]),
    ("BitComparator", "bit", &["BYTES", "BITWISE_OP"]),
    ("RegexStringComparator", "regexstring", &["PATTERN"]),
    ("SubstringComparator", "substring", &["TEXT"]),
];

/// Whether the method changes its receiver, so that a variable takes its result.
pub fn changes_receiver(method: &str) -> bool {
    matches!(method, "add" | "addFilter" | "setFilterIfMissing" | "setLatestVersionOnly")
}

/// `receiver.method(arguments)`, where a word is the name of a package or class.
pub fn call(receiver: Value, method: &str, arguments: Vec<Value>) -> Result<Value> {
    use Filter::{AllOf, OneOf, SingleColumnValue, SingleColumnValueExclude};
    let mut receiver = match receiver {
        Value::Word(path) => return class_member(path, method, arguments),
        other => other,
    };
    match (&mut receiver, method, &arguments[..]) {
        (Value::Text(_), "to_java_bytes" | "getBytes" | "to_java" | "to_s", []) => {}
        (Value::Array(_), "to_java", []) => {}
        (Value::Array(items), "add", [item]) => items.push(item.clone()),
        (Value::Filter(list), "addFilter", [added]) => match &mut **list {
            AllOf(filters) | OneOf(filters) => filters.extend(filters_in([added])?),
            _ => bail!("only a FilterList has addFilter"),
        },
        (Value::Filter(filter), "setFilterIfMissing" | "setLatestVersionOnly", [flag]) => {
            let (SingleColumnValue(test) | SingleColumnValueExclude(test)) = &mut **filter else {
                bail!("only a SingleColumnValueFilter has {method}");
            };
            match method {
                "setFilterIfMissing" => test.filter_if_missing = flag.boolean(method)?,
                _ => test.latest_version_only = flag.boolean(method)?,
            }
        }
        _ => bail!("{receiver} has no method {method} with {} argument(s)", arguments.len()),
    }
    match receiver {
        Value::Filter(filter) => checked(*filter),
        other => Ok(other),
    }
}

fn class_member(mut path: String, method: &str, arguments: Vec<Value>) -> Result<Value> {
    let name = match (last_name(&path), method, &arguments[..]) {
        (class, "new", _) => return construct(class, arguments),
        ("Bytes", "toBytes", [value]) => return to_bytes(value).map(Value::Text),
        ("Bytes", "toBytesBinary", [Value::Text(text)]) => return Ok(Value::Text(unescape(text))),
        ("Arrays", "asList", _) => return Ok(Value::Array(arguments)),
        ("CompareOperator" | "CompareOp" | "Operator" | "BitwiseOp", "valueOf", [name]) => {
            name.name("the argument of valueOf")?
        }
        (_, _, []) => method.into(),
        _ => bail!("{path}.{method} is not a method that this shell has; see help 'show_filters'"),
    };
    path.extend([".", &name]);
    Ok(Value::Word(path))
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

/// JRuby passes an integer as a `long`, and a decimal as a `double`.
fn to_bytes(value: &Value) -> Result<Vec<u8>> {
    Ok(match value {
        Value::Integer(number) => number.to_be_bytes().into(),
        Value::Decimal(number) => number.to_be_bytes().into(),
        Value::Boolean(flag) => flag.to_bytes().as_ref().into(),
        _ => value.bytes("the argument of Bytes.toBytes")?,
    })
}

/// Reads each `\xNN` as a byte. As in HBase, its digits are in upper case.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| b"0123456789ABCDEF".iter().position(|digit| digit == byte);
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = text {
        let escaped = match text {
            [b'\\', b'x', high, low, ..] => digit(high).zip(digit(low)),
            _ => None,
        };
        bytes.push(escaped.map_or(*first, |(high, low)| (high * 16 + low) as u8));
        text = if escaped.is_some() { &text[4..] } else { rest };
    }
    bytes
}

fn construct(class: &str, arguments: Vec<Value>) -> Result<Value> {
    if let Some((_, kind, parameters)) = COMPARATORS.iter().find(|(name, ..)| *name == class) {
        if arguments.len() != parameters.len() {
            bail!("write {class}.new({})", parameters.join(", "));
        }
        return comparator(kind, &arguments);
    }
    let filter_names = || language::filters().map(|(name, _)| name);
    match (class, &arguments[..]) {
        ("ArrayList" | "Pair" | "RowRange", _) => Ok(Value::Array(arguments)),
        ("BigDecimal", [number]) => number.bytes("a BigDecimal").map(Value::Text),
        ("SkipFilter", [Value::Filter(inner)]) => checked(Filter::Skip(inner.clone())),
        ("WhileMatchFilter", [Value::Filter(inner)]) => checked(Filter::WhileMatch(inner.clone())),
        ("SkipFilter" | "WhileMatchFilter", _) => bail!("write {class}.new(FILTER)"),
        ("FilterList", [Value::Word(operator), filters @ ..]) => match last_name(operator) {
            "MUST_PASS_ALL" => checked(Filter::AllOf(filters_in(filters)?)),
            "MUST_PASS_ONE" => checked(Filter::OneOf(filters_in(filters)?)),
            _ => bail!("{operator} is not MUST_PASS_ALL, MUST_PASS_ONE or a filter"),
        },
        ("FilterList", filters) => checked(Filter::AllOf(filters_in(filters)?)),
        _ if filter_names().any(|name| name == class) => named_filter(class, &arguments),
        _ => {
            let others = ["FilterList", "SkipFilter", "WhileMatchFilter"];
            let classes = filter_names().chain(COMPARATORS.map(|(name, ..)| name)).chain(others);
            let help = hint(class, classes).unwrap_or("see help 'show_filters'".into());
            bail!("{class} is not a class that this shell has; {help}")
        }
    }
}

/// The filter language puts an offset or a bitwise operator before the bytes, and Java after them.
fn comparator(kind: &str, arguments: &[Value]) -> Result<Value> {
    let mut parts = vec![kind.as_bytes().to_vec()];
    for (index, argument) in arguments.iter().enumerate().rev() {
        parts.push(match argument {
            Value::Word(path) if index > 0 => last_name(path).into(),
            _ => argument.bytes("the argument of a comparator")?,
        });
    }
    Ok(Value::Comparator(parts.join(&b':')))
}

/// Constructors take their arguments in the order that the filter language does, so its parser
/// does the checking.
fn named_filter(class: &str, arguments: &[Value]) -> Result<Value> {
    let quoted = |bytes: &[u8]| {
        let parts: Vec<_> = bytes.split(|&byte| byte == b'\'').collect();
        [&b"'"[..], &parts.join(&b"''"[..]), b"'"].concat()
    };
    let (mut written, mut after_operator) = (Vec::new(), false);
    for argument in arguments.iter().flat_map(Value::flatten) {
        written.push(match argument {
            Value::Text(bytes) if after_operator => quoted(&[b"binary:", &bytes[..]].concat()),
            Value::Text(bytes) | Value::Comparator(bytes) => quoted(bytes),
            Value::Nil => quoted(b""),
            Value::Word(path) => operator(path)?.into(),
            _ => argument.bytes(&format!("an argument of {class}.new"))?,
        });
        after_operator = matches!(argument, Value::Word(_));
    }
    let text = [class.as_bytes(), b"(", &written.join(&b", "[..]), b")"].concat();
    let mut filter = Value::Text(text).filter(class)?;
    // In the filter language an empty bound means no bound, but in Java only `nil` does.
    if let (Filter::ColumnRange { min, max, .. }, [low, _, high, _]) = (&mut filter, arguments) {
        for (bound, argument) in [(min, low), (max, high)] {
            if !matches!(argument, Value::Nil) {
                bound.get_or_insert_default();
            }
        }
    }
    Ok(Value::Filter(filter.into()))
}

fn operator(path: &str) -> Result<&'static str> {
    let (name, names) = (last_name(path), OPERATORS.map(|(name, _)| name));
    let found = OPERATORS.iter().find(|(known, _)| *known == name);
    found.map(|(_, symbol)| *symbol).ok_or_else(|| {
        let help = hint(name, names).unwrap_or(format!("there are {}", names.join(", ")));
        anyhow!("{path} is not a variable or a CompareOperator; {help}")
    })
}

fn filters_in<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<Filter>> {
    let values = values.into_iter().flat_map(Value::flatten);
    values.map(|value| value.filter("an item of a FilterList")).collect()
}

/// Validates each filter as it is made, since variables could otherwise nest one without limit.
fn checked(filter: Filter) -> Result<Value> {
    EncodedFilter::new(&filter).bytes()?;
    Ok(Value::Filter(filter.into()))
}
