//! The fields that the server and a module exchange. The server's are trusted, so a reader panics
//! on bytes that are cut short.

/// A value with a form on the wire.
pub trait Wire: Sized {
    fn put(&self, out: &mut Vec<u8>);

    fn take(input: &mut &[u8]) -> Self;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    (bytes.len() as u64).put(out);
    out.extend_from_slice(bytes);
}

fn take_exactly<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    input.split_off(..len).expect("the input ends too soon")
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let len = u64::take(input) as usize;
    take_exactly(input, len)
}

fn take_text<'a>(input: &mut &'a [u8]) -> &'a str {
    str::from_utf8(take_bytes(input)).expect("a name is not UTF-8")
}

impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut number = *self;
        while number >= 0x80 {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }

    fn take(input: &mut &[u8]) -> Self {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = take_exactly(input, 1)[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return number;
            }
            shift += 7;
        }
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Self {
        u64::take(input) != 0
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(out, self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Self {
        take_text(input).into()
    }
}

impl Wire for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn take(_: &mut &[u8]) -> Self {}
}

/// Lists and options come last, and go on to the end.
impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Self {
        std::iter::from_fn(|| Wire::take(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Self {
        (!input.is_empty()).then(|| T::take(input))
    }
}

const HAS_TIMESTAMP: u8 = 0x80;
const HAS_TTL: u8 = 0x40;

/// An edit, a column or a cell, in a packed list of them.
#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    pub tag: u8,
    pub family: &'a str,
    pub qualifier: &'a [u8],
    pub timestamp: Option<u64>,
    pub ttl: Option<u64>,
    pub value: &'a [u8],
}

impl<'a> Item<'a> {
    pub fn put(&self, out: &mut Vec<u8>) {
        let flags = self.timestamp.map_or(0, |_| HAS_TIMESTAMP) | self.ttl.map_or(0, |_| HAS_TTL);
        out.push(self.tag | flags);
        put_bytes(out, self.family.as_bytes());
        put_bytes(out, self.qualifier);
        out.extend(self.timestamp.iter().flat_map(|it| it.to_le_bytes()));
        self.ttl.put(out);
        put_bytes(out, self.value);
    }

    pub fn take(input: &mut &'a [u8]) -> Self {
        let tag = take_exactly(input, 1)[0];
        let (family, qualifier) = (take_text(input), take_bytes(input));
        let timestamp = (tag & HAS_TIMESTAMP != 0)
            .then(|| u64::from_le_bytes(take_exactly(input, 8).try_into().expect("8 bytes")));
        let ttl = (tag & HAS_TTL != 0).then(|| u64::take(input));
        let (tag, value) = (tag & !(HAS_TIMESTAMP | HAS_TTL), take_bytes(input));
        Self { tag, family, qualifier, timestamp, ttl, value }
    }

    pub fn all(mut packed: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || (!packed.is_empty()).then(|| Self::take(&mut packed)))
    }
}
