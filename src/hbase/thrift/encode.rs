//! Writes Thrift's binary and compact protocols.

use super::decode::{Header, Kind, Protocol};
use crate::model::buffer::make_room;

pub const REPLY: u8 = 2;
pub const EXCEPTION: u8 = 3;

/// Values, one after another.
pub struct Encoder {
    protocol: Protocol,
    bytes: Vec<u8>,
    last_id: u8,
}

impl Encoder {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, bytes: Vec::new(), last_id: 0 }
    }

    /// The answer to a call, in the call's own protocol and framing.
    pub fn message(call: &Header, kind: u8, fields: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut out = Self::new(call.protocol);
        if call.frame.is_some() {
            out.bytes.extend([0; 4]);
        }
        if call.protocol == Protocol::Binary {
            out.bytes.extend([0x80, 1, 0, kind]);
            out.binary(call.name.as_bytes());
            out.integer(call.sequence.into(), 4);
        } else {
            out.bytes.extend([0x82, kind << 5 | 1]);
            out.varint((call.sequence as u32).into());
            out.binary(call.name.as_bytes());
        }
        out.structure(fields);
        if call.frame.is_some() {
            let len = out.bytes.len() as u32 - 4;
            out.bytes[..4].copy_from_slice(&len.to_be_bytes());
        }
        out.bytes
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn make_room(&mut self, len: usize) {
        make_room(&mut self.bytes, len);
    }

    pub fn append(&mut self, values: Self) {
        self.make_room(values.bytes.len());
        self.bytes.extend_from_slice(&values.bytes);
    }

    pub fn structure(&mut self, fields: impl FnOnce(&mut Self)) {
        let outer = std::mem::take(&mut self.last_id);
        fields(self);
        self.bytes.push(0);
        self.last_id = outer;
    }

    pub fn binary(&mut self, bytes: &[u8]) {
        self.joined(&[bytes]);
    }

    pub fn joined(&mut self, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum();
        self.length(len);
        self.make_room(len);
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
    }

    /// Begins a field, whose value must follow.
    pub fn field(&mut self, id: u8, kind: Kind) -> &mut Self {
        self.field_with_code(id, kind.code(self.protocol));
        self
    }

    pub fn binary_field(&mut self, id: u8, bytes: &[u8]) {
        self.field(id, Kind::Binary).binary(bytes);
    }

    pub fn bool_field(&mut self, id: u8, value: bool) {
        match self.protocol {
            Protocol::Binary => self.field(id, Kind::Bool).bytes.push(value.into()),
            Protocol::Compact => self.field_with_code(id, if value { 1 } else { 2 }),
        }
    }

    pub fn byte_field(&mut self, id: u8, value: u8) {
        self.field(id, Kind::Byte).bytes.push(value);
    }

    pub fn i32_field(&mut self, id: u8, value: i32) {
        self.field(id, Kind::I32).integer(value.into(), 4);
    }

    pub fn i64_field(&mut self, id: u8, value: i64) {
        self.field(id, Kind::I64).integer(value, 8);
    }

    /// Begins a list, whose items must follow.
    pub fn list_field(&mut self, id: u8, kind: Kind, count: usize) {
        let code = kind.code(self.protocol);
        self.field(id, Kind::List);
        match self.protocol {
            Protocol::Compact if count < 15 => return self.bytes.push((count as u8) << 4 | code),
            Protocol::Compact => self.bytes.push(0xf0 | code),
            Protocol::Binary => self.bytes.push(code),
        }
        self.length(count);
    }

    /// Begins a map from names to structs, whose pairs must follow.
    pub fn map_field(&mut self, id: u8, count: usize) {
        let [key, value] = [Kind::Binary, Kind::Struct].map(|kind| kind.code(self.protocol));
        self.field(id, Kind::Map);
        if self.protocol == Protocol::Binary {
            self.bytes.extend([key, value]);
        }
        self.length(count);
        if self.protocol == Protocol::Compact && count > 0 {
            self.bytes.push(key << 4 | value);
        }
    }

    fn field_with_code(&mut self, id: u8, code: u8) {
        let step = id.wrapping_sub(std::mem::replace(&mut self.last_id, id));
        if self.protocol == Protocol::Compact && (1..16).contains(&step) {
            self.bytes.push(step << 4 | code);
        } else {
            self.bytes.push(code);
            self.integer(id.into(), 2);
        }
    }

    fn length(&mut self, len: usize) {
        match self.protocol {
            Protocol::Binary => self.integer(len as i64, 4),
            Protocol::Compact => self.varint(len as u64),
        }
    }

    fn integer(&mut self, value: i64, width: usize) {
        match self.protocol {
            Protocol::Binary => self.bytes.extend_from_slice(&value.to_be_bytes()[8 - width..]),
            Protocol::Compact => self.varint(((value << 1) ^ (value >> 63)) as u64),
        }
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }
}
