//! Memory for requests, from their first bytes until they are answered.
//!
//! A large request is charged as it arrives, so a client that only announces one holds up nobody.
//! If many arrived side by side, none could finish. So once they have filled their share, they take
//! turns, oldest first.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::session::Pools;
use crate::model::{Error, Result};
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::time::timeout;

/// How long a large request waits for memory before it is answered with "busy".
pub const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The memory of a server's connections. Clones share it.
#[derive(Clone)]
pub struct RequestMemory {
    pub pools: Pools,
    pub requests: RequestPools,
    pub nested_requests: RequestPools,
}

/// The memory for one kind of request: those of clients, or those that other requests wait for.
#[derive(Clone)]
pub struct RequestPools {
    /// Requests that have arrived whole, and the copies that the server has made of them.
    pub under_way: Arc<Pool>,
    arriving: Arc<Pool>,
    /// Held by the one request that may go on arriving while `arriving` is full.
    turn: Arc<Semaphore>,
}

/// The memory of one large request while it arrives.
pub struct ArrivingRequest {
    pools: RequestPools,
    charge: Charge,
    turn: Option<OwnedSemaphorePermit>,
}

pub fn busy() -> Error {
    Error::Busy("too many requests are under way".into())
}

impl RequestMemory {
    pub fn new(pools: Pools, new_pool: impl Fn(usize) -> Arc<Pool>) -> Self {
        let with_arrivals = |under_way: &Arc<Pool>| RequestPools {
            under_way: under_way.clone(),
            arriving: new_pool(under_way.capacity() / 4),
            turn: Arc::new(Semaphore::new(1)),
        };
        Self {
            requests: with_arrivals(&pools.requests),
            nested_requests: with_arrivals(&pools.nested_requests),
            pools,
        }
    }
}

impl RequestPools {
    pub fn arrival(&self) -> ArrivingRequest {
        ArrivingRequest { pools: self.clone(), charge: self.arriving.charge(0), turn: None }
    }
}

impl ArrivingRequest {
    /// Charges for the bytes so far, and waits until more may be read or the request may begin.
    pub async fn admit(&mut self, received: usize) -> Result<()> {
        self.charge.set(received);
        let RequestPools { under_way, arriving, turn } = &self.pools;
        let waiting = async {
            if self.turn.is_none() && arriving.is_full() {
                tokio::select! {
                    () = arriving.room(0) => {}
                    turn = turn.clone().acquire_owned() => self.turn = turn.ok(),
                }
            }
            under_way.room(0).await;
        };
        timeout(LONGEST_WAIT, waiting).await.map_err(|_| busy())
    }

    /// Whether other requests may be waiting for its memory, so that it must arrive quickly.
    pub fn blocks_others(&self) -> bool {
        self.pools.arriving.is_full()
    }
}
