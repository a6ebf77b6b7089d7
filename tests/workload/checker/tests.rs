use super::Op::*;
use super::*;

const UNKNOWN: u64 = u64::MAX;

fn event((called, returned, op): (u64, u64, Op)) -> Event {
    let returned = (returned != UNKNOWN).then(|| Duration::from_secs(returned));
    Event { client: 0, op, called: Duration::from_secs(called), returned }
}

fn passes(history: &[(u64, u64, Op)]) -> bool {
    first_anomaly(&history.iter().copied().map(event).collect::<Vec<_>>()).is_none()
}

#[test]
fn concurrent_writes_take_either_order_but_only_one() {
    let with = |a, b| passes(&[(0, 3, Put(1)), (1, 2, Put(2)), (4, 5, Read(a)), (6, 7, Read(b))]);
    assert!(with(Some(1), Some(1)) && with(Some(2), Some(2)));
    assert!(!with(Some(1), Some(2)) && !with(Some(2), Some(1)));
}

#[test]
fn lost_stale_revived_and_invented_values_are_rejected() {
    assert!(!passes(&[(0, 1, Put(1)), (2, 3, Read(None))]));
    assert!(!passes(&[(0, 1, Put(1)), (2, 3, Put(2)), (4, 5, Read(Some(1)))]));
    assert!(!passes(&[(0, 1, Put(1)), (2, 3, Delete), (4, 5, Read(Some(1)))]));
    assert!(!passes(&[(0, UNKNOWN, Put(1)), (2, 3, Read(Some(2)))]));
}

#[test]
fn a_check_has_one_winner_and_fails_only_for_a_reason() {
    let (swap, mismatch) = (|new| Swap { expected: None, new }, Mismatch { expected: None });
    assert!(passes(&[(0, 3, swap(1)), (1, 2, mismatch)]));
    assert!(!passes(&[(0, 3, swap(1)), (1, 2, swap(2))]));
    assert!(!passes(&[(1, 2, mismatch)]));
    assert!(passes(&[(0, UNKNOWN, Put(1)), (1, 2, mismatch)]));
    assert!(!passes(&[(0, UNKNOWN, Put(1)), (1, 2, mismatch), (3, 4, Read(None))]));
}

#[test]
fn an_unknown_write_happens_late_or_never_but_not_early_or_twice() {
    for (write, seen) in [(Put(1), Some(1)), (Delete, None)] {
        let history = [
            (0, UNKNOWN, write),
            (1, 2, Put(2)),
            (3, 4, Read(Some(2))),
            (5, 6, Read(seen)),
            (7, 8, Put(3)),
            (9, 10, Read(seen)),
        ];
        assert!(passes(&history[..3]) && passes(&history[..5]));
        assert!(!passes(&history));
        assert!(!passes(&[(0, 1, Put(2)), (2, 3, Read(seen)), (4, UNKNOWN, write)]));
    }
}

#[test]
fn a_counter_skips_only_what_unknown_increments_explain() {
    let (first, unknown) = ((0, 1, Increment(Some(1))), (2, UNKNOWN, Increment(None)));
    assert!(!passes(&[first, (3, 4, Increment(Some(1)))]));
    assert!(!passes(&[first, (3, 4, Increment(Some(3)))]));
    assert!(passes(&[first, unknown, (3, 4, Increment(Some(2)))]));
    assert!(passes(&[first, unknown, (3, 4, Increment(Some(3)))]));
    assert!(!passes(&[first, unknown, (3, 4, Read(Some(3)))]));
    assert!(!passes(&[first, unknown, (3, 4, Read(Some(2))), (5, 6, Read(Some(1)))]));
}

/// The definition: tries every order, and leaves out any of the writes of unknown outcome.
fn has_an_order(value: Value, events: &[Event]) -> bool {
    let Some(first_return) = events.iter().filter_map(|it| it.returned).min() else { return true };
    events.iter().enumerate().filter(|(_, it)| it.called <= first_return).any(|(index, event)| {
        let after = match event.op {
            Increment(None) => Some(Some(value.unwrap_or(0) + 1)),
            op => step(value, op),
        };
        let rest = [&events[..index], &events[index + 1..]].concat();
        after.is_some_and(|value| has_an_order(value, &rest))
    })
}

#[test]
fn it_agrees_with_trying_every_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut verdicts = [0, 0];
    for round in 0..20_000 {
        let mut events = Vec::new();
        let mut last_read = None;
        for number in 1..=6 {
            let value = Some(random.u64(..4)).filter(|&it| it > 0);
            let (op, is_unknown) = match (round % 2, random.u8(..7)) {
                (_, 0 | 1) => (Read(value), false),
                (0, 2 | 3) => (Increment(None), true),
                (0, _) => (Increment(Some(random.u64(1..6))), false),
                (_, 2 | 3) => (Put(number), random.bool()),
                (_, 4) => (Delete, random.bool()),
                (_, 5) => (Swap { expected: last_read, new: number }, false),
                _ => (Mismatch { expected: last_read }, false),
            };
            last_read = if matches!(op, Read(_)) { value } else { last_read };
            let called = random.u64(..8);
            let returned = if is_unknown { UNKNOWN } else { called + random.u64(..6) };
            events.push(event((called, returned, op)));
        }
        let expected = has_an_order(None, &events);
        assert_eq!(first_anomaly(&events).is_none(), expected, "{events:#?}");
        verdicts[usize::from(expected)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 2000), "{verdicts:?}");
}
