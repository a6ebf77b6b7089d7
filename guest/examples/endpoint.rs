//! The method `tally` counts the rows that have each value of a column, which its argument names as
//! `family:qualifier`. Each part of the answer has a line of `value count` for each value.

use std::collections::BTreeMap;
use std::io::Write;

use minke_guest::{Call, Result};

fn call(call: &mut Call) -> Result<Vec<u8>> {
    if call.method != "tally" {
        return Err("the only method is 'tally'".into());
    }
    let column = String::from_utf8(call.argument.clone())?;
    let (family, qualifier) = column.split_once(':').ok_or("the argument is not a column")?;
    let mut counts = BTreeMap::<Vec<u8>, u64>::new();
    while let Some(row) = call.next_row()? {
        if let Some(value) = row.value(family, qualifier) {
            *counts.entry(value.into()).or_default() += 1;
        }
    }
    let mut answer = Vec::new();
    for (value, count) in counts {
        writeln!(answer, "{} {count}", value.escape_ascii())?;
    }
    Ok(answer)
}

minke_guest::export!(call);
