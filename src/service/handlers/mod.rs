//! A handler for each kind of request.

mod admin;
mod aggregate;
mod batch;
mod bulk_load;
mod endpoint;
mod get;
mod lock;
mod peer;
mod scan;
mod write;

pub use admin::AdminHandler;
pub use batch::{BatchHandler, RESPONSE_BYTES};
pub use bulk_load::BulkLoadHandler;
pub use endpoint::EndpointHandler;
pub use get::BatchGet;
pub use lock::LockHandler;
pub use peer::PeerHandler;
pub use scan::ScanHandler;
