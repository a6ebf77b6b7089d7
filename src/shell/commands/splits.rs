//! The options by which `create` cuts a table into regions.

use anyhow::{Context, Result, bail, ensure};

use crate::SplitAlgorithm;
use crate::limits::MAX_INITIAL_REGIONS;
use crate::shell::arguments::Options;
use crate::shell::value::Value;

pub const SPLIT_OPTIONS: &[&str] = &["SPLITS", "SPLITS_FILE", "NUMREGIONS", "SPLITALGO"];

pub fn read(options: &Options) -> Result<Vec<Vec<u8>>> {
    let ways = ["SPLITS", "SPLITS_FILE", "NUMREGIONS"].map(|key| options.value(key));
    ensure!(
        ways.iter().flatten().count() <= 1,
        "give only one of SPLITS, SPLITS_FILE and NUMREGIONS"
    );
    let regions =
        options.get("NUMREGIONS", |value, what| value.integer_in(2..=MAX_INITIAL_REGIONS, what))?;
    match (regions, options.get("SPLITALGO", Value::setting)?) {
        (Some(regions), Some(algorithm)) => {
            let keys = algorithm.parse::<SplitAlgorithm>()?.split_keys(regions)?;
            return Ok(keys.into_iter().map(Vec::from).collect());
        }
        (Some(_), None) => bail!("NUMREGIONS needs a SPLITALGO, such as 'HexStringSplit'"),
        (None, Some(_)) => bail!("SPLITALGO needs NUMREGIONS"),
        (None, None) => {}
    }
    if let Some(path) = options.get("SPLITS_FILE", Value::name)? {
        let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let lines = text.trim_start_matches('\u{FEFF}').lines().filter(|line| !line.is_empty());
        return Ok(lines.map(|line| unescape(line.as_bytes())).collect());
    }
    let keys = options.value("SPLITS").map(Value::flatten).unwrap_or_default();
    keys.iter().map(|key| Ok(unescape(&key.bytes("a split key")?))).collect()
}

/// HBase reads `\xNN` in `SPLITS` and `locate_region` whichever quotes the key has.
pub fn unescape(mut text: &[u8]) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut key = Vec::new();
    loop {
        if let [b'\\', b'x', high, low, rest @ ..] = text
            && let Some((high, low)) = digit(high).zip(digit(low))
        {
            key.push((high * 16 + low) as u8);
            text = rest;
        } else if let Some(&byte) = text.split_off_first() {
            key.push(byte);
        } else {
            return key;
        }
    }
}
