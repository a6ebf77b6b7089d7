//! Ways to show bytes, under the names of the methods of HBase's `Bytes`.

use std::collections::HashMap;
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use bigdecimal::num_bigint::BigInt;

use crate::model::suggest::hint;
use crate::{Cell, Escaped};

/// A longer value would take too long to convert to a decimal number.
const MAX_DECIMAL_BYTES: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Formatter {
    #[default]
    StringBinary,
    String,
    Hex,
    Boolean,
    Short,
    Int,
    Long,
    Float,
    Double,
    BigDecimal,
}

const FORMATTERS: [(&str, Formatter); 10] = [
    ("toStringBinary", Formatter::StringBinary),
    ("toString", Formatter::String),
    ("toHex", Formatter::Hex),
    ("toBoolean", Formatter::Boolean),
    ("toShort", Formatter::Short),
    ("toInt", Formatter::Int),
    ("toLong", Formatter::Long),
    ("toFloat", Formatter::Float),
    ("toDouble", Formatter::Double),
    ("toBigDecimal", Formatter::BigDecimal),
];

impl Formatter {
    pub fn named(name: &str) -> Result<Self> {
        let names = FORMATTERS.map(|(name, _)| name);
        let found = FORMATTERS.iter().find(|(known, _)| *known == name);
        found.map(|(_, formatter)| *formatter).with_context(|| {
            let help = hint(name, names).unwrap_or(format!("there are {}", names.join(", ")));
            format!("unknown formatter {}; {help}", Escaped(name.as_bytes()))
        })
    }

    /// Cuts `:toName` or `:c(CLASS).toName` off a qualifier. Any other colon is part of it.
    pub fn split(qualifier: &[u8]) -> Result<(&[u8], Option<Self>)> {
        let Some(colon) = qualifier.iter().rposition(|&byte| byte == b':') else {
            return Ok((qualifier, None));
        };
        let suffix = str::from_utf8(&qualifier[colon + 1..]).unwrap_or_default();
        let is_method = |rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase());
        let name = match suffix.strip_prefix("c(").and_then(|rest| rest.split_once(").")) {
            Some((class, name)) => check_class(class).map(|()| name)?,
            None if suffix.strip_prefix("to").is_some_and(is_method) => suffix,
            None => return Ok((qualifier, None)),
        };
        Ok((&qualifier[..colon], Some(Self::named(name)?)))
    }

    pub fn show(self, bytes: &[u8]) -> Result<String> {
        Ok(match self {
            Self::StringBinary | Self::String | Self::Hex => self.show_name(bytes),
            Self::Boolean => (sized(bytes)? != [0]).to_string(),
            Self::Short => i16::from_be_bytes(sized(bytes)?).to_string(),
            Self::Int => i32::from_be_bytes(sized(bytes)?).to_string(),
            Self::Long => i64::from_be_bytes(sized(bytes)?).to_string(),
            Self::Float => float(f32::from_be_bytes(sized(bytes)?).into()),
            Self::Double => float(f64::from_be_bytes(sized(bytes)?)),
            Self::BigDecimal => big_decimal(bytes)?,
        })
    }

    /// Shows a key, family or qualifier. Only the formatters that accept any bytes apply to those.
    pub fn show_name(self, bytes: &[u8]) -> String {
        match self {
            Self::String => readable(bytes),
            Self::Hex => bytes.iter().fold(String::new(), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }),
            _ => Escaped(bytes).to_string(),
        }
    }
}

pub fn check_class(class: &str) -> Result<()> {
    ensure!(
        matches!(class, "Bytes" | "org.apache.hadoop.hbase.util.Bytes"),
        "the only formatter class is org.apache.hadoop.hbase.util.Bytes, not {}",
        Escaped(class.as_bytes())
    );
    Ok(())
}

/// How one command shows its cells.
#[derive(Default)]
pub struct Style {
    pub formatter: Formatter,
    /// The formatters for the values of single columns, by family and qualifier.
    pub columns: HashMap<String, HashMap<Vec<u8>, Formatter>>,
    /// Characters to show of a cell's timestamp and value together.
    pub max_length: Option<usize>,
}

impl Style {
    pub fn formatter_of(&self, cell: Cell) -> Formatter {
        let own = self.columns.get(cell.family).and_then(|family| family.get(cell.qualifier));
        own.copied().unwrap_or(self.formatter)
    }

    pub fn value(&self, row: &[u8], cell: Cell) -> Result<String> {
        self.formatter_of(cell).show(cell.value).with_context(|| {
            let (row, qualifier) = (Escaped(row), Escaped(cell.qualifier));
            format!("cannot format {}:{qualifier} of row '{row}'", cell.family)
        })
    }
}

/// Whether a terminal would act on a character, or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

fn readable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) {
                text += &Escaped(c.to_string().as_bytes()).to_string();
            } else {
                text.push(c);
            }
        }
        let _ = write!(text, "{}", Escaped(chunk.invalid()));
    }
    text
}

fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    let size = bytes.len();
    bytes.try_into().ok().with_context(|| format!("it has {size} byte(s), not {N}"))
}

/// Formats a float as Ruby does.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((digits, exponent)) = text.split_once('e') else {
        return text.replace("inf", "Infinity");
    };
    let point = if digits.contains('.') { "" } else { ".0" };
    format!("{digits}{point}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

/// Formats a `BigDecimal` as Java does. Its bytes are a scale, then the digits in two's complement.
fn big_decimal(bytes: &[u8]) -> Result<String> {
    let (scale, digits) = match bytes.split_first_chunk() {
        Some((scale, digits)) if (5..=MAX_DECIMAL_BYTES).contains(&bytes.len()) => (scale, digits),
        _ => bail!("it has {} byte(s), not from 5 to {MAX_DECIMAL_BYTES}", bytes.len()),
    };
    let scale = i64::from(i32::from_be_bytes(*scale));
    let sign = if digits[0] < 0x80 { "" } else { "-" };
    let digits = BigInt::from_signed_bytes_be(digits).magnitude().to_string();
    let exponent = digits.len() as i64 - 1 - scale;
    let pointed = |digits: &str, whole: usize| match digits.split_at(whole) {
        (whole, "") => format!("{sign}{whole}"),
        (whole, fraction) => format!("{sign}{whole}.{fraction}"),
    };
    if scale < 0 || exponent < -6 {
        return Ok(format!("{}E{exponent:+}", pointed(&digits, 1)));
    }
    let digits = format!("{digits:0>width$}", width = scale as usize + 1);
    Ok(pointed(&digits, digits.len() - scale as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_as_hbases_shell_writes_them() {
        for (number, shown) in
            [(2.0, "2.0"), (1e16, "1.0e+16"), (1.5e-7, "1.5e-07"), (f64::NEG_INFINITY, "-Infinity")]
        {
            assert_eq!(float(number), shown);
        }
        for (scale, digits, shown) in [
            (0, 0, "0"),
            (2, -12345, "-123.45"),
            (5, 123, "0.00123"),
            (10, 123, "1.23E-8"),
            (-3, 1, "1E+3"),
            (i32::MAX, 1, "1E-2147483647"),
        ] {
            let bytes = [&i32::to_be_bytes(scale)[..], &i16::to_be_bytes(digits)].concat();
            assert_eq!(big_decimal(&bytes).unwrap(), shown);
        }
    }
}
