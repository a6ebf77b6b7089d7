//! Durations and sizes as `describe` shows them, which `create` reads back.

use anyhow::{Result, anyhow};

use super::value::Value;

const TIME: &[(&str, u64)] = &[("DAY", 86_400), ("HOUR", 3600), ("MINUTE", 60), ("SECOND", 1)];
const SIZE: &[(&str, u64)] =
    &[("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10), ("B", 1)];
/// Abbreviations that are accepted as input, and never shown.
const SHORT_SIZE: &[(&str, u64)] =
    &[("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];
/// The TTL by which HBase means no TTL.
const FOREVER: u32 = i32::MAX as u32;

pub fn show_ttl(seconds: Option<u32>) -> String {
    let Some(seconds) = seconds.map(u64::from) else { return "FOREVER".into() };
    let words = |(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "S" });
    let total = words((seconds, "SECOND"));
    if seconds < 60 {
        return total;
    }
    format!("{total} ({})", split(seconds, TIME).map(words).collect::<Vec<_>>().join(" "))
}

pub fn show_size(bytes: u64) -> String {
    let parts: Vec<_> = split(bytes, SIZE).map(|(count, unit)| format!("{count}{unit}")).collect();
    format!("{bytes} B ({})", parts.join(" "))
}

/// Rounds up, so that only 0 bytes show as 0.
pub fn megabytes(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}

/// Seconds, or `None` for no expiry.
pub fn ttl(value: &Value, what: &str) -> Result<Option<u32>> {
    let text = value.setting(what)?.to_ascii_uppercase();
    let seconds = if text == "FOREVER" {
        Some(FOREVER)
    } else {
        sum(&text, TIME).and_then(|n| n.try_into().ok())
    };
    let wanted = format!("up to {FOREVER} seconds, a time such as '2 DAYS', or FOREVER");
    let seconds = seconds.filter(|&n| n <= FOREVER).ok_or_else(|| value.is_not(&wanted, what))?;
    Ok((seconds != FOREVER).then_some(seconds))
}

pub fn size<T: TryFrom<u64>>(value: &Value, what: &str) -> Result<T> {
    let text = value.setting(what).unwrap_or_default().to_ascii_uppercase();
    let bytes = sum(&text, &[SIZE, SHORT_SIZE].concat())
        .ok_or_else(|| value.is_not("a number of bytes, or a size such as '64KB'", what))?;
    T::try_from(bytes).map_err(|_| anyhow!("{what} is too large: {value}"))
}

fn split(
    mut amount: u64,
    units: &'static [(&'static str, u64)],
) -> impl Iterator<Item = (u64, &'static str)> {
    units.iter().filter_map(move |&(unit, worth)| {
        let count = amount / worth;
        amount %= worth;
        (count > 0).then_some((count, unit))
    })
}

/// Adds up "1 DAY 2 HOURS". A number alone is in the smallest unit, and what is in parentheses
/// at the end only repeats the amount.
fn sum(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let mut rest =
        text.strip_suffix(')').map_or(Some(text), |text| Some(text.split_once('(')?.0))?;
    if let Ok(amount) = rest.trim().parse() {
        return Some(amount);
    }
    let mut total = 0u64;
    loop {
        let (count, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (worth, tail) =
            units.iter().find_map(|(unit, worth)| Some((*worth, tail.strip_prefix(unit)?)))?;
        total = total.checked_add(worth.checked_mul(count.trim().parse().ok()?)?)?;
        rest = tail.strip_prefix('S').unwrap_or(tail).trim();
        if rest.is_empty() {
            return Some(total);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(text: &str) -> Value {
        Value::Text(text.into())
    }

    #[test]
    fn what_is_shown_reads_back() {
        for seconds in [None, Some(1), Some(59), Some(60), Some(90_061), Some(FOREVER - 1)] {
            assert_eq!(ttl(&text(&show_ttl(seconds)), "TTL").unwrap(), seconds);
        }
        for bytes in [1024, 1025, 65_536, 3 << 19, 10 << 30, u64::MAX] {
            assert_eq!(size::<u64>(&text(&show_size(bytes)), "BLOCKSIZE").unwrap(), bytes);
        }
        assert_eq!(show_ttl(Some(93_601)), "93601 SECONDS (1 DAY 2 HOURS 1 SECOND)");
        assert_eq!(show_size(3 << 19), "1572864 B (1MB 512KB)");
    }

    #[test]
    fn units_add_up_and_anything_else_is_refused() {
        assert_eq!(ttl(&text("1 day 2 hours"), "TTL").unwrap(), Some(93_600));
        assert_eq!(size::<u32>(&text("1mb 2 KB"), "BLOCKSIZE").unwrap(), 1026 << 10);
        assert_eq!(size::<u64>(&text("1T 10g"), "MAX_FILESIZE").unwrap(), 1034 << 30);
        assert!(size::<u32>(&text("4GB"), "BLOCKSIZE").is_err());
        assert!(size::<u64>(&text("16777216TB"), "MAX_FILESIZE").is_err());
        for bad in ["", "-1", "1.5 DAYS", "2 WEEKS", "DAY", "1 DAY 2", "99999 DAYS", "3000000000"] {
            assert!(ttl(&text(bad), "TTL").is_err(), "{bad}");
        }
    }
}
