//! Bounds the memory that a message takes once it is decoded.
//!
//! Two bytes on the wire can stand for a list item of hundreds, and `prost` has no limit on lists.
//! So a message that is long enough to do harm is walked first, without allocating, to add up its
//! lists and boxes. The sum is never less than what `prost` has allocated for them at any one time.
//! It covers the groups and actions of a `Multi`, which are decoded later. Filters count apart.

use bytes::Bytes;

use super::fields::{Value, take_field};
use crate::model::Error;

/// The memory that the lists and boxes of one message may take.
const MOST_MEMORY: usize = 64 << 20;
/// The memory that one byte of a message may stand for. The compiler checks this for each type.
const MOST_PER_BYTE: usize = 512;
/// The bytes of an empty field: its key and its length.
const LEAST_FIELD: usize = 2;

pub enum Refusal {
    Malformed,
    TooManyParts,
}

impl Refusal {
    /// The error for a message of type `M`.
    pub fn into_error<M>(self) -> Error {
        let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
        Error::Invalid(match self {
            Self::Malformed => format!("the {name} is malformed"),
            Self::TooManyParts => format!("the {name} has too many parts"),
        })
    }
}

/// The memory that a message has been found to take, so far.
#[derive(Default)]
pub struct Budget {
    kept: usize,
    /// The room in the lists of the current part that holds no item.
    spare: usize,
    /// The most spare room that any one part within the current part has.
    inner_spare: usize,
}

impl Budget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.kept += bytes;
        let fits = self.kept + self.spare + self.inner_spare <= MOST_MEMORY;
        if fits { Ok(()) } else { Err(Refusal::TooManyParts) }
    }

    /// Charges for a part whose lists give up their spare room before the next part is decoded.
    pub fn charge_part<T: Footprint>(&mut self, part: Field<'_>) -> Result<(), Refusal> {
        let mut inner = Self { kept: self.kept, ..Self::default() };
        T::charge(part, &mut inner)?;
        self.inner_spare = self.inner_spare.max(inner.spare + inner.inner_spare);
        self.spend(inner.kept - self.kept)
    }
}

/// One occurrence of a field in an encoded message.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub tag: u64,
    /// Empty unless the field is length-delimited.
    content: &'a [u8],
    /// Whether the field before it has the same tag.
    is_repeat: bool,
}

impl Field<'_> {
    /// Visits the fields of the message that this field holds.
    pub fn for_each_inner(
        self,
        mut visit: impl FnMut(Self) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (mut rest, mut last_tag) = (self.content, None);
        while !rest.is_empty() {
            let (tag, value) = take_field(&mut rest).ok_or(Refusal::Malformed)?;
            let content = if let Value::Bytes(content) = value { content } else { &[] };
            visit(Self { tag, content, is_repeat: last_tag.replace(tag) == Some(tag) })?;
        }
        Ok(())
    }
}

/// A type that a field can have.
pub trait Footprint {
    /// Whether a list of this type can come packed, with an item in each byte of one field.
    const IS_PACKABLE: bool = false;

    /// Spends what decoding the field would allocate.
    fn charge(_: Field<'_>, _: &mut Budget) -> Result<(), Refusal> {
        Ok(())
    }
}

pub fn check<M: Footprint>(message: &[u8]) -> Result<(), Refusal> {
    if message.len() <= MOST_MEMORY / MOST_PER_BYTE {
        return Ok(());
    }
    let whole = Field { tag: 0, content: message, is_repeat: false };
    M::charge(whole, &mut Budget::default())
}

impl Footprint for Bytes {}

/// Its copy is no larger than the message.
impl Footprint for String {}

macro_rules! packable {
    ($($type:ty),*) => {$(
        impl Footprint for $type {
            const IS_PACKABLE: bool = true;
        }
    )*};
}
packable!(bool, u64, f32, f64);

impl<T: Footprint> Footprint for Option<T> {
    fn charge(field: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
        T::charge(field, budget)
    }
}

impl<T: Footprint> Footprint for Box<T> {
    fn charge(field: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
        const { assert!(size_of::<T>() <= LEAST_FIELD * MOST_PER_BYTE) };
        budget.spend(size_of::<T>())?;
        T::charge(field, budget)
    }
}

impl<T: Footprint> Footprint for Vec<T> {
    fn charge(field: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
        const { assert!(4 * size_of::<T>() <= LEAST_FIELD * MOST_PER_BYTE) };
        let items = if T::IS_PACKABLE { field.content.len().max(1) } else { 1 };
        // A `Vec` begins with room for four items, and then doubles.
        let spare = items + if field.is_repeat { 0 } else { 2 };
        budget.spare += spare * size_of::<T>();
        budget.spend(items * size_of::<T>())?;
        T::charge(field, budget)
    }
}
