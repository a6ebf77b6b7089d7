//! Errors as the Java classes that make a client look again, back off or stop.

use super::proto;
use crate::model::Error;

const PACKAGE: &str = "org.apache.hadoop.hbase";

pub type Result<T, E = Exception> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Exception {
    /// Within HBase's package.
    class: &'static str,
    message: String,
}

impl Exception {
    pub const FINAL: &str = "DoNotRetryIOException";
    pub const BUSY: &str = "RegionTooBusyException";
    pub const NOT_SERVING: &str = "NotServingRegionException";
    pub const AGAIN_AT_ONCE: &str = "RetryImmediatelyException";
    pub const UNKNOWN_SCANNER: &str = "UnknownScannerException";
    const NO_FAMILY: &str = "regionserver.NoSuchColumnFamilyException";
    const PLEASE_HOLD: &str = "PleaseHoldException";

    pub fn new(class: &'static str, message: impl ToString) -> Self {
        Self { class, message: message.to_string() }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(Self::FINAL, format_args!("Minke does not support {what}"))
    }

    /// Of a call that names no region.
    pub fn of_admin(error: Error) -> Self {
        if error.is_transient() { Self::new(Self::PLEASE_HOLD, error) } else { error.into() }
    }

    /// HBase has one class for a family that is missing, there already, or the last.
    pub fn of_family_change(self) -> Self {
        let is_of_family = [Self::FINAL, Self::NO_FAMILY].contains(&self.class);
        if is_of_family { Self { class: "InvalidFamilyOperationException", ..self } } else { self }
    }

    /// Keeps a client from looking the region up again before it retries.
    pub fn without_relocation(self) -> Self {
        if self.class == Self::NOT_SERVING { Self { class: Self::BUSY, ..self } } else { self }
    }

    /// Whether the client will send the call again.
    pub fn is_transient(&self) -> bool {
        [Self::BUSY, Self::NOT_SERVING, Self::AGAIN_AT_ONCE, Self::PLEASE_HOLD]
            .contains(&self.class)
    }

    pub fn is_busy(&self) -> bool {
        self.class == Self::BUSY
    }

    /// For a whole call.
    pub fn thrown(&self) -> proto::Thrown {
        let class = format!("{PACKAGE}.{}", self.class);
        let stack_trace = format!("{class}: {}", self.message);
        proto::Thrown { class, stack_trace, is_final: !self.is_transient() }
    }

    /// For one action of many.
    pub fn pair(&self) -> proto::Pair {
        let proto::Thrown { class, stack_trace, .. } = self.thrown();
        proto::Pair { name: class.into(), value: stack_trace.into() }
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::Busy(_) | Error::RowLocked(_) => Self::BUSY,
            _ if error.is_transient() => Self::NOT_SERVING,
            Error::TableNotFound(_) => "TableNotFoundException",
            Error::TableExists(_) => "TableExistsException",
            Error::TableDisabled(_) => "TableNotEnabledException",
            Error::TableNotDisabled(_) => "TableNotDisabledException",
            Error::NoSuchFamily { .. } => Self::NO_FAMILY,
            Error::NamespaceNotFound(_) => "NamespaceNotFoundException",
            Error::NamespaceExists(_) => "NamespaceExistException",
            Error::NamespaceNotEmpty { .. } => "constraint.ConstraintException",
            Error::RegionNotFound(_) => "UnknownRegionException",
            Error::RowInterrupted(_) => "exceptions.ScannerResetException",
            Error::Unauthenticated(_) | Error::Denied(_) => "security.AccessDeniedException",
            Error::QuotaExceeded(_) => "quotas.QuotaExceededException",
            Error::SnapshotNotFound(_) => "snapshot.SnapshotDoesNotExistException",
            Error::SnapshotExists(_) => "snapshot.SnapshotExistsException",
            _ => Self::FINAL,
        };
        Self::new(class, error)
    }
}
