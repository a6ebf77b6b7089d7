//! Sums, means and other statistics of a column. Partial results can be merged in any order.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How a column's values encode numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum NumberFormat {
    /// Reads a value as `Long` if it is 8 bytes that are not text, and otherwise as `Text`. 8 bytes
    /// that look like an `f64` count as no number in this format.
    #[default]
    TextOrLong,
    /// Decimal text, such as `-43` or `1.5e3`, with any spaces around it.
    Text,
    /// A big-endian `i64`, as counters are.
    Long,
    /// A big-endian `f64`.
    Double,
}

/// A result, which is exact as long as every value was an integer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl Number {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            // The processor converts an `i64` in one instruction, and an `i128` in software.
            Self::Integer(integer) => {
                i64::try_from(integer).map_or_else(|_| integer as f64, |it| it as f64)
            }
            Self::Float(float) => float,
        }
    }

    fn is_less_than(self, other: Self) -> bool {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => one < other,
            _ => self.to_f64() < other.to_f64(),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(out),
            Self::Float(float) => float.fmt(out),
        }
    }
}

/// Eight bytes that are an `f64` of such a magnitude are not guessed to be an `i64`. As an `i64`
/// they would be about ±4.6e18, and no counter or time in nanoseconds is near that.
const ORDINARY_FLOATS: Range<f64> = 1e-30..1e30;

impl NumberFormat {
    fn guess(value: &[u8]) -> Option<Self> {
        let is_printable = |it: char| !it.is_control() || it.is_ascii_whitespace();
        match <[u8; 8]>::try_from(value) {
            Ok(bytes) if !str::from_utf8(value).is_ok_and(|it| it.chars().all(is_printable)) => {
                (!ORDINARY_FLOATS.contains(&f64::from_be_bytes(bytes).abs())).then_some(Self::Long)
            }
            _ => Some(Self::Text),
        }
    }

    /// `None` if the value is no finite number of this format.
    pub fn parse(self, value: &[u8]) -> Option<Number> {
        let float = match self {
            Self::TextOrLong => return Self::guess(value)?.parse(value),
            Self::Long => {
                return Some(Number::Integer(i64::from_be_bytes(value.try_into().ok()?).into()));
            }
            Self::Double => f64::from_be_bytes(value.try_into().ok()?),
            Self::Text => {
                let text = str::from_utf8(value.trim_ascii()).ok()?;
                match text.parse::<i64>() {
                    Ok(integer) => return Some(Number::Integer(integer.into())),
                    Err(_) => text.parse().ok()?,
                }
            }
        };
        float.is_finite().then_some(Number::Float(float))
    }
}

/// The statistics of the numbers in a column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    count: u64,
    integers: i128,
    /// The sum of the values that are not integers, and the rounding error of that sum.
    floats: Option<(f64, f64)>,
    extremes: Option<(Number, Number)>,
    mean: f64,
    /// The sum of squared distances from the mean. A plain sum of squares would lose its precision
    /// when the square of the mean is subtracted.
    spread: f64,
}

impl Aggregate {
    /// The number of values.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The sum, which is 0 if there are no values.
    pub fn sum(&self) -> Number {
        let add = |(sum, lost): (f64, f64)| Number::Float(self.integers as f64 + sum + lost);
        self.floats.map_or(Number::Integer(self.integers), add)
    }

    /// The least value.
    pub fn min(&self) -> Option<Number> {
        self.extremes.map(|(min, _)| min)
    }

    /// The greatest value.
    pub fn max(&self) -> Option<Number> {
        self.extremes.map(|(_, max)| max)
    }

    /// The arithmetic mean.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum().to_f64() / self.count as f64)
    }

    /// The standard deviation of the whole population, as in HBase.
    pub fn standard_deviation(&self) -> Option<f64> {
        (self.count > 0).then(|| (self.spread / self.count as f64).sqrt())
    }

    /// Adds one value.
    #[inline]
    pub fn add(&mut self, number: Number) {
        let (integers, floats) = match number {
            Number::Integer(integer) => (integer, None),
            Number::Float(float) => (0, Some((float, 0.0))),
        };
        let (extremes, mean) = (Some((number, number)), number.to_f64());
        self.merge(&Self { count: 1, integers, floats, extremes, mean, spread: 0.0 });
    }

    /// Adds all the values of another aggregate.
    #[inline]
    pub fn merge(&mut self, other: &Self) {
        let Some((least, most)) = other.extremes else { return };
        let (min, max) = self.extremes.get_or_insert((least, most));
        *min = if least.is_less_than(*min) { least } else { *min };
        *max = if max.is_less_than(most) { most } else { *max };
        self.integers = self.integers.saturating_add(other.integers);
        if let Some((addend, lost_there)) = other.floats {
            let (sum, lost) = self.floats.get_or_insert_default();
            let (large, small) =
                if sum.abs() >= addend.abs() { (*sum, addend) } else { (addend, *sum) };
            *sum = large + small;
            *lost += lost_there + if sum.is_finite() { large - *sum + small } else { 0.0 };
        }
        let (before, gap) = (self.count as f64, other.mean - self.mean);
        self.count = self.count.saturating_add(other.count);
        let share = other.count as f64 / self.count as f64;
        self.mean += gap * share;
        self.spread += other.spread + before * share * gap * gap;
    }
}
