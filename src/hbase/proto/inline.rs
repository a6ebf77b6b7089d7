//! The cells within a mutation's message, from a client that sends no cell block.
//!
//! They are read where they lie. Decoding them into `prost` structs took 0.8 µs more for each put
//! of 10 cells in a `Multi` of 1,000, over twice as long, and kept 128 bytes for each cell.

use super::fields::{Value, take_field};
use super::footprint::{Budget, Field, Refusal};
use super::{MutateRequest, Mutation};
use crate::model::Result;

const FAMILY: u64 = 1;
const EDIT: u64 = 2;
/// The memory that an edit counts as. Two bytes here grow to this and more once they are
/// translated, since each edit then repeats its family.
const EDIT_OVERHEAD: usize = 128;

/// HBase's `ColumnValue`: the edits of one family.
pub struct FamilyEdits<'a> {
    pub family: &'a [u8],
    message: &'a [u8],
}

/// HBase's `QualifierValue`.
#[derive(Default)]
pub struct InlineEdit<'a> {
    pub qualifier: &'a [u8],
    pub value: &'a [u8],
    pub timestamp: Option<u64>,
    pub delete_kind: Option<u64>,
    pub tags: &'a [u8],
}

impl<'a> InlineEdit<'a> {
    #[inline]
    fn decode(value: Value<'a>) -> Option<Self> {
        let (Value::Bytes(mut rest), mut edit) = (value, Self::default()) else { return None };
        while !rest.is_empty() {
            match take_field(&mut rest)? {
                (1, Value::Bytes(qualifier)) => edit.qualifier = qualifier,
                (2, Value::Bytes(value)) => edit.value = value,
                (3, Value::Varint(timestamp)) => edit.timestamp = Some(timestamp),
                (4, Value::Varint(kind)) => edit.delete_kind = Some(kind),
                (5, Value::Bytes(tags)) => edit.tags = tags,
                (1..=5, _) => return None,
                _ => {}
            }
        }
        Some(edit)
    }
}

impl<'a> FamilyEdits<'a> {
    /// The message must be from a mutation that has passed `check_edits`.
    pub fn of(message: &'a [u8]) -> Self {
        // The name may come after the edits.
        let family = fields(message).fold(&[][..], |family, field| match field {
            (FAMILY, Value::Bytes(name)) => name,
            _ => family,
        });
        Self { family, message }
    }

    pub fn edits(&self) -> impl Iterator<Item = InlineEdit<'a>> + use<'a> {
        let edits = fields(self.message).filter(|(tag, _)| *tag == EDIT);
        edits.filter_map(|(_, edit)| InlineEdit::decode(edit))
    }
}

fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u64, Value<'_>)> {
    std::iter::from_fn(move || take_field(&mut rest))
}

fn is_well_formed(mut family: &[u8]) -> bool {
    while !family.is_empty() {
        match take_field(&mut family) {
            Some((FAMILY, Value::Bytes(_))) => {}
            Some((EDIT, edit)) if InlineEdit::decode(edit).is_some() => {}
            Some((FAMILY | EDIT, _)) | None => return false,
            Some(_) => {}
        }
    }
    true
}

/// The error names `Request` as the message that is malformed.
pub(super) fn check_edits<Request>(mutation: &Mutation) -> Result<()> {
    let are_well_formed = mutation.families.iter().all(|family| is_well_formed(family));
    if are_well_formed { Ok(()) } else { Err(Refusal::Malformed.into_error::<Request>()) }
}

impl MutateRequest {
    pub fn check_inline_edits(&self) -> Result<()> {
        check_edits::<Self>(&self.mutation)
    }
}

pub(super) fn charge_edits(family: Field<'_>, budget: &mut Budget) -> Result<(), Refusal> {
    family.for_each_inner(|field| budget.spend(if field.tag == EDIT { EDIT_OVERHEAD } else { 0 }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::varint;

    fn decode(family: &[u8]) -> Result<Mutation> {
        let (mut mutation, mut request) = (vec![0x1a], vec![0x12]);
        varint::put_bytes(&mut mutation, family);
        varint::put_bytes(&mut request, &mutation);
        let request: MutateRequest = super::super::decode(&request.into())?;
        request.check_inline_edits().map(|()| request.mutation)
    }

    #[test]
    fn fields_come_in_any_order_and_unknown_ones_are_passed_over() {
        let mutation =
            decode(b"\x12\x0a\x18\x07\x12\x01v\x48\x01\x0a\x01q\x48\x01\x0a\x01f\x12\x00");
        let mutation = mutation.unwrap();
        let inline = FamilyEdits::of(&mutation.families[0]);
        let edits: Vec<_> =
            inline.edits().map(|it| (it.qualifier, it.value, it.timestamp)).collect();
        assert_eq!(inline.family, b"f");
        assert_eq!(edits, [(&b"q"[..], &b"v"[..], Some(7)), (b"", b"", None)]);
    }

    #[test]
    fn a_bad_edit_fails_the_message_and_is_not_left_out() {
        let problem = |family: &[u8]| decode(family).err().unwrap().to_string();
        for bad in [&b"\x12\x02\x0a\x05"[..], b"\x12\x02\x08\x01", b"\x10\x01", b"\x12\x00\x12"] {
            assert!(problem(bad).contains("is malformed"), "{bad:?}");
        }
        assert!(problem(&b"\x12\x00".repeat(1 << 19)).contains("has too many parts"));
    }
}
