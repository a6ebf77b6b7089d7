//! HBase's protobuf messages, as far as Minke uses them. `prost` encodes and decodes them.
//!
//! A field that is marked `required` is always written, even with its default value, because
//! HBase's clients reject or misread a message without it. When it is absent from a request, it has
//! its default value. Fields that are not declared here are skipped.
//!
//! No message contains itself, so decoding has a fixed depth. Filters nest as bytes, and
//! `hbase::filters` limits that nesting.

use bytes::Bytes;
use footprint::{Footprint, Refusal};
pub use prost::Message;

use crate::model::Result;

/// Decodes a message from a client, within a limit on memory. Its `Bytes` fields share `bytes`.
/// Use this and never `Message::decode`, which has no such limit.
pub fn decode<M: Message + Footprint + Default>(bytes: &Bytes) -> Result<M> {
    footprint::check::<M>(bytes).map_err(Refusal::into_error::<M>)?;
    decode_part::<M, M>(bytes)
}

/// Decodes all or part of a `Request` that has passed the limit on memory. Errors name `Request`.
fn decode_part<Request, M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|_| Refusal::Malformed.into_error::<Request>())
}

pub fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// Derives `prost::Message` and [`Footprint`] for each struct, so that the two agree on its fields.
/// After `=>`, a field may name a function that charges for more than its type shows.
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(#[prost(tag = $tag:tt, $($encoding:tt)*)] pub $field:ident: $type:ty $(=> $extra:ident)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(prost::Message)]
        #[prost(skip_debug)]
        pub struct $name {
            $(#[prost(tag = $tag, $($encoding)*)] pub $field: $type,)*
        }

        impl super::Footprint for $name {
            fn charge(
                field: super::footprint::Field<'_>,
                budget: &mut super::footprint::Budget,
            ) -> Result<(), super::Refusal> {
                field.for_each_inner(|inner| match inner.tag {
                    $($tag => {
                        $($extra(inner, budget)?;)?
                        <$type>::charge(inner, budget)
                    })*
                    _ => Ok(()),
                })
            }
        }
    )*};
}

// These come after the macro, which they use.
mod actions;
mod admin;
mod data;
mod fields;
mod filters;
mod footprint;
mod inline;

pub use admin::*;
pub use data::*;
pub use filters::*;
pub use inline::{FamilyEdits, InlineEdit};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::varint;

    fn field(tag: u8, content: &[u8]) -> Vec<u8> {
        let mut field = vec![tag << 3 | 2];
        varint::put_bytes(&mut field, content);
        field
    }

    fn problem<M: Message + Footprint + Default>(message: Vec<u8>) -> Option<String> {
        decode::<M>(&message.into()).err().map(|error| error.to_string())
    }

    #[test]
    fn required_fields_are_written_with_their_defaults_and_lists_are_not_packed() {
        assert_eq!(encode(&MutateResponse::default()), b"\x10\x00"[..]);
        assert_eq!(encode(&GetResponse::default()), b"\x0a\x00"[..]);
        let scan = ScanResponse { cells_in_block: vec![1, 2], ..ScanResponse::default() };
        assert_eq!(encode(&scan), b"\x08\x01\x08\x02"[..]);
    }

    #[test]
    fn nested_and_packed_lists_count_against_the_limit_on_memory() {
        let get = |count| field(2, &field(2, &field(2, b"").repeat(count)));
        assert_eq!(problem::<GetRequest>(get(500_000)), None);
        let refused = problem::<GetRequest>(get(2_100_000)).unwrap();
        assert!(refused.contains("the GetRequest has too many parts"), "{refused}");
        let refused = problem::<StatusRequest>(field(1, &vec![0; 9 << 20])).unwrap();
        assert!(refused.contains("has too many parts"), "{refused}");
    }

    #[test]
    fn a_multi_holds_about_200_000_actions_of_each_usual_kind() {
        let row = field(1, b"row");
        let one_column = [field(1, b"f"), field(2, b"")].concat();
        let put_in_cell_block = field(2, &row);
        let inline_put = field(2, &[&row[..], &field(3, &one_column)].concat());
        let get = field(3, &[&row[..], &field(2, &one_column)].concat());
        for (action, count) in [(put_in_cell_block, 200_000), (inline_put, 185_000), (get, 200_000)]
        {
            let multi = |count| field(1, &field(3, &action).repeat(count));
            assert_eq!(problem::<MultiRequest>(multi(count)), None);
            assert!(problem::<MultiRequest>(multi(3 * count)).is_some());
        }
        let own_group = field(1, &field(3, &field(2, &row)));
        assert_eq!(problem::<MultiRequest>(own_group.repeat(200_000)), None);
    }

    #[test]
    fn the_spare_room_of_a_multis_largest_action_counts_beside_all_that_is_kept() {
        // Each column takes 32 bytes, and as much again in spare room while its get is decoded.
        let get = |columns| field(3, &field(3, &field(2, &field(2, b"").repeat(columns))));
        let multi =
            |gets: &[usize]| field(1, &gets.iter().flat_map(|it| get(*it)).collect::<Vec<_>>());
        assert_eq!(problem::<MultiRequest>(multi(&[450_000; 3])), None);
        for gets in [[900_000, 450_000], [450_000, 900_000]] {
            let refused = problem::<MultiRequest>(multi(&gets)).unwrap();
            assert!(refused.contains("the MultiRequest has too many parts"), "{refused}");
        }
    }
}
