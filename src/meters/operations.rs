//! Rate, errors and latency of what clients ask for.

use super::{Count, Histogram, Scale, labels};
use crate::model::{Action, EditKind, Error};

labels!(Operation {
    Get = "get",
    Put = "put",
    Delete = "delete",
    Increment = "increment",
    Append = "append",
    CheckAndMutate = "check_and_mutate",
    Scan = "scan",
    Endpoint = "endpoint",
    BulkLoad = "bulk_load",
    Lock = "lock",
    Locate = "locate",
    Admin = "admin",
});

labels!(RequestKind { Batch = "batch", Scan = "scan", Admin = "admin" });

labels!(ErrorKind {
    Invalid = "invalid",
    NotFound = "not_found",
    Denied = "denied",
    OverQuota = "over_quota",
    Locked = "locked",
    Busy = "busy",
    Unavailable = "unavailable",
    OutcomeUnknown = "outcome_unknown",
    Coprocessor = "coprocessor",
    Storage = "storage",
    Damaged = "damaged",
});

/// The meters of one kind of operation.
pub struct OperationMeters {
    /// The operations that were answered, with an error or without.
    pub answered: Count,
    errors: [Count; ErrorKind::ALL.len()],
    /// The latency of requests that held only this operation.
    pub latency: Histogram,
}

static METERS: [OperationMeters; Operation::ALL.len()] = [const {
    OperationMeters {
        answered: Count::new(),
        errors: [const { Count::new() }; ErrorKind::ALL.len()],
        latency: Histogram::new(&Scale::LATENCY),
    }
}; Operation::ALL.len()];

static REQUESTS: [Count; RequestKind::ALL.len()] = [const { Count::new() }; RequestKind::ALL.len()];

/// The latency of requests that held several gets or writes.
pub static BATCH_LATENCY: Histogram = Histogram::new(&Scale::LATENCY);

impl Operation {
    /// A mutation with several kinds of edit counts as the kind of its first, so that this takes
    /// constant time.
    #[inline]
    pub fn of(action: &Action) -> Self {
        let Action::Mutate(mutation) = action else { return Self::Get };
        match mutation.edits().next().map(|edit| edit.kind) {
            _ if mutation.condition().is_some() => Self::CheckAndMutate,
            Some(EditKind::Put) | None => Self::Put,
            Some(EditKind::Increment) => Self::Increment,
            Some(EditKind::Append) => Self::Append,
            Some(_) => Self::Delete,
        }
    }

    #[inline]
    pub fn meters(self) -> &'static OperationMeters {
        &METERS[self as usize]
    }

    #[inline]
    pub fn note(self, error: Option<&Error>) {
        self.meters().answered.add(1);
        if let Some(error) = error {
            self.errors(ErrorKind::of(error)).add(1);
        }
    }

    pub fn errors(self, kind: ErrorKind) -> &'static Count {
        &self.meters().errors[kind as usize]
    }
}

impl RequestKind {
    #[inline]
    pub fn count(self) -> &'static Count {
        &REQUESTS[self as usize]
    }
}

impl ErrorKind {
    pub fn of(error: &Error) -> Self {
        use Error::*;
        match error {
            TableNotFound(_) | NoSuchFamily { .. } | NamespaceNotFound(_) | RegionNotFound(_) => {
                Self::NotFound
            }
            SnapshotNotFound(_) => Self::NotFound,
            RowLocked(_) | LockLost(_) => Self::Locked,
            Unauthenticated(_) | Denied(_) => Self::Denied,
            QuotaExceeded(_) => Self::OverQuota,
            Busy(_) => Self::Busy,
            Unavailable(_) | Interrupted(_) | Timeout(_) | Superseded(_) | RowInterrupted(_) => {
                Self::Unavailable
            }
            OutcomeUnknown(_) => Self::OutcomeUnknown,
            Coprocessor { .. } => Self::Coprocessor,
            Storage(_) => Self::Storage,
            Damaged { .. } => Self::Damaged,
            _ => Self::Invalid,
        }
    }
}
