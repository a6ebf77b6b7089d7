//! Shows arbitrary bytes as text.

use std::fmt::{self, Write};

/// Shows bytes as HBase's `Bytes.toStringBinary` does: printable ASCII as it is, and anything
/// else, the backslash too, as `\xNN`.
///
/// ```
/// assert_eq!(minke::Escaped(b"a\x00\\").to_string(), r"a\x00\x5C");
/// ```
#[derive(Clone, Copy)]
pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    /// Shows only the start, for a message about a key or qualifier that may be very long.
    pub fn brief(bytes: &'a [u8]) -> Self {
        Self(&bytes[..bytes.len().min(256)])
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if byte != b'\\' => out.write_char(byte.into()),
            _ => write!(out, "\\x{byte:02X}"),
        })
    }
}

impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{self}\"")
    }
}

/// Two lower-case hexadecimal digits for each byte.
#[cfg(feature = "server")]
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
