//! Reads Thrift's binary and compact protocols.
//!
//! A [`Walk`] finds where a message ends while its bytes arrive. [`Value`]s are then views of those
//! bytes, so a decoded message takes no memory of its own.

use smallvec::SmallVec;

use crate::model::limits::MAX_FRAME;
use crate::model::{Error, Result};

/// HBase's calls go five levels deep.
const MOST_DEPTH: usize = 16;
const LONGEST_NAME: usize = 256;
const CALL: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Binary,
    Compact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Byte,
    Double,
    I16,
    I32,
    I64,
    Binary,
    Struct,
    Map,
    Set,
    List,
}

impl Kind {
    const ALL: [Self; 11] = {
        use Kind::*;
        [Binary, Struct, Bool, List, I32, I64, Map, Byte, I16, Double, Set]
    };

    pub fn code(self, protocol: Protocol) -> u8 {
        let (binary, compact) = match self {
            Self::Bool => (2, 2),
            Self::Byte => (3, 3),
            Self::Double => (4, 7),
            Self::I16 => (6, 4),
            Self::I32 => (8, 5),
            Self::I64 => (10, 6),
            Self::Binary => (11, 8),
            Self::Struct => (12, 12),
            Self::Map => (13, 11),
            Self::Set => (14, 10),
            Self::List => (15, 9),
        };
        if protocol == Protocol::Binary { binary } else { compact }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// More bytes must come first.
    Short,
    Malformed(&'static str),
}

const OVERSIZED: Fault = Fault::Malformed("it is larger than a message may be");

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let cause = if let Fault::Malformed(cause) = fault { cause } else { "it ends early" };
        Self::Invalid(format!("the Thrift message is malformed: {cause}"))
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    protocol: Protocol,
    rest: &'a [u8],
}

struct Field {
    id: i64,
    kind: Kind,
    /// The compact protocol puts a boolean in its field's header.
    flag: Option<bool>,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..len).ok_or(Fault::Short)
    }

    fn byte(&mut self) -> Result<u8, Fault> {
        Ok(self.take(1)?[0])
    }

    fn varint(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Fault::Malformed("a number has too many bytes"))
    }

    fn integer(&mut self, width: usize) -> Result<i64, Fault> {
        if self.protocol == Protocol::Compact {
            let zigzag = self.varint()?;
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        let bytes = self.take(width)?;
        Ok(bytes[1..].iter().fold(i64::from(bytes[0] as i8), |sum, &it| sum << 8 | i64::from(it)))
    }

    /// A length, or a count of things that take a byte or more each.
    fn size(&mut self) -> Result<usize, Fault> {
        let size = match self.protocol {
            Protocol::Binary => self.integer(4)? as u64,
            Protocol::Compact => self.varint()?,
        };
        if size > MAX_FRAME as u64 { Err(OVERSIZED) } else { Ok(size as usize) }
    }

    fn kind(&self, code: u8) -> Result<Kind, Fault> {
        if self.protocol == Protocol::Compact && code == 1 {
            return Ok(Kind::Bool);
        }
        let kind = Kind::ALL.into_iter().find(|kind| kind.code(self.protocol) == code);
        kind.ok_or(Fault::Malformed("a value is of no known type"))
    }

    /// `None` at the end of a struct.
    fn field(&mut self, last_id: i64) -> Result<Option<Field>, Fault> {
        let byte = self.byte()?;
        if byte == 0 {
            return Ok(None);
        }
        let is_compact = self.protocol == Protocol::Compact;
        let (step, code) = if is_compact { (byte >> 4, byte & 15) } else { (0, byte) };
        let kind = self.kind(code)?;
        let id = if step == 0 { self.integer(2)? } else { last_id.saturating_add(step.into()) };
        Ok(Some(Field { id, kind, flag: (is_compact && kind == Kind::Bool).then_some(code == 1) }))
    }

    fn list(&mut self) -> Result<(Kind, usize), Fault> {
        let byte = self.byte()?;
        Ok(match self.protocol {
            Protocol::Binary => (self.kind(byte)?, self.size()?),
            Protocol::Compact if byte >> 4 == 15 => (self.kind(byte & 15)?, self.size()?),
            Protocol::Compact => (self.kind(byte & 15)?, usize::from(byte >> 4)),
        })
    }

    /// The kinds of the keys and of the values, and the number of pairs.
    fn map(&mut self) -> Result<([Kind; 2], usize), Fault> {
        if self.protocol == Protocol::Binary {
            let (key, value) = (self.byte()?, self.byte()?);
            return Ok(([self.kind(key)?, self.kind(value)?], self.size()?));
        }
        let count = self.size()?;
        if count == 0 {
            return Ok(([Kind::Binary; 2], 0));
        }
        let byte = self.byte()?;
        Ok(([self.kind(byte >> 4)?, self.kind(byte & 15)?], count))
    }

    fn value(&mut self, kind: Kind) -> Result<Value<'a>, Fault> {
        let start = *self;
        let mut walk = Walk::new(self.protocol, kind, MAX_FRAME);
        self.take(walk.advance(self.rest)?)?;
        if walk.is_done() { Ok(Value { kind, start }) } else { Err(Fault::Short) }
    }
}

/// What comes before the arguments of a call.
pub struct Header {
    pub protocol: Protocol,
    /// The length of the message, if a frame gives it.
    pub frame: Option<usize>,
    pub name: String,
    pub sequence: i32,
}

impl Header {
    /// Gives the header, its length, and a walk that will find the end of the arguments.
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize, Walk), Fault> {
        let mut cursor = Cursor { protocol: Protocol::Binary, rest: bytes };
        // Both protocols begin with a high bit, which no length has.
        let is_framed = *bytes.first().ok_or(Fault::Short)? < 0x80;
        let frame = is_framed.then(|| cursor.size()).transpose()?;
        let message = cursor.rest;
        let sequence = match *cursor.take(2)? {
            [0x80, 1] if cursor.take(2)? == [0, CALL] => None,
            [0x82, version] if version == CALL << 5 | 1 => {
                cursor.protocol = Protocol::Compact;
                Some(cursor.varint()? as i32)
            }
            _ => return Err(Fault::Malformed("it is no call in the binary or compact protocol")),
        };
        let len = cursor.size()?;
        if len > LONGEST_NAME {
            return Err(Fault::Malformed("the name of its call is too long"));
        }
        let name = String::from_utf8_lossy(cursor.take(len)?).into_owned();
        let sequence = match sequence {
            Some(sequence) => sequence,
            None => cursor.integer(4)? as i32,
        };
        let taken = message.len() - cursor.rest.len();
        let room = frame.unwrap_or(MAX_FRAME).checked_sub(taken).ok_or(OVERSIZED)?;
        let walk = Walk { must_fill: is_framed, ..Walk::new(cursor.protocol, Kind::Struct, room) };
        let header = Self { protocol: cursor.protocol, frame, name, sequence };
        Ok((header, bytes.len() - cursor.rest.len(), walk))
    }
}

#[derive(Clone, Copy)]
enum Level {
    Fields,
    /// Values whose kinds alternate, and how many are left.
    Values([Kind; 2], usize),
    Bytes(usize),
}

/// Goes through one value, in as many parts as it comes in, and looks at each byte once.
pub struct Walk {
    protocol: Protocol,
    levels: SmallVec<[Level; 8]>,
    /// Bytes that the value may still take.
    room: usize,
    must_fill: bool,
}

impl Walk {
    fn new(protocol: Protocol, kind: Kind, room: usize) -> Self {
        let levels = smallvec::smallvec![Level::Values([kind; 2], 1)];
        Self { protocol, levels, room, must_fill: false }
    }

    pub fn is_done(&self) -> bool {
        self.levels.is_empty()
    }

    /// Gives the number of these bytes that it has consumed. The next call must begin with the
    /// rest.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        let mut cursor = Cursor { protocol: self.protocol, rest: bytes };
        while let Some(&level) = self.levels.last() {
            let before = cursor.rest.len();
            let (level, inner) = match Self::step(level, &mut cursor) {
                Err(Fault::Short) if before >= self.room => return Err(OVERSIZED),
                Err(Fault::Short) => return Ok(bytes.len() - before),
                stepped => stepped?,
            };
            self.room = self.room.checked_sub(before - cursor.rest.len()).ok_or(OVERSIZED)?;
            if matches!(inner, Some(Level::Values(_, least) | Level::Bytes(least)) if least > self.room)
            {
                return Err(OVERSIZED);
            }
            self.levels.pop();
            self.levels.extend(level.into_iter().chain(inner));
            if self.levels.len() > MOST_DEPTH {
                return Err(Fault::Malformed("it is nested too deeply"));
            }
        }
        if self.must_fill && self.room > 0 {
            return Err(Fault::Malformed("it is shorter than its frame"));
        }
        Ok(bytes.len() - cursor.rest.len())
    }

    /// Gives what is left of the level, and the level that has begun within it.
    fn step(level: Level, cursor: &mut Cursor) -> Result<(Option<Level>, Option<Level>), Fault> {
        let (left, kind) = match level {
            Level::Values(_, 0) | Level::Bytes(0) => return Ok((None, None)),
            Level::Bytes(len) => {
                let passed = cursor.take(len.min(cursor.rest.len()).max(1))?.len();
                return Ok((Some(Level::Bytes(len - passed)), None));
            }
            Level::Values([this, next], count) => (Level::Values([next, this], count - 1), this),
            Level::Fields => match cursor.field(0)? {
                None => return Ok((None, None)),
                Some(Field { flag: Some(_), .. }) => return Ok((Some(level), None)),
                Some(field) => (level, field.kind),
            },
        };
        let inner = match kind {
            Kind::Bool | Kind::Byte => cursor.take(1).map(|_| None)?,
            Kind::Double => cursor.take(8).map(|_| None)?,
            Kind::I16 => cursor.integer(2).map(|_| None)?,
            Kind::I32 => cursor.integer(4).map(|_| None)?,
            Kind::I64 => cursor.integer(8).map(|_| None)?,
            Kind::Binary => Some(Level::Bytes(cursor.size()?)),
            Kind::Struct => Some(Level::Fields),
            Kind::Map => {
                cursor.map().map(|(kinds, pairs)| Some(Level::Values(kinds, 2 * pairs)))?
            }
            Kind::Set | Kind::List => {
                cursor.list().map(|(kind, count)| Some(Level::Values([kind; 2], count)))?
            }
        };
        Ok((Some(left), inner))
    }
}

/// A value within a message that has been walked.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    kind: Kind,
    start: Cursor<'a>,
}

impl<'a> Value<'a> {
    pub fn arguments(protocol: Protocol, bytes: &'a [u8]) -> Self {
        Self { kind: Kind::Struct, start: Cursor { protocol, rest: bytes } }
    }

    fn expect(self, kind: Kind) -> Result<Cursor<'a>> {
        if self.kind != kind {
            return Err(Error::Invalid(format!("expected a {kind:?}, not a {:?}", self.kind)));
        }
        Ok(self.start)
    }

    pub fn bool(self) -> Result<bool> {
        Ok(self.expect(Kind::Bool)?.byte()? == 1)
    }

    pub fn i32(self) -> Result<i32> {
        Ok(self.expect(Kind::I32)?.integer(4)? as i32)
    }

    pub fn i64(self) -> Result<i64> {
        Ok(self.expect(Kind::I64)?.integer(8)?)
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        let mut cursor = self.expect(Kind::Binary)?;
        let len = cursor.size()?;
        Ok(cursor.take(len)?)
    }

    pub fn is_empty_map(self) -> Result<bool> {
        Ok(self.expect(Kind::Map)?.map()?.1 == 0)
    }

    pub fn items(self) -> Result<impl Iterator<Item = Result<Self>>> {
        let mut cursor = self.expect(Kind::List)?;
        let (kind, count) = cursor.list()?;
        Ok((0..count).map(move |_| Ok(cursor.value(kind)?)))
    }

    /// The fields numbered from 1 to `N`. Others are ignored.
    pub fn fields<const N: usize>(self) -> Result<[Option<Self>; N]> {
        let mut cursor = self.expect(Kind::Struct)?;
        let (mut fields, mut last_id) = ([None; N], 0);
        while let Some(Field { id, kind, flag }) = cursor.field(last_id)? {
            let value = match flag {
                Some(true) => Self { kind, start: Cursor { rest: &[1], ..cursor } },
                Some(false) => Self { kind, start: Cursor { rest: &[0], ..cursor } },
                None => cursor.value(kind)?,
            };
            if (1..=N as i64).contains(&id) {
                fields[id as usize - 1] = Some(value);
            }
            last_id = id;
        }
        Ok(fields)
    }
}
