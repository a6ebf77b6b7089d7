//! Comparisons: an operator, then `'kind:value'`.

use bytes::Bytes;

use super::arguments::{Argument, parse};
use super::error::{Result, excerpt};
use crate::limits::MAX_REGEX;
use crate::model::suggest::hint;
use crate::{BitOp, Comparator, CompareOp, Comparison};

const KINDS: [&str; 10] = [
    "binary",
    "binaryprefix",
    "regexstring",
    "regexstringnocase",
    "substring",
    "binarycomponent",
    "long",
    "bigdecimal",
    "null",
    "bit",
];

pub fn comparison(operator: &Argument, operand: &Argument) -> Result<Comparison> {
    use Comparator::{Bit, Null, RegexString, Substring};
    let (op, comparator) = (operator.operator()?, comparator(operand)?);
    let orders = !matches!(op, CompareOp::Equal | CompareOp::NotEqual | CompareOp::NoOp);
    if orders && matches!(comparator, Null | Bit { .. } | RegexString(_) | Substring(_)) {
        return Err(operator.is_not("= or !=, since this comparator only says whether it matches"));
    }
    Ok(Comparison::new(op, comparator))
}

fn comparator(argument: &Argument) -> Result<Comparator> {
    let whole = argument.bytes()?;
    let (kind, value) = match cut(&whole) {
        Some(parts) => parts,
        None if whole == "null" => (&whole[..], Bytes::new()),
        None => return Err(argument.is_not(&format!("'binary:{}' or the like", excerpt(&whole)))),
    };
    let text = |value: &[u8]| {
        String::from_utf8(value.into()).map_err(|_| argument.is_not("UTF-8 text after the colon"))
    };
    Ok(match kind {
        b"binary" => Comparator::Binary(value),
        b"binaryprefix" => Comparator::BinaryPrefix(value),
        b"regexstring" | b"regexstringnocase" if value.len() > MAX_REGEX => {
            let size = value.len();
            return Err(argument.problem(format!(
                "the regular expression has {size} bytes, and the limit is {MAX_REGEX}"
            )));
        }
        b"regexstring" => Comparator::RegexString(text(&value)?),
        b"regexstringnocase" => Comparator::RegexString(format!("(?i){}", text(&value)?)),
        b"substring" => Comparator::Substring(text(&value)?),
        b"binarycomponent" => {
            component(&value).ok_or_else(|| argument.is_not("'binarycomponent:OFFSET:bytes'"))?
        }
        b"long" => Comparator::Long(
            parse(&value).ok_or_else(|| argument.is_not("a 64-bit integer after 'long:'"))?,
        ),
        b"bigdecimal" if is_decimal(&value) => Comparator::BigDecimal(text(&value)?),
        b"bigdecimal" => return Err(argument.is_not("a decimal number after 'bigdecimal:'")),
        b"null" if value.is_empty() => Comparator::Null,
        b"null" => return Err(argument.is_not("nothing after 'null:'")),
        b"bit" => bit(&value)
            .ok_or_else(|| argument.is_not("'bit:and:bytes', 'bit:or:bytes' or 'bit:xor:bytes'"))?,
        _ => {
            let kind = excerpt(kind);
            let help = hint(&kind, KINDS).unwrap_or(format!("there are {}", KINDS.join(", ")));
            return Err(argument.problem(format!("unknown comparator '{kind}'; {help}")));
        }
    })
}

fn component(text: &Bytes) -> Option<Comparator> {
    let (offset, value) = cut(text)?;
    Some(Comparator::BinaryComponent { value, offset: parse(offset)? })
}

fn bit(text: &Bytes) -> Option<Comparator> {
    let (op, value) = cut(text)?;
    let op = match &op.to_ascii_lowercase()[..] {
        b"and" => BitOp::And,
        b"or" => BitOp::Or,
        b"xor" => BitOp::Xor,
        _ => return None,
    };
    Some(Comparator::Bit { value, op })
}

/// Whether the text is a valid `BigDecimal`. That is a float's syntax, without `inf` and `NaN`.
fn is_decimal(text: &[u8]) -> bool {
    parse::<f64>(text).is_some() && text.iter().any(u8::is_ascii_digit)
}

/// Splits the text at its first colon.
fn cut(text: &Bytes) -> Option<(&[u8], Bytes)> {
    let colon = text.iter().position(|&byte| byte == b':')?;
    Some((&text[..colon], text.slice(colon + 1..)))
}
