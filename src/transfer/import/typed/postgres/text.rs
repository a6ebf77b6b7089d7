//! The cell for a value in PostgreSQL's text: that text, except that `bytea` becomes its bytes,
//! and arrays and rows become JSON.

use anyhow::{Context, Result, ensure};
use tokio_postgres::types::{Kind, Type};

use crate::transfer::import::typed::push_json_string;
use crate::transfer::json::JsonBytes;

const MALFORMED: &str = "the server sent a malformed value";

pub fn cell(text: &str, kind: &Type) -> Result<Vec<u8>> {
    match kind.kind() {
        Kind::Domain(base) => cell(text, base),
        _ if *kind == Type::BYTEA => unhex(text),
        _ if is_nested(text, kind) => {
            let mut out = Vec::new();
            write_json(Some(text), kind, &mut out).map(|()| out)
        }
        _ => Ok(text.into()),
    }
}

fn is_nested(text: &str, kind: &Type) -> bool {
    match kind.kind() {
        // An `int2vector` is an array that is written otherwise.
        Kind::Array(_) => text.ends_with('}'),
        Kind::Composite(_) => true,
        _ => *kind == Type::RECORD || *kind == Type::RECORD_ARRAY,
    }
}

fn unhex(text: &str) -> Result<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let pairs = text.strip_prefix(r"\x").context(MALFORMED)?.as_bytes().as_chunks().0;
    let bytes = pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?));
    bytes.collect::<Option<_>>().context(MALFORMED)
}

fn write_json(text: Option<&str>, kind: &Type, out: &mut Vec<u8>) -> Result<()> {
    let Some(text) = text else {
        out.extend(b"null");
        return Ok(());
    };
    let numbers = [Type::INT2, Type::INT4, Type::INT8, Type::FLOAT4, Type::FLOAT8, Type::NUMERIC];
    // The rest are NaN and infinities, which JSON lacks.
    let is_number = numbers.contains(kind) && text.ends_with(|last: char| last.is_ascii_digit());
    match kind.kind() {
        Kind::Domain(base) => write_json(Some(text), base, out)?,
        Kind::Array(element) if is_nested(text, kind) => write_array(text, element, out)?,
        _ if *kind == Type::RECORD_ARRAY => write_array(text, &Type::RECORD, out)?,
        _ if is_nested(text, kind) => write_row(text, kind, out)?,
        _ if *kind == Type::BOOL => out.extend((text == "t").to_string().as_bytes()),
        _ if *kind == Type::BYTEA => serde_json::to_writer(out, &JsonBytes(unhex(text)?))?,
        _ if is_number || [Type::JSON, Type::JSONB].contains(kind) => out.extend(text.as_bytes()),
        _ => push_json_string(text, out),
    }
    Ok(())
}

fn write_array(text: &str, element: &Type, out: &mut Vec<u8>) -> Result<()> {
    let separator = if *element == Type::BOX { ';' } else { ',' };
    // Bounds such as `[0:2]=` may come first.
    let mut rest = &text[text.find('{').context(MALFORMED)?..];
    while let Some(next) = rest.chars().next() {
        let mark =
            [('{', b'['), ('}', b']'), (separator, b',')].into_iter().find(|it| it.0 == next);
        match mark {
            Some((_, mark)) => {
                out.push(mark);
                rest = &rest[1..];
            }
            None => {
                let item = take_item(&mut rest, [separator, '}'], "NULL")?;
                write_json(item.as_deref(), element, out)?;
            }
        }
    }
    Ok(())
}

/// The fields of a row of no named type are `f1`, `f2` and so on, and are all text.
fn write_row(text: &str, kind: &Type, out: &mut Vec<u8>) -> Result<()> {
    let fields = if let Kind::Composite(fields) = kind.kind() { &fields[..] } else { &[] };
    let mut rest = text;
    for index in 0.. {
        let Some(after) = rest.strip_prefix(if index == 0 { '(' } else { ',' }) else { break };
        rest = after;
        out.push(if index == 0 { b'{' } else { b',' });
        let (field, item) = (fields.get(index), take_item(&mut rest, [',', ')'], "")?);
        push_json_string(field.map_or(&format!("f{}", index + 1), |it| it.name()), out);
        out.push(b':');
        write_json(item.as_deref(), field.map_or(&Type::TEXT, |it| it.type_()), out)?;
    }
    ensure!(rest == ")", MALFORMED);
    out.push(b'}');
    Ok(())
}

/// In quotes, a character is escaped by a backslash, and a quote also by another.
fn take_item(rest: &mut &str, ends: [char; 2], null: &str) -> Result<Option<String>> {
    let Some(quoted) = rest.strip_prefix('"') else {
        let item;
        (item, *rest) = rest.split_at(rest.find(ends).context(MALFORMED)?);
        return Ok((item != null).then(|| item.into()));
    };
    let (mut item, mut characters) = (String::new(), quoted.chars());
    loop {
        match characters.next().context(MALFORMED)? {
            '"' if !characters.as_str().starts_with('"') => break,
            '"' | '\\' => item.extend(characters.next()),
            character => item.push(character),
        }
    }
    *rest = characters.as_str();
    Ok(Some(item))
}
