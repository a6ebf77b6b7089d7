//! The names and numbers that a module and the server agree on.

use bytes::Bytes;

use crate::model::{Error, Result};

pub const VERSION: i32 = 1;
/// The functions that a module can import, each with its numbers of parameters and of results,
/// which are all `i32`.
pub const IMPORTS: [(&str, usize, usize); 4] =
    [("input", 2, 1), ("output", 2, 0), ("fail", 2, 0), ("request", 3, 1)];

/// What a hook returns. From a filter, the first two mean no and yes.
pub const PROCEED: i32 = 0;
pub const CHANGE: i32 = 1;
pub const ANSWER: i32 = 2;
pub const REFUSE: i32 = 3;

/// The kinds of request.
pub const LOG: i32 = 0;
pub const ARGUMENTS: i32 = 1;
pub const PLACE: i32 = 2;
pub const GET: i32 = 3;
pub const SCAN: i32 = 4;
pub const MUTATE: i32 = 5;
pub const NEXT_ROWS: i32 = 6;

/// This many characters are kept of a line for the log, or of the cause of a failure.
const MAX_MESSAGE: usize = 1000;

/// The kind of coprocessor that a module becomes by exporting a hook.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Module,
    Read,
    Write,
    Region,
    Master,
    Log,
    Endpoint,
    Filter,
}

macro_rules! hooks {
    ($($kind:ident: $($hook:ident $name:literal),*;)*) => {
        /// A function that a module can export, as `() -> i32`.
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum Hook {
            $($($hook,)*)*
        }

        impl Hook {
            pub const ALL: &[Self] = &[$($(Self::$hook,)*)*];

            pub fn name(self) -> &'static str {
                match self { $($(Self::$hook => $name,)*)* }
            }

            pub fn kind(self) -> Kind {
                match self { $($(Self::$hook)|* => Kind::$kind,)* }
            }
        }
    };
}

hooks! {
    Module: Version "minke_abi", Start "start", Stop "stop";
    Read: BeforeGet "before_get", AfterGet "after_get",
        BeforeScan "before_scan", AfterScan "after_scan";
    Write: BeforePut "before_put", AfterPut "after_put",
        BeforeDelete "before_delete", AfterDelete "after_delete",
        BeforeIncrement "before_increment", AfterIncrement "after_increment",
        BeforeAppend "before_append", AfterAppend "after_append",
        BeforeCheckAndMutate "before_check_and_mutate",
        AfterCheckAndMutate "after_check_and_mutate";
    Region: BeforeFlush "before_flush", AfterFlush "after_flush",
        BeforeCompaction "before_compaction", AfterCompaction "after_compaction",
        BeforeSplit "before_split", AfterSplit "after_split",
        BeforeOpen "before_open", AfterOpen "after_open",
        BeforeClose "before_close", AfterClose "after_close";
    Master: BeforeChange "before_change", AfterChange "after_change",
        BeforeMove "before_move", AfterMove "after_move",
        BeforeBalance "before_balance", AfterBalance "after_balance";
    Log: BeforeLogWrite "before_log_write", AfterLogWrite "after_log_write";
    Endpoint: Call "call";
    Filter: StartFilter "start_filter", PassesKey "passes_key", PassesCell "passes_cell";
}

/// The hooks that a module has, a bit for each.
#[derive(Clone, Copy, Default)]
pub struct Exports(u64);

impl Exports {
    pub fn add(&mut self, hook: Hook) {
        self.0 |= 1 << hook as u32;
    }

    pub fn has(self, hook: Hook) -> bool {
        self.0 & 1 << hook as u32 != 0
    }

    pub fn has_any(self, kind: Kind) -> bool {
        Hook::ALL.iter().any(|&hook| hook.kind() == kind && self.has(hook))
    }
}

/// How a call ended, if it was not refused.
pub struct Reply {
    pub code: i32,
    pub output: Bytes,
}

impl Reply {
    pub fn unexpected<T>(&self) -> Result<T> {
        Err(fault(format!("it returned {}, which this hook cannot", self.code)))
    }
}

pub fn fault(cause: impl Into<String>) -> Error {
    Error::Invalid(cause.into())
}

/// Turns a module's text into one line of bounded length.
pub fn message(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * MAX_MESSAGE)]);
    text.chars().take(MAX_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
