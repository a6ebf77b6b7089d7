//! What [`export!`](crate::export) takes. Each function here gives the name and the type of a hook.
//! Minke's `docs/coprocessors.md` says when they run.

#[doc(hidden)]
pub mod filter;

use crate::wire::Wire;
use crate::{
    Arguments, Call, Get, Mutation, Outcome, RegionMove, Result, Row, Scan, Verdict, host,
};

const PROCEED: i32 = 0;
const CHANGE: i32 = 1;
const ANSWER: i32 = 2;
const REFUSE: i32 = 3;

fn run(hook: impl FnOnce(&mut &[u8]) -> Result<i32>) -> i32 {
    host::report_panics();
    hook(&mut &host::input()[..]).unwrap_or_else(|error| {
        host::output(error.to_string().as_bytes());
        REFUSE
    })
}

/// Gives the server a verdict, and the value that the hook could change unless it is as it was.
fn conclude(verdict: Verdict<impl Wire>, old: &[u8], new: &[u8]) -> i32 {
    match verdict {
        Verdict::Answer(answer) => {
            host::output(&answer.encode());
            ANSWER
        }
        Verdict::Proceed if new == old => PROCEED,
        Verdict::Proceed => {
            host::output(new);
            CHANGE
        }
    }
}

fn before<T: Wire, A: Wire>(hook: impl FnOnce(&mut T) -> Result<Verdict<A>>) -> i32 {
    run(|input| {
        let (old, mut value) = (*input, T::take(input));
        Ok(conclude(hook(&mut value)?, old, &value.encode()))
    })
}

fn after<T: Wire, R: Wire>(hook: impl FnOnce(&T, &mut R) -> Result<()>) -> i32 {
    run(|input| {
        let (request, old, mut result) = (T::take(input), *input, R::take(input));
        hook(&request, &mut result)?;
        Ok(conclude(Verdict::<()>::Proceed, old, &result.encode()))
    })
}

fn ask(hook: impl FnOnce(&mut &[u8]) -> Result<Verdict>) -> i32 {
    run(|input| Ok(conclude(hook(input)?, &[], &[])))
}

fn tell(hook: impl FnOnce(&mut &[u8]) -> Result<()>) -> i32 {
    run(|input| hook(input).map(|()| PROCEED))
}

macro_rules! write_hooks {
    ($($before:ident $after:ident $what:literal,)*) => {$(
        #[doc = concat!("Before a write that ", $what, ".")]
        pub fn $before(hook: fn(&mut Mutation) -> Result<Verdict<Outcome>>) -> i32 {
            before(hook)
        }

        #[doc = concat!("After a write that ", $what, ".")]
        pub fn $after(hook: fn(&Mutation, &mut Outcome) -> Result<()>) -> i32 {
            after(hook)
        }
    )*};
}

macro_rules! events {
    ($($event:ident $when:literal,)*) => {$(
        #[doc = $when]
        pub fn $event(hook: fn() -> Result<()>) -> i32 {
            tell(|_| hook())
        }
    )*};
}

write_hooks! {
    before_put after_put "puts",
    before_delete after_delete "deletes",
    before_increment after_increment "increments",
    before_append after_append "appends",
    before_check_and_mutate after_check_and_mutate "has a condition",
}

events! {
    stop "When the module is detached, its table is altered or its server stops.",
    after_flush "After a flush.",
    before_open "Before the region serves. An error keeps it closed.",
    after_open "Once it serves.",
    before_close "Before it closes.",
    after_close "After its last flush.",
}

/// Once, before any other hook, and not for each instance. An error refuses the module.
pub fn start(hook: fn(&Arguments) -> Result<()>) -> i32 {
    tell(|_| hook(&crate::arguments()))
}

/// An endpoint, which works out one part of the answer.
pub fn call(hook: fn(&mut Call) -> Result<Vec<u8>>) -> i32 {
    run(|input| {
        let (method, argument) = (String::take(input), input.to_vec());
        host::output(&hook(&mut Call { method, argument, rows: Default::default() })?);
        Ok(ANSWER)
    })
}

/// Before a get.
pub fn before_get(hook: fn(&mut Get) -> Result<Verdict<Option<Row>>>) -> i32 {
    before(hook)
}

/// After a get.
pub fn after_get(hook: fn(&Get, &mut Option<Row>) -> Result<()>) -> i32 {
    after(hook)
}

/// Before each page of a scan. An answer stands for all the rest of the region.
pub fn before_scan(hook: fn(&mut Scan) -> Result<Verdict<Vec<Row>>>) -> i32 {
    before(hook)
}

/// After each page of a scan.
pub fn after_scan(hook: fn(&Scan, &mut Vec<Row>) -> Result<()>) -> i32 {
    after(hook)
}

/// Before a flush, with whether a client has asked for it.
pub fn before_flush(hook: fn(bool) -> Result<Verdict>) -> i32 {
    ask(|input| hook(Wire::take(input)))
}

/// Before a compaction, with its family and whether it is major.
pub fn before_compaction(hook: fn(&str, bool) -> Result<Verdict>) -> i32 {
    ask(|input| hook(&String::take(input), Wire::take(input)))
}

/// After a compaction.
pub fn after_compaction(hook: fn(&str, bool) -> Result<()>) -> i32 {
    tell(|input| hook(&String::take(input), Wire::take(input)))
}

/// Before the region splits at this key.
pub fn before_split(hook: fn(&mut Vec<u8>) -> Result<Verdict>) -> i32 {
    run(|old| {
        let mut key = old.to_vec();
        Ok(conclude(hook(&mut key)?, old, &key))
    })
}

/// After a split, in the half that begins at the key.
pub fn after_split(hook: fn(&[u8]) -> Result<()>) -> i32 {
    tell(|key| hook(key))
}

/// Before a write is logged, as puts and deletes. Only a change of its durability counts.
pub fn before_log_write(hook: fn(&mut Mutation) -> Result<Verdict>) -> i32 {
    run(|input| {
        let mut entry = Mutation::take(input);
        let old = entry.durability.encode();
        Ok(conclude(hook(&mut entry)?, &old, &entry.durability.encode()))
    })
}

/// Once it is as durable as it asked to be.
pub fn after_log_write(hook: fn(&Mutation) -> Result<()>) -> i32 {
    tell(|input| hook(&Wire::take(input)))
}

/// Before a change of a table or a namespace, which is given as JSON.
pub fn before_change(hook: fn(&mut String) -> Result<Verdict>) -> i32 {
    run(|old| {
        let mut json = str::from_utf8(old)?.to_owned();
        Ok(conclude(hook(&mut json)?, old, json.as_bytes()))
    })
}

/// After it is committed.
pub fn after_change(hook: fn(&str) -> Result<()>) -> i32 {
    tell(|json| hook(str::from_utf8(json)?))
}

fn take_move(input: &mut &[u8]) -> RegionMove {
    let (region, [table, from, to]) = (u64::take(input), [(); 3].map(|()| String::take(input)));
    RegionMove { region, table, from, to }
}

/// Before a move that a client or the balancer wants.
pub fn before_move(hook: fn(&mut RegionMove) -> Result<Verdict>) -> i32 {
    run(|input| {
        let mut planned = take_move(input);
        let old = planned.to.encode();
        Ok(conclude(hook(&mut planned)?, &old, &planned.to.encode()))
    })
}

/// After a move.
pub fn after_move(hook: fn(&RegionMove) -> Result<()>) -> i32 {
    tell(|input| hook(&take_move(input)))
}

/// Before the balancer looks for moves.
pub fn before_balance(hook: fn() -> Result<Verdict>) -> i32 {
    ask(|_| hook())
}

/// After it has made this many.
pub fn after_balance(hook: fn(u64) -> Result<()>) -> i32 {
    tell(|input| hook(Wire::take(input)))
}
