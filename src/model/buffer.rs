//! Growing a buffer by a large value.

const LARGE: usize = 256 << 10;

/// Leaves room after a large value for the few bytes that follow it. Otherwise those would double
/// the buffer, and the value would be in memory twice while it was moved.
#[inline]
pub fn make_room(buffer: &mut Vec<u8>, value_len: usize) {
    if value_len > LARGE {
        buffer.reserve(value_len + LARGE / 2);
    }
}
