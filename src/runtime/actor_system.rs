//! The threads on which actors and connections run, each with an event loop of its own.

use std::future::poll_fn;
use std::pin::pin;

use actix::dev::channel::channel;
use actix::{Actor, Addr, Arbiter, ArbiterHandle, Context, System, SystemRunner};
use tokio::task::LocalSet;

use super::threads::block_on_simulated;
use super::{activity, simulator, spawn_local};

/// Minke posts its messages past this limit, and bounds work where requests are admitted.
const MAILBOX_CAPACITY: usize = 16;

/// The calling thread's event loop, and the threads that were added to it. Dropping it ends every
/// actor and task on them.
pub struct ActorSystem(Inner);

enum Inner {
    Real {
        runner: SystemRunner,
        threads: Vec<Arbiter>,
    },
    /// All of its threads are this one set of tasks.
    Simulated(LocalSet),
}

/// Starts tasks and actors on one thread of an [`ActorSystem`].
#[derive(Clone)]
pub struct ActorThread(Option<ArbiterHandle>);

impl ActorSystem {
    pub fn start() -> Self {
        Self(match simulator::is_installed() {
            true => Inner::Simulated(LocalSet::new()),
            false => Inner::Real { runner: System::new(), threads: Vec::new() },
        })
    }

    pub fn add_thread(&mut self) -> ActorThread {
        self.add(Arbiter::new)
    }

    /// Such a thread is cheaper to wake than one that also waits for sockets.
    pub fn add_thread_without_sockets(&mut self) -> ActorThread {
        self.add(|| {
            Arbiter::with_tokio_rt(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
                runtime.expect("a runtime without sockets needs nothing of the system")
            })
        })
    }

    fn add(&mut self, start: fn() -> Arbiter) -> ActorThread {
        let Inner::Real { threads, .. } = &mut self.0 else { return ActorThread(None) };
        let thread = threads.push_mut(start());
        thread.spawn_fn(activity::inherit(activity::note_event_loop));
        ActorThread(Some(thread.handle()))
    }

    /// Runs the calling thread's event loop until the future is done.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        match &self.0 {
            Inner::Real { runner, .. } => {
                activity::note_event_loop();
                runner.block_on(future)
            }
            Inner::Simulated(tasks) => {
                let simulator = simulator::installed().expect("it was started in a simulation");
                let mut running = pin!(tasks.run_until(future));
                let polling = poll_fn(|context| {
                    simulator::IS_IN_SERVER.set(true);
                    let polled = running.as_mut().poll(context);
                    simulator::IS_IN_SERVER.set(false);
                    polled
                });
                block_on_simulated(&*simulator, polling)
            }
        }
    }
}

impl Drop for ActorSystem {
    fn drop(&mut self) {
        if let Inner::Real { threads, .. } = &mut self.0 {
            threads.iter().for_each(|thread| _ = thread.stop());
            threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}

impl ActorThread {
    pub fn current() -> Self {
        Self((!simulator::is_installed()).then(Arbiter::current))
    }

    /// Makes the task on that thread, so it need not be `Send`.
    pub fn spawn<F: Future<Output = ()> + 'static>(
        &self,
        task: impl FnOnce() -> F + Send + 'static,
    ) {
        match &self.0 {
            Some(thread) => _ = thread.spawn_fn(move || drop(spawn_local(task()))),
            None => _ = spawn_local(async move { task().await }),
        }
    }

    /// Makes the actor on that thread. It can be sent messages at once.
    pub fn start<A: Actor<Context = Context<A>>>(
        &self,
        create: impl FnOnce(&mut Context<A>) -> A + Send + 'static,
    ) -> Addr<A> {
        let (sender, mailbox) = channel(MAILBOX_CAPACITY);
        self.spawn(move || {
            let mut context = Context::with_receiver(mailbox);
            let actor = create(&mut context);
            context.into_future(actor)
        });
        Addr::new(sender)
    }
}
