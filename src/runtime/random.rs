//! Random numbers, which in a simulation follow from its seed.

use super::simulator;

/// A fast generator, for jitter, sampling and ids that need to differ only within one process or
/// by good chance.
#[inline]
pub fn rng() -> fastrand::Rng {
    fastrand::Rng::new()
}

/// An id that no other process may have. It comes from the operating system, since two processes
/// could seed a generator alike.
pub fn unique_id() -> u128 {
    if simulator::is_installed() {
        return rng().u128(..);
    }
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    u128::from_le_bytes(bytes)
}
