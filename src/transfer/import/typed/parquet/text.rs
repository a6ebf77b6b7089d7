//! The text of a single value, as DuckDB writes it to CSV.

use std::fmt::Debug;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::ToSpan;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::schema::types::Type;
use serde::de::IgnoredAny;

use crate::transfer::import::typed::push_json_string;
use crate::transfer::json::JsonBytes;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
const MILLISECOND: i128 = 1_000_000;
const MICROSECOND: i128 = 1_000;
/// The Julian day of 1970-01-01.
const EPOCH_DAY: i128 = 2_440_588;

/// A value as it is stored.
#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Bool(bool),
    Int32(i32),
    Int64(i64),
    Int96(&'a [u32]),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

/// How a column's stored values are to be read, by its logical or converted type. Units are in
/// nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub enum Annotation {
    Plain,
    Unsigned,
    Decimal { scale: i32 },
    Date,
    Time { unit: i128 },
    Timestamp { unit: i128, is_utc: bool },
    Interval,
    Uuid,
    HalfFloat,
    Json,
}

impl Annotation {
    pub fn of(node: &Type) -> Self {
        use ConvertedType as Converted;
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => MILLISECOND,
            TimeUnit::MICROS => MICROSECOND,
            TimeUnit::NANOS => 1,
        };
        let info = node.get_basic_info();
        // The `parquet` crate fills in the converted type of every logical type that has one.
        match (info.logical_type_ref(), info.converted_type()) {
            (Some(LogicalType::Time(it)), _) => Self::Time { unit: unit(&it.unit) },
            (Some(LogicalType::Timestamp(it)), _) => {
                Self::Timestamp { unit: unit(&it.unit), is_utc: it.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::HalfFloat,
            (
                _,
                Converted::UINT_8 | Converted::UINT_16 | Converted::UINT_32 | Converted::UINT_64,
            ) => Self::Unsigned,
            (_, Converted::DECIMAL) => Self::Decimal { scale: node.get_scale() },
            (_, Converted::DATE) => Self::Date,
            (_, Converted::TIME_MILLIS) => Self::Time { unit: MILLISECOND },
            (_, Converted::TIME_MICROS) => Self::Time { unit: MICROSECOND },
            (_, Converted::TIMESTAMP_MILLIS) => Self::Timestamp { unit: MILLISECOND, is_utc: true },
            (_, Converted::TIMESTAMP_MICROS) => Self::Timestamp { unit: MICROSECOND, is_utc: true },
            (_, Converted::INTERVAL) => Self::Interval,
            (_, Converted::JSON) => Self::Json,
            _ => Self::Plain,
        }
    }

    pub fn write_text(self, value: Raw, out: &mut Vec<u8>) {
        match self.text(value) {
            Ok(text) => *out = text.into_bytes(),
            Err(bytes) => out.extend_from_slice(bytes),
        }
    }

    pub fn write_json(self, value: Raw, out: &mut Vec<u8>) {
        use Annotation::*;
        let may_be_bare = matches!(self, Plain | Unsigned | Decimal { .. } | HalfFloat)
            && !matches!(value, Raw::Int96(_));
        match self.text(value) {
            Ok(text) if may_be_bare && !matches!(&text[..], "nan" | "inf" | "-inf") => {
                out.extend(text.as_bytes());
            }
            Ok(text) => push_json_string(&text, out),
            Err(json) if self == Json && serde_json::from_slice::<IgnoredAny>(json).is_ok() => {
                out.extend(json);
            }
            Err(bytes) => {
                serde_json::to_writer(out, &JsonBytes(bytes)).expect("it is written to memory");
            }
        }
    }

    /// Returns the value's text, or as `Err` bytes that need no conversion.
    fn text<'a>(self, value: Raw<'a>) -> Result<String, &'a [u8]> {
        use Annotation::*;
        Ok(match (self, value) {
            (_, Raw::Bool(value)) => value.to_string(),
            (_, Raw::Float(value)) => float(value),
            (_, Raw::Double(value)) => float(value),
            (_, Raw::Int96(words)) => {
                let time = i128::from((u64::from(words[1]) << 32 | u64::from(words[0])) as i64);
                timestamp((i128::from(words[2] as i32) - EPOCH_DAY) * DAY + time)
            }
            (Unsigned, Raw::Int32(value)) => (value as u32).to_string(),
            (Unsigned, Raw::Int64(value)) => (value as u64).to_string(),
            (Date, Raw::Int32(days)) if days.unsigned_abs() == i32::MAX as u32 => {
                infinity(days < 0)
            }
            (_, Raw::Int32(value)) => self.integer(value.into()),
            (_, Raw::Int64(value)) => self.integer(value),
            (Decimal { scale }, Raw::Bytes(bytes)) => {
                decimal(BigInt::from_signed_bytes_be(bytes), scale)
            }
            (Uuid, Raw::Bytes(bytes)) if let Ok(bytes) = bytes.try_into() => {
                let hex = format!("{:032x}", u128::from_be_bytes(bytes));
                [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
            }
            (HalfFloat, Raw::Bytes(&[low, high])) => {
                float(widen_half_float(u16::from_le_bytes([low, high])))
            }
            (Interval, Raw::Bytes(bytes))
                if let (&[months, days, time], []) = bytes.as_chunks() =>
            {
                interval([months, days, time].map(u32::from_le_bytes))
            }
            (_, Raw::Bytes(bytes)) => return Err(bytes),
        })
    }

    fn integer(self, value: i64) -> String {
        match self {
            Self::Decimal { scale } => decimal(value.into(), scale),
            Self::Date => date(value),
            Self::Time { unit } => time(i128::from(value) * unit),
            Self::Timestamp { .. } if value.unsigned_abs() == i64::MAX as u64 => {
                infinity(value < 0)
            }
            Self::Timestamp { unit, is_utc } => {
                timestamp(i128::from(value) * unit) + if is_utc { "+00" } else { "" }
            }
            _ => value.to_string(),
        }
    }
}

fn infinity(is_negative: bool) -> String {
    if is_negative { "-infinity" } else { "infinity" }.into()
}

/// The fewest digits that read back as the same number.
fn float(value: impl Debug) -> String {
    let text = format!("{value:?}").to_ascii_lowercase();
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

fn widen_half_float(half: u16) -> f32 {
    let (exponent, fraction) = (i32::from(half >> 10 & 31), f32::from(half & 1023));
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if half >> 15 == 1 { -magnitude } else { magnitude }
}

fn decimal(digits: BigInt, scale: i32) -> String {
    let number = BigDecimal::new(digits, scale.into());
    // No real column has such a scale, and its zeros would fill the memory.
    if scale.unsigned_abs() > 1000 { number.to_string() } else { number.to_plain_string() }
}

fn date(days: i64) -> String {
    // The calendar repeats every 400 years, which brings any day within the library's range.
    const CYCLE: i64 = 146_097;
    let date = jiff::civil::date(1970, 1, 1) + days.rem_euclid(CYCLE).days();
    let year = i64::from(date.year()) + days.div_euclid(CYCLE) * 400;
    let sign = if year < 0 { "-" } else { "" };
    format!("{sign}{:04}-{:02}-{:02}", year.abs(), date.month(), date.day())
}

fn time(nanoseconds: i128) -> String {
    let (seconds, fraction) = (nanoseconds / SECOND, nanoseconds % SECOND);
    let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    whole + format!(".{fraction:09}").trim_end_matches('0').trim_end_matches('.')
}

fn timestamp(nanoseconds: i128) -> String {
    format!("{} {}", date(nanoseconds.div_euclid(DAY) as i64), time(nanoseconds.rem_euclid(DAY)))
}

fn interval([months, days, milliseconds]: [u32; 3]) -> String {
    let units = [(months / 12, "year"), (months % 12, "month"), (days, "day")];
    let words = |(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" });
    let mut parts: Vec<_> = units.into_iter().filter(|(count, _)| *count > 0).map(words).collect();
    if milliseconds > 0 || parts.is_empty() {
        parts.push(time(i128::from(milliseconds) * MILLISECOND));
    }
    parts.join(" ")
}
