//! A machine that runs one server, and starts it again whenever it should be running.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use minke::runtime::clock::Clock;
use minke::runtime::threads::block_on;
use minke::{Config, Error, Server, Services};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use crate::link::Link;
use crate::process::Process;
use crate::trace;

pub const PORT: u16 = 7440;
/// The date on which every run begins, in milliseconds since 1970.
const FIRST_DATE: i64 = 1_800_000_000_000;
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// A machine's clock, which runs a little fast or slow, and whose date can jump.
pub struct DriftingClock {
    speed: f64,
    pub skew_ms: AtomicI64,
}

impl Clock for DriftingClock {
    fn now(&self) -> u64 {
        (FIRST_DATE + self.skew_ms.load(Ordering::Relaxed) + self.uptime().as_millis() as i64)
            as u64
    }

    fn uptime(&self) -> Duration {
        trace::now().mul_f64(self.speed)
    }
}

/// How a process has ended by itself.
enum Exit {
    CouldNotStart(Error),
    Failed(Error),
    Terminated(Result<(), Error>),
}

pub struct Machine {
    pub name: &'static str,
    pub clock: Arc<DriftingClock>,
    pub to_storage: Link,
    pub to_coordinator: Link,
    should_run: watch::Sender<bool>,
    process: Mutex<Option<Arc<Process>>>,
    /// The errors with which its server has stopped although nobody asked it to.
    pub failures: Mutex<Vec<Error>>,
}

impl Machine {
    pub fn new(name: &'static str) -> Arc<Self> {
        Arc::new(Self {
            name,
            clock: Arc::new(DriftingClock {
                speed: 0.9 + 0.2 * fastrand::f64(),
                skew_ms: 0.into(),
            }),
            to_storage: Link::default(),
            to_coordinator: Link::default(),
            should_run: watch::Sender::new(true),
            process: Mutex::default(),
            failures: Mutex::default(),
        })
    }

    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.name)
    }

    pub fn process(&self) -> Option<Arc<Process>> {
        self.process.lock().clone()
    }

    /// With `false`, a running server shuts down cleanly, as on SIGTERM.
    pub fn set_should_run(&self, should_run: bool) {
        self.should_run.send_replace(should_run);
    }

    /// The software of this machine's turmoil host.
    pub async fn supervise(self: Arc<Self>, config: Config, services: impl Fn() -> Services) -> ! {
        loop {
            let _ = self.should_run.subscribe().wait_for(|it| *it).await;
            let (process, (exited, exit)) = (Arc::<Process>::default(), oneshot::channel());
            let (config, services, should_run) =
                (config.clone(), services(), self.should_run.subscribe());
            process.spawn(move || drop(exited.send(serve(config, services, should_run))));
            *self.process.lock() = Some(process.clone());
            tokio::select! {
                biased;
                () = process.death() => {}
                Ok(exit) = exit => self.note(exit),
            }
            process.kill();
            process.sockets.close_all();
            *self.process.lock() = None;
            sleep(RESTART_PAUSE).await;
        }
    }

    fn note(&self, exit: Exit) {
        let name = self.name;
        match exit {
            // A server that never starts again shows as a lack of progress.
            Exit::CouldNotStart(error) => {
                trace::announce(format_args!("  {name} cannot start: {error}"))
            }
            Exit::Failed(error) => {
                trace::announce(format_args!("  {name} has stopped by itself: {error}"));
                self.failures.lock().push(error);
            }
            Exit::Terminated(Err(error)) => {
                trace::announce(format_args!("  {name} has not shut down cleanly: {error}"))
            }
            Exit::Terminated(Ok(())) => {}
        }
    }
}

/// The main thread of a server's process.
fn serve(config: Config, services: Services, mut should_run: watch::Receiver<bool>) -> Exit {
    let server = match Server::start_with(config, services) {
        Ok(server) => server,
        Err(error) => return Exit::CouldNotStart(error),
    };
    let has_failed = block_on(async {
        tokio::select! {
            biased;
            _ = should_run.wait_for(|it| !it) => false,
            () = server.failure() => true,
        }
    });
    match server.shutdown() {
        Err(error) if has_failed => Exit::Failed(error),
        result => Exit::Terminated(result),
    }
}
