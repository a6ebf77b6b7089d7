//! The cells within a mutation's message. They are most of a put, so they are read where they lie.

use bytes::Bytes;

use super::{Field, Raw, Reading, for_each_field, take_field};

const FAMILY: u64 = 1;
const EDIT: u64 = 2;
/// What an edit counts as. Two bytes here grow to this and more once each repeats its family.
const EDIT_OVERHEAD: usize = 128;

#[derive(Default)]
pub struct FamilyEdits {
    pub family: Bytes,
    /// It is well formed.
    message: Bytes,
}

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
    fn decode(raw: Raw<'a>) -> Option<Self> {
        let (Raw::Bytes(message), mut edit) = (raw, Self::default()) else { return None };
        for_each_field(message, |number, raw| {
            match (number, raw) {
                (1, Raw::Bytes(qualifier)) => edit.qualifier = qualifier,
                (2, Raw::Bytes(value)) => edit.value = value,
                (3, Raw::Number(timestamp)) => edit.timestamp = Some(timestamp),
                (4, Raw::Number(kind)) => edit.delete_kind = Some(kind),
                (5, Raw::Bytes(tags)) => edit.tags = tags,
                (1..=5, _) => return None,
                _ => {}
            }
            Some(())
        })?;
        Some(edit)
    }
}

impl FamilyEdits {
    pub fn size(&self) -> usize {
        self.message.len()
    }

    pub fn edits(&self) -> impl Iterator<Item = InlineEdit<'_>> {
        let mut rest = &self.message[..];
        std::iter::from_fn(move || take_field(&mut rest))
            .filter(|(number, _)| *number == EDIT)
            .filter_map(|(_, raw)| InlineEdit::decode(raw))
    }
}

impl Field for FamilyEdits {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()> {
        let (Raw::Bytes(message), mut count) = (raw, 0) else { return None };
        for_each_field(message, |number, raw| match number {
            FAMILY => self.family.merge(raw, reading),
            EDIT => InlineEdit::decode(raw).map(|_| count += 1),
            _ => Some(()),
        })?;
        self.message.merge(raw, reading)?;
        reading.spend(count * EDIT_OVERHEAD)
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        self.message.write(number, out);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Message, Mutation};
    use crate::model::{Result, varint};

    fn decode(family: &[u8]) -> Result<Mutation> {
        let mut message = vec![0x1a];
        varint::put_bytes(&mut message, family);
        Mutation::decode(&message.into())
    }

    #[test]
    fn fields_come_in_any_order_and_unknown_ones_are_passed_over() {
        let mutation =
            decode(b"\x12\x0a\x18\x07\x12\x01v\x48\x01\x0a\x01q\x48\x01\x0a\x01f\x12\x00");
        let inline = &mutation.unwrap().families[0];
        let edits: Vec<_> =
            inline.edits().map(|it| (it.qualifier, it.value, it.timestamp)).collect();
        assert_eq!(inline.family, "f");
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
