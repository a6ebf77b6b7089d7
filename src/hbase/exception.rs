//! Errors as the Java classes that make a client look again, back off or stop.

use super::proto;
use crate::model::Error;

const PACKAGE: &str = "org.apache.hadoop.hbase";

pub type Result<T, E = Exception> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Exception {
    /// The name of the class within HBase's package.
    class: &'static str,
    message: String,
}

impl Exception {
    pub const DO_NOT_RETRY: &str = "DoNotRetryIOException";
    pub const BUSY: &str = "RegionTooBusyException";
    pub const NOT_SERVING: &str = "NotServingRegionException";
    pub const RETRY_IMMEDIATELY: &str = "RetryImmediatelyException";
    pub const UNKNOWN_SCANNER: &str = "UnknownScannerException";
    const NO_FAMILY: &str = "regionserver.NoSuchColumnFamilyException";
    const PLEASE_HOLD: &str = "PleaseHoldException";

    pub fn new(class: &'static str, message: impl ToString) -> Self {
        Self { class, message: message.to_string() }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(Self::DO_NOT_RETRY, format_args!("Minke does not support {what}"))
    }

    /// The exception for a call that names no region, so that a client has none to look up again.
    pub fn of_admin(error: Error) -> Self {
        if error.is_transient() { Self::new(Self::PLEASE_HOLD, error) } else { error.into() }
    }

    /// HBase has one class for a family that is missing, there already, or the last.
    pub fn of_family_change(self) -> Self {
        let is_of_family = [Self::DO_NOT_RETRY, Self::NO_FAMILY].contains(&self.class);
        if is_of_family { Self { class: "InvalidFamilyOperationException", ..self } } else { self }
    }

    /// Keeps a client from looking the region up again before it retries.
    pub fn without_relocation(self) -> Self {
        if self.class == Self::NOT_SERVING { Self { class: Self::BUSY, ..self } } else { self }
    }

    /// Whether the client will send the call again.
    pub fn is_transient(&self) -> bool {
        [Self::BUSY, Self::NOT_SERVING, Self::RETRY_IMMEDIATELY, Self::PLEASE_HOLD]
            .contains(&self.class)
    }

    pub fn is_busy(&self) -> bool {
        self.class == Self::BUSY
    }

    /// The form in which it fails a whole call.
    pub fn to_response(&self) -> proto::ExceptionResponse {
        let class = format!("{PACKAGE}.{}", self.class);
        let stack_trace = format!("{class}: {}", self.message);
        proto::ExceptionResponse { class, stack_trace, do_not_retry: !self.is_transient() }
    }

    /// The form in which it fails one action of many.
    pub fn pair(&self) -> proto::Pair {
        let proto::ExceptionResponse { class, stack_trace, .. } = self.to_response();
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
            _ => Self::DO_NOT_RETRY,
        };
        Self::new(class, error)
    }
}
