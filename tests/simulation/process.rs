//! Simulated processes and their threads.
//!
//! A thread is a coroutine, and so an ordinary task to Tokio. It runs until it blocks on a future,
//! such as the answer of storage, and the next task then has its turn. A process that is paused has
//! none of its threads resumed. One that is killed never has again, and runs no destructor.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::future::{BoxFuture, join_all};
use generator::{Generator, Gn};
use minke::runtime::net::{Listener, Stream};
use minke::runtime::simulator::Simulator;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::network::{self, Sockets};

/// In words. Only the pages that are used take memory.
const STACK_SIZE: usize = 1 << 20;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Process>>> = const { RefCell::new(None) };
    /// Wakes the thread that is running. It is `None` while a future is polled, since a thread must
    /// not be suspended in the middle of that.
    static WAKER: RefCell<Option<Waker>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    Paused,
    Dead,
}

#[derive(Default)]
pub struct Process {
    state: watch::Sender<State>,
    /// The threads that would have run during a pause.
    due: Mutex<Vec<Waker>>,
    pub sockets: Sockets,
}

impl Process {
    /// The process whose thread is running, or `None` for the clients.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Starts a thread on the current machine.
    pub fn spawn(self: &Arc<Self>, work: impl FnOnce() + Send + 'static) {
        let (process, mut thread) = (self.clone(), Some(Coroutine::new(work)));
        tokio::spawn(poll_fn(move |context| {
            let state = *process.state.borrow();
            match state {
                State::Running => {
                    CURRENT.set(Some(process.clone()));
                    let polled = Pin::new(thread.as_mut().expect("it has not ended")).poll(context);
                    CURRENT.set(None);
                    polled
                }
                State::Paused => {
                    process.due.lock().push(context.waker().clone());
                    Poll::Pending
                }
                State::Dead => {
                    std::mem::forget(thread.take());
                    Poll::Ready(())
                }
            }
        }));
    }

    pub fn pause(&self) {
        self.change(State::Running, State::Paused);
    }

    pub fn resume(&self) {
        self.change(State::Paused, State::Running);
        self.due.lock().drain(..).for_each(Waker::wake);
    }

    fn change(&self, from: State, to: State) {
        self.state.send_modify(|state| *state = if *state == from { to } else { *state });
    }

    pub fn kill(&self) {
        self.state.send_replace(State::Dead);
    }

    pub fn is_dead(&self) -> bool {
        *self.state.borrow() == State::Dead
    }

    pub async fn death(&self) {
        let _ = self.state.subscribe().wait_for(|state| *state == State::Dead).await;
    }
}

/// Whether the running code may wait for simulated time. An actor that calls storage on its own
/// thread may not, so such a call takes no time.
pub fn can_block() -> bool {
    WAKER.with_borrow(Option::is_some)
}

struct Coroutine<'a>(Generator<'a, (), ()>);

impl<'a> Coroutine<'a> {
    fn new(work: impl FnOnce() + Send + 'a) -> Self {
        Self(Gn::new_opt(STACK_SIZE, work))
    }
}

impl Unpin for Coroutine<'_> {}

impl Future for Coroutine<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        WAKER.set(Some(context.waker().clone()));
        self.0.resume();
        WAKER.set(None);
        if self.0.is_done() { Poll::Ready(()) } else { Poll::Pending }
    }
}

/// What `minke::runtime` calls in place of the operating system.
pub struct Kernel;

fn calling_process() -> Arc<Process> {
    Process::current().expect("only servers have threads and listeners")
}

impl Simulator for Kernel {
    fn spawn_thread(&self, work: Box<dyn FnOnce() + Send>) {
        calling_process().spawn(work);
    }

    fn run_on_threads(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        if !can_block() {
            return work();
        }
        minke::runtime::threads::block_on(join_all((0..threads).map(|_| Coroutine::new(work))));
    }

    fn block_on(&self, mut future: Pin<&mut dyn Future<Output = ()>>) {
        loop {
            let waker = WAKER.take().expect("an actor's thread does not wait for other threads");
            let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
            WAKER.set(Some(waker));
            if polled.is_ready() {
                return;
            }
            #[expect(deprecated, reason = "its successor must be passed down the whole stack")]
            generator::yield_with(());
        }
    }

    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Stream>> {
        Box::pin(network::connect(Process::current(), address.to_owned()))
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Arc<dyn Listener>> {
        network::listen(calling_process(), address)
    }
}
