//! Coprocessors for Minke, built as a `cdylib` for `wasm32-unknown-unknown`. Minke's
//! `docs/modules.md` is the guide, and `examples/` has an observer, an endpoint and a filter.
//!
//! A module is a set of functions that are named after [`hooks`] and listed in [`export!`]:
//!
//! ```no_run
//! use minke_guest::{Mutation, Outcome, Result, Verdict};
//!
//! fn before_put(put: &mut Mutation) -> Result<Verdict<Outcome>> {
//!     if put.edits().any(|edit| edit.value.is_empty()) {
//!         return Err("a value is empty".into());
//!     }
//!     Ok(Verdict::Proceed)
//! }
//!
//! minke_guest::export!(before_put);
//! ```
//!
//! The server makes and drops instances of a module as it likes, so a static is only a cache.

mod environment;
pub mod hooks;
mod host;
mod mutation;
mod query;
mod row;
mod wire;

pub use environment::{Arguments, Call, Place, Region, Table, arguments, log, place};
pub use mutation::{Condition, Durability, Edit, EditKind, Mutation, Operator, Outcome};
pub use query::{Get, Query, Scan};
pub use row::{Cell, Row};

/// The result of a hook, or of a request to the server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a hook refuses, or a request has failed. Text and any other error convert into it.
pub type Error = Box<dyn std::error::Error>;

/// What a "before" hook makes of a request that it does not refuse.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict<T = ()> {
    /// It goes on, with whatever the hook has changed.
    Proceed,
    /// It is not carried out, and this is its result.
    Answer(T),
}

/// A move of a region between two servers, given by address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionMove {
    /// The region's id.
    pub region: u64,
    /// Its table.
    pub table: String,
    /// Where it is.
    pub from: String,
    /// Where it is to go, which is all that a hook can change.
    pub to: String,
}

/// Exports functions as the [`hooks`] of the same names.
#[macro_export]
macro_rules! export {
    ($($hook:ident),+ $(,)?) => {
        $($crate::export_as!($hook, $crate::hooks::$hook($hook));)+
    };
}

/// Exports a type as a custom filter: `export_filter!(Longer: passes_key, passes_cell)`.
///
/// A read makes one with `fn new(argument: &[u8]) -> Result<Self>`, and asks it through the methods
/// that are listed, of these two:
///
/// - `fn passes_key(&mut self, key: &[u8]) -> Result<bool>`
/// - `fn passes_cell(&mut self, cell: &Cell) -> Result<bool>`
#[macro_export]
macro_rules! export_filter {
    ($filter:ty: $($hook:ident),+ $(,)?) => {
        const _: () = {
            ::std::thread_local! {
                static FILTER: $crate::hooks::filter::Slot<$filter> =
                    const { $crate::hooks::filter::Slot::new(None) };
            }
            $crate::export_as!(
                start_filter,
                FILTER.with(|slot| $crate::hooks::filter::start(slot, <$filter>::new))
            );
            $($crate::export_as!(
                $hook,
                FILTER.with(|slot| $crate::hooks::filter::$hook(slot, <$filter>::$hook))
            );)+
        };
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_as {
    ($name:ident, $call:expr) => {
        const _: () = {
            // Elsewhere there is no server to link with.
            #[cfg_attr(target_family = "wasm", unsafe(export_name = stringify!($name)))]
            #[allow(dead_code, unsafe_code)]
            extern "C" fn exported() -> i32 {
                $call
            }
        };
    };
}

// The server calls it when it loads the module.
export_as!(minke_abi, 1);
