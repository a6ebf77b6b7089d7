//! The disk of a standalone server, which outlasts its processes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use minke::runtime::threads::sleep;
use minke::storage::disk::{Operation, SimulatedDisk};
use parking_lot::Mutex;

use crate::link::Condition;
use crate::process::{self, Process};
use crate::trace;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// Only the process ends, so the system still has all that it wrote.
    Kill,
    /// What was not synced may be lost.
    PowerCut,
}

#[derive(Clone, Default)]
pub struct LocalDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: SimulatedDisk,
    condition: Condition,
    /// A crash that comes after so many more calls, to fall between two steps of one change.
    countdown: Option<(Crash, u32)>,
}

impl LocalDisk {
    pub fn files(&self) -> SimulatedDisk {
        self.0.lock().files.clone()
    }

    /// The files, for a new process.
    pub fn mount(&self) -> SimulatedDisk {
        let (files, disk) = (self.files(), self.clone());
        files.intercept(move |operation, name| disk.before(operation, name));
        files
    }

    /// A disk is sound, slow or flaky, and fails every call in any other condition.
    pub fn set(&self, condition: Condition) {
        self.0.lock().condition = condition;
    }

    pub fn crash_after(&self, crash: Crash, calls: u32) {
        self.0.lock().countdown = Some((crash, calls));
    }

    /// Cuts off the process that has the files.
    pub fn crash(&self, crash: Crash) {
        let state = &mut *self.0.lock();
        state.countdown = None;
        state.files = match crash {
            Crash::Kill => state.files.kill_process(),
            Crash::PowerCut => state.files.cut_power(fastrand::u64(..)),
        };
    }

    fn before(&self, operation: Operation, name: &str) -> io::Result<()> {
        trace::note(format_args!("{operation:?} {name}"), &[]);
        let failure = || Err(io::Error::other("Input/output error"));
        if operation == Operation::TryRead {
            return if fastrand::bool() { Ok(()) } else { failure() };
        }
        let condition = self.0.lock().condition;
        if process::can_block() {
            let most =
                if let Condition::Slow(most) = condition { most } else { Duration::from_millis(2) };
            sleep(most.mul_f64(fastrand::f64()));
        }
        if let Some((crash, process)) = self.count_down().zip(Process::current()) {
            process.kill();
            self.crash(crash);
        }
        match condition {
            Condition::Sound | Condition::Slow(_) => Ok(()),
            Condition::Flaky if fastrand::u8(..4) > 0 => Ok(()),
            _ => failure(),
        }
    }

    fn count_down(&self) -> Option<Crash> {
        let state = &mut *self.0.lock();
        let (crash, calls) = state.countdown.as_mut()?;
        *calls = calls.saturating_sub(1);
        (*calls == 0).then_some(*crash)
    }
}
