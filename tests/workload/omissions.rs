//! Finds the rows that a lookup left out, though they had its tag from its start to its end.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{Event, Looked, Op, Records};
use super::rows;

/// A row surely held this number at all times between these.
#[derive(Debug, PartialEq)]
struct Span {
    value: u64,
    from: Duration,
    until: Duration,
}

/// Gives at most one violation for each row. Each row's events must be in order of call.
pub fn check(records: &mut Records) -> Vec<String> {
    let Records { rows, lookups, counts, .. } = records;
    lookups.sort_by_key(|it| it.called);
    let (mut violations, mut checked) = (Vec::new(), 0);
    for (&row, events) in rows.iter() {
        let mut missed = None;
        for Span { value, from, until } in spans(events) {
            let Some(tag) = rows::tag(row, value) else { continue };
            let later = &lookups[lookups.partition_point(|it| it.called <= from)..];
            let begun = later.iter().take_while(|it| it.called < until);
            for lookup in begun.filter(|it| it.returned < until && it.tags.contains(&tag)) {
                checked += 1;
                if lookup.given.binary_search(&(tag, row)).is_err() {
                    missed.get_or_insert((lookup, value));
                }
            }
        }
        violations.extend(missed.map(|(Looked { tags, called, returned, .. }, value)| {
            format!(
                "row {row}: a lookup of tags {tags:?} from {called:.3?} to {returned:.3?} missed it, while it held write {value}"
            )
        }));
    }
    counts.insert("rows that lookups had to give".into(), checked);
    violations
}

fn spans(events: &[Event]) -> Vec<Span> {
    // No number is written twice, so a row holds one between any two calls that see it.
    let mut spans = BTreeMap::new();
    let mut saw = |value: u64, from: Duration, until: Duration| {
        let span = spans.entry(value).or_insert(Span { value, from, until });
        (span.from, span.until) = (span.from.min(from), span.until.max(until));
    };
    for Event { op, called, returned, .. } in events {
        let seen = match *op {
            Op::Read(value) => [value, None],
            Op::Put(value) => [Some(value), None],
            Op::Swap { expected, new } => [expected, Some(new)],
            _ => continue,
        };
        let Some(returned) = *returned else { continue };
        seen.into_iter().flatten().for_each(|value| saw(value, returned, *called));
    }

    // A write that began after all earlier ones had ended also holds until the next begins.
    let is_write = |it: &&Event| matches!(it.op, Op::Put(_) | Op::Swap { .. } | Op::Delete);
    let (mut writes, mut busy_until) = (events.iter().filter(is_write).peekable(), Duration::ZERO);
    while let Some(write) = writes.next() {
        if let (Op::Put(value) | Op::Swap { new: value, .. }, Some(returned)) =
            (write.op, write.returned)
            && write.called >= busy_until
        {
            saw(value, returned, writes.peek().map_or(Duration::MAX, |next| next.called));
        }
        busy_until = busy_until.max(write.returned.unwrap_or(Duration::MAX));
    }
    spans.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it is wrong for a lookup of tag 1, from second 10 to 20, to find nothing.
    fn is_missed(events: &[(Op, u64, Option<u64>)]) -> bool {
        let at = Duration::from_secs;
        let event = |&(op, called, returned): &(Op, u64, Option<u64>)| Event {
            client: 0,
            op,
            called: at(called),
            returned: returned.map(at),
        };
        let mut records = Records::default();
        records.rows.insert(0, events.iter().map(event).collect());
        records.lookups.push(Looked {
            tags: 1..2,
            called: at(10),
            returned: at(20),
            given: vec![],
        });
        !check(&mut records).is_empty()
    }

    #[test]
    fn a_row_that_nobody_is_writing_must_be_found() {
        let put = (Op::Put(1), 3, Some(4));
        assert!(is_missed(&[put]));
        assert!(is_missed(&[(Op::Delete, 1, Some(2)), put, (Op::Delete, 21, None)]));
        assert!(!is_missed(&[(Op::Put(2), 3, Some(4))]));
        assert!(!is_missed(&[(Op::Put(1), 3, Some(11))]));
        assert!(!is_missed(&[put, (Op::Put(2), 19, Some(25))]));
        assert!(!is_missed(&[(Op::Delete, 1, Some(5)), put]));
    }

    #[test]
    fn a_later_read_rules_out_a_write_of_unknown_outcome() {
        let (unknown, put) = ((Op::Delete, 1, None), (Op::Put(1), 3, Some(4)));
        assert!(!is_missed(&[unknown, put]));
        assert!(!is_missed(&[unknown, put, (Op::Read(Some(1)), 19, Some(22))]));
        assert!(is_missed(&[unknown, put, (Op::Read(Some(1)), 21, Some(22))]));
    }
}
