//! How a server divides the file descriptors that its process may have, so that neither store files
//! nor connections can leave the other, or a health check, without any.

use rustix::process::{Resource, getrlimit};

/// What these leave, a sixth or so, is for the log, flushes, manifests and remote storage.
pub struct Shares {
    pub store_files: usize,
    /// Of clients, in all protocols together.
    pub connections: usize,
    pub http_connections: usize,
}

impl Shares {
    pub fn of_process() -> Self {
        let is_real = !super::simulator::is_installed();
        let limit = getrlimit(Resource::Nofile)
            .current
            .filter(|_| is_real)
            .map_or(usize::MAX, |it| it as usize);
        Self { store_files: limit / 4, connections: limit / 2, http_connections: limit / 32 }
    }
}
