//! The instances of one module, and the limits on how many calls have one.
//!
//! A call keeps its instance while it waits for a request, which may need another instance of the
//! same module. One bound on them all would deadlock, so calls are limited per *lane*: a table, a
//! depth of nesting and a kind of hook. Whatever a call waits for is in another lane.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::abi::{Hook, Kind};
use super::instance::{Instance, Program, Step};
use crate::coprocessor::Environment;
use crate::model::Result;
use crate::rpc::message::Origin;
use crate::runtime::time::Instant;

/// The most calls under way in one lane. Most of a call that makes requests is waiting.
const CALLS: usize = 8;
const NESTED_CALLS: usize = 2;
const IDLE_INSTANCES: usize = 8;
/// How long a call runs before others may.
const SLICE: Duration = Duration::from_millis(1);

type Lane = (Option<Arc<str>>, u8, Kind);

pub struct Pool {
    pub program: Arc<Program>,
    #[expect(clippy::vec_box, reason = "an instance is large, and moves between threads")]
    idle: Mutex<Vec<Box<Instance>>>,
    lanes: Mutex<HashMap<Lane, Weak<Semaphore>>>,
    /// Every slice but a call's first takes a permit, so that long calls cannot take all the
    /// threads.
    long_turns: Semaphore,
}

impl Pool {
    pub fn new(program: Arc<Program>, long_turns: usize) -> Self {
        let (idle, lanes) = Default::default();
        Self { program, idle, lanes, long_turns: Semaphore::new(long_turns) }
    }

    pub fn lane(&self, hook: Hook, at: &Environment) -> Arc<Semaphore> {
        let depth = if let Origin::Coprocessor(depth) = at.origin { depth } else { 0 };
        let (key, mut lanes) = ((at.table.clone(), depth, hook.kind()), self.lanes.lock());
        lanes.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Semaphore::new(if depth == 0 { CALLS } else { NESTED_CALLS }));
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(key, Arc::downgrade(&lane));
            lane
        })
    }

    /// Takes an idle instance or makes a new one, which runs the module's code.
    pub fn take(&self) -> Result<Box<Instance>> {
        let idle = self.idle.lock().pop();
        idle.map_or_else(|| Instance::new(&self.program), Ok)
    }

    pub fn put_back(&self, instance: Box<Instance>) {
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_INSTANCES && !instance.is_bloated() {
            idle.push(instance);
        }
    }

    /// Runs a call until it returns or asks for something.
    pub async fn advance(&self, mut instance: Box<Instance>) -> Result<(Box<Instance>, Step)> {
        let (mut began, mut turn) = (Instant::now(), None);
        loop {
            match instance.run()? {
                Step::Ready if began.elapsed() < SLICE => {}
                Step::Ready => {
                    drop(turn.take());
                    tokio::task::yield_now().await;
                    turn = self.long_turns.acquire().await.ok();
                    began = Instant::now();
                }
                step => return Ok((instance, step)),
            }
        }
    }
}
