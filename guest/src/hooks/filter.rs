//! What `export_filter!` expands to. A read has an instance to itself, so one slot is enough.

use std::cell::RefCell;

use super::{PROCEED, run};
use crate::wire::Item;
use crate::{Cell, Result};

pub type Slot<F> = RefCell<Option<F>>;

pub fn start<F>(slot: &Slot<F>, new: fn(&[u8]) -> Result<F>) -> i32 {
    run(|argument| {
        slot.replace(Some(new(argument)?));
        Ok(PROCEED)
    })
}

fn judge<F>(slot: &Slot<F>, passes: impl FnOnce(&mut F, &mut &[u8]) -> Result<bool>) -> i32 {
    run(|input| Ok(passes(slot.borrow_mut().as_mut().ok_or("it is not started")?, input)?.into()))
}

pub fn passes_key<F>(slot: &Slot<F>, passes: fn(&mut F, &[u8]) -> Result<bool>) -> i32 {
    judge(slot, |filter, key| passes(filter, key))
}

pub fn passes_cell<F>(slot: &Slot<F>, passes: fn(&mut F, &Cell<'_>) -> Result<bool>) -> i32 {
    judge(slot, |filter, input| passes(filter, &Cell::of(Item::take(input))))
}
