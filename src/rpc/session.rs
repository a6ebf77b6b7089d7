//! The server's end of one connection, in any protocol whose frames begin with their length.
//!
//! A connection is charged for the bytes that it has sent and for the responses that it has not
//! read. When a pool is full, only connections with something under way must wait, so a slow or
//! broken client holds up nobody who asks for little. Scans beyond a connection's limit are queued,
//! and do not stop the reading of the calls behind them.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWrite, sink};
use tokio::sync::Notify;

use super::drain::{Drain, linger};
use super::frame::{self, Header};
use super::reads::{ReadKind, ReadsUnderWay, detect_cold_read};
use super::request_memory::{ArrivingRequest, RequestMemory, RequestPools, busy};
use super::socket::Socket;
use crate::model::{Error, limits};
use crate::runtime;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::net::{Reader, Writer};
use crate::runtime::time::{self, Instant, timeout};

/// A frame up to this size is read through the connection's own buffer.
const SMALL_FRAME: usize = 16 << 10;
/// A larger frame is read, and charged, in parts of at most this size.
const FRAME_PART: usize = 256 << 10;
/// How long a client may take over one part of a frame, in either direction.
pub const PART_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a client may take to read one part of a response while unread responses fill memory.
const SHORT_PART_TIMEOUT: Duration = Duration::from_secs(5);
pub const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may take over one part of a frame while others wait for the memory.
pub const CONTENDED_PART_TIMEOUT: Duration = Duration::from_secs(1);
/// Unread response bytes at which a connection is no longer listened to.
const MOST_UNSENT: usize = 1 << 20;
/// This much is sent while further calls wait, so that the client works on it meanwhile.
const EARLY_OUTPUT: usize = 12 << 10;
const MOST_CALLS: usize = 4096;
/// After starting so many queued scans, a connection lets others use its thread.
const SCANS_PER_TURN: usize = 16;
/// Memory that an action takes beyond its bytes, on its way through the server.
const ACTION_OVERHEAD: usize = 512;

/// What differs between the protocols that a session can speak.
pub trait WireProtocol: 'static {
    const HEADER_LEN: usize;
    /// How many times a request is in memory while it is under way.
    const COPIES: usize = 2;
    type Answer: 'static;

    /// The header at the start of `bytes`, if all of it is there.
    fn peek(bytes: &[u8]) -> Option<Header>;
    /// Whether the client has yet to log in, and so gets little time and memory.
    fn needs_login(&self) -> bool {
        false
    }
    /// Begins the call in a frame. An error closes the connection.
    fn begin(&self, frame: Cow<'_, [u8]>) -> io::Result<Call<Self::Answer>>;
    /// The answer to a frame that is not read. If there can be none, the connection is closed.
    fn refusal(header: Header, error: Error) -> Option<Self::Answer>;
    fn write(header: Header, answer: Self::Answer, out: &mut Vec<u8>);
}

pub struct Call<Answer> {
    pub answer: LocalBoxFuture<'static, Answer>,
    pub actions: usize,
    /// What it reads, if its answer can be large.
    pub reads: Option<ReadKind>,
}

#[derive(Clone)]
pub struct Pools {
    pub requests: Arc<Pool>,
    pub nested_requests: Arc<Pool>,
    /// Responses that are encoded, and that their clients have yet to read.
    pub responses: Arc<Pool>,
    pub largest_request: usize,
}

impl Pools {
    pub fn check_request(&self, bytes: usize) -> Result<(), Error> {
        let what = "the request, of which the setting memory allows a sixth,";
        limits::check_size(what, bytes, self.largest_request)
    }

    /// Waits for a step in sending a response. A client that does not read has little time while
    /// unread responses keep large reads waiting.
    pub async fn while_read<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let (mut step, deadline) = (std::pin::pin!(step), Instant::now() + PART_TIMEOUT);
        loop {
            match timeout(SHORT_PART_TIMEOUT, &mut step).await {
                Err(_) if Instant::now() < deadline && !self.responses.is_overfull() => {}
                ended => return ended?,
            }
        }
    }
}

struct Session<D: WireProtocol> {
    protocol: D,
    request_memory: RequestMemory,
    output: RefCell<Output>,
    /// The calls that have no answer yet, including the queued scans.
    calls: Cell<usize>,
    row_reads: ReadsUnderWay,
    scans: ReadsUnderWay,
    queued_scans: RefCell<VecDeque<QueuedScan<D::Answer>>>,
    has_output: Notify,
    made_progress: Notify,
}

type QueuedScan<Answer> = (Header, Call<Answer>, Charge);

struct Output {
    socket: Writer,
    bytes: Vec<u8>,
    sent: usize,
    charge: Charge,
}

/// Serves a connection until it closes or is drained. Calls under way run to their end even then.
pub async fn serve(
    socket: Socket,
    protocol: impl WireProtocol,
    request_memory: RequestMemory,
    drain: &Drain,
) -> io::Result<()> {
    let (Socket { mut reader, writer: socket, .. }, mut guard) = (socket, drain.guard());
    let output = Output {
        socket,
        bytes: Vec::new(),
        sent: 0,
        charge: request_memory.pools.responses.charge(0),
    };
    let session = Rc::new(Session {
        protocol,
        request_memory,
        output: RefCell::new(output),
        calls: Cell::new(0),
        row_reads: ReadsUnderWay::default(),
        scans: ReadsUnderWay::default(),
        queued_scans: RefCell::default(),
        has_output: Notify::new(),
        made_progress: Notify::new(),
    });
    tokio::select! {
        biased;
        () = guard.draining() => {}
        ended = session.receive(&mut reader) => return ended,
        () = session.login_timed_out() => return Err(io::ErrorKind::TimedOut.into()),
        // This is polled last, since `flush` leaves the socket with a waker that does nothing.
        ended = session.send() => return ended,
    }
    if session.is_idle() {
        return Ok(());
    }
    session.answer_remaining().await?;
    let writer = std::mem::replace(&mut session.output.borrow_mut().socket, Box::new(sink()));
    linger(reader, writer).await
}

impl Output {
    /// Is ready once more bytes have been sent. All stay in the buffer until the socket is flushed.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, bytes, sent, charge } = self;
        if *sent < bytes.len() {
            match ready!(Pin::new(&mut *socket).poll_write(context, &bytes[*sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => *sent += count,
            }
        }
        if *sent == bytes.len() {
            ready!(Pin::new(socket).poll_flush(context))?;
            bytes.clear();
            bytes.shrink_to(2 * SMALL_FRAME);
            *sent = 0;
            charge.set(0);
        }
        Poll::Ready(Ok(()))
    }
}

impl<D: WireProtocol> Session<D> {
    fn pools_for(&self, header: Header) -> &RequestPools {
        let RequestMemory { requests, nested_requests, .. } = &self.request_memory;
        if header.call & frame::NESTED == 0 { requests } else { nested_requests }
    }

    async fn login_timed_out(&self) {
        if self.protocol.needs_login() {
            time::sleep(LOGIN_TIMEOUT).await;
        }
        if !self.protocol.needs_login() {
            std::future::pending().await
        }
    }

    async fn receive(self: &Rc<Self>, socket: &mut Reader) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        loop {
            match D::peek(&buffer) {
                Some(header) if header.len > SMALL_FRAME => {
                    buffer.advance(D::HEADER_LEN);
                    self.flush()?;
                    self.receive_large(header, &mut buffer, socket).await?;
                }
                Some(header) if buffer.len() >= D::HEADER_LEN + header.len => {
                    self.wait_for_turn(header).await?;
                    let call = self.protocol.begin(buffer[D::HEADER_LEN..][..header.len].into())?;
                    buffer.advance(D::HEADER_LEN + header.len);
                    self.dispatch(header, call);
                    if !buffer.is_empty() {
                        if self.output.borrow().bytes.len() >= EARLY_OUTPUT {
                            self.flush()?;
                        }
                        tokio::task::coop::consume_budget().await;
                    }
                }
                _ => {
                    self.flush()?;
                    let is_midway = !buffer.is_empty();
                    // More is on its way. The calls so far go to the log while that is read.
                    if is_midway && self.calls.get() > 0 {
                        tokio::task::yield_now().await;
                    }
                    if buffer.capacity() - buffer.len() < SMALL_FRAME / 4 {
                        buffer.reserve(SMALL_FRAME);
                    }
                    let read = socket.read_buf(&mut buffer);
                    let count =
                        if is_midway { timeout(PART_TIMEOUT, read).await? } else { read.await };
                    if count? == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn receive_large(
        self: &Rc<Self>,
        header: Header,
        buffer: &mut BytesMut,
        socket: &mut Reader,
    ) -> io::Result<()> {
        let is_early =
            self.protocol.needs_login().then(|| Error::Unauthenticated("log in first".into()));
        if let Some(error) = header.check().err().or(is_early) {
            self.refuse(header, error.clone())?;
            self.flush()?;
            return Err(io::Error::other(error));
        }
        self.wait_for_turn(header).await?;
        let arrival = self.pools_for(header).arrival();
        let mut arrival = self.request_memory.pools.check_request(header.len).map(|()| arrival);
        // Pages that are never written take no memory, and growing would copy the frame.
        let mut body = Vec::with_capacity(if arrival.is_ok() { header.len } else { 0 });
        body.extend_from_slice(&buffer.split_to(header.len.min(buffer.len())));
        let mut missing = header.len - body.len();
        loop {
            if let Ok(admitted) = &mut arrival
                && let Err(error) = admitted.admit(body.len()).await
            {
                arrival = Err(error);
            }
            // A frame that is refused is read to its end all the same.
            if arrival.is_err() {
                body = Vec::new();
            }
            if missing == 0 {
                break;
            }
            let part = missing.min(FRAME_PART);
            let mut limited = socket.take(part as u64);
            let deadline = Instant::now() + PART_TIMEOUT;
            while timeout(CONTENDED_PART_TIMEOUT, limited.read_to_end(&mut body))
                .await
                .ok()
                .transpose()?
                .is_none()
            {
                if Instant::now() >= deadline {
                    return Err(io::ErrorKind::TimedOut.into());
                } else if arrival.as_ref().is_ok_and(ArrivingRequest::blocks_others) {
                    (arrival, body) = (Err(busy()), Vec::new());
                }
            }
            if limited.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            missing -= part;
        }
        match arrival {
            Ok(_arrival) => self.dispatch(header, self.protocol.begin(body.into())?),
            Err(error) => self.refuse(header, error)?,
        }
        Ok(())
    }

    async fn wait_for_turn(&self, header: Header) -> io::Result<()> {
        loop {
            let (calls, reads) = (self.calls.get(), self.row_reads.count() + self.scans.count());
            let unsent = self.output.borrow().bytes.len();
            let (requests, responses) =
                (&self.pools_for(header).under_way, &self.request_memory.pools.responses);
            let lacks_requests = calls > 0 && requests.is_full();
            let lacks_responses = reads + unsent > 0 && responses.is_full();
            let is_at_limit =
                calls >= MOST_CALLS || !self.row_reads.has_room() || unsent >= MOST_UNSENT;
            if !(lacks_requests || lacks_responses || is_at_limit) {
                return Ok(());
            }
            if unsent == 0 || !self.flush()? {
                tokio::select! {
                    () = self.made_progress.notified() => {}
                    () = requests.room(0), if lacks_requests => {}
                    () = responses.room(0), if lacks_responses => {}
                }
            }
        }
    }

    fn dispatch(self: &Rc<Self>, header: Header, call: Call<D::Answer>) {
        let are_scans_queued = self.start_queued_scans();
        if call.reads == Some(ReadKind::Scan) && (are_scans_queued || !self.scans.has_room()) {
            let charge = self.charge(header, call.actions);
            self.calls.update(|calls| calls + 1);
            self.queued_scans.borrow_mut().push_back((header, call, charge));
        } else {
            self.start(header, call);
        }
    }

    /// Starts a few of those that have room now, and says whether any is left. If so, the sending
    /// of a scan's response leads here again.
    fn start_queued_scans(self: &Rc<Self>) -> bool {
        let queued = self.queued_scans.borrow().len();
        for _ in 0..queued.min(SCANS_PER_TURN) {
            let unsent = self.output.borrow().bytes.len();
            let lacks_responses =
                self.scans.count() + unsent > 0 && self.request_memory.pools.responses.is_full();
            if lacks_responses || unsent >= MOST_UNSENT || !self.scans.has_room() {
                return true;
            }
            let (header, call, _) = self.queued_scans.borrow_mut().pop_front().expect("not empty");
            self.calls.update(|calls| calls - 1);
            self.start(header, call);
            self.has_output.notify_one();
        }
        queued > SCANS_PER_TURN
    }

    fn charge(&self, header: Header, actions: usize) -> Charge {
        self.pools_for(header).under_way.charge(D::COPIES * header.len + actions * ACTION_OVERHEAD)
    }

    fn reads_of(&self, kind: Option<ReadKind>) -> Option<&ReadsUnderWay> {
        kind.map(|kind| if kind == ReadKind::Scan { &self.scans } else { &self.row_reads })
    }

    fn start(self: &Rc<Self>, header: Header, call: Call<D::Answer>) {
        let Call { answer: mut call, actions, reads } = call;
        let (response, is_cold) = detect_cold_read(|| call.as_mut().now_or_never());
        // A cached read ends here, with no task and no wake-up.
        if let Some(response) = response {
            return self.respond(header, response);
        }
        let charge = self.charge(header, actions);
        self.calls.update(|calls| calls + 1);
        self.reads_of(reads).inspect(|reads| reads.begin(is_cold));
        let session = self.clone();
        runtime::spawn_local(async move {
            let response = call.await;
            drop(charge);
            session.calls.update(|calls| calls - 1);
            // A connection's only answer leaves at once, since no other can share its packet. With
            // no output before it, `send` has no waker on the socket for `flush` to replace.
            let is_alone = session.is_idle();
            session.respond(header, response);
            if is_alone {
                // `send` meets any error again.
                let _ = session.flush();
            }
            session.reads_of(reads).inspect(|reads| reads.end(is_cold));
            session.has_output.notify_one();
            session.made_progress.notify_one();
        });
    }

    fn respond(&self, header: Header, answer: D::Answer) {
        let Output { bytes, charge, .. } = &mut *self.output.borrow_mut();
        D::write(header, answer, bytes);
        // A smaller output is usually sent at once, and is charged only if it is not.
        if bytes.len() > FRAME_PART {
            charge.set(bytes.len());
        }
    }

    fn refuse(&self, header: Header, error: Error) -> io::Result<()> {
        self.respond(
            header,
            D::refusal(header, error.clone()).ok_or_else(|| io::Error::other(error))?,
        );
        Ok(())
    }

    /// Sends what the socket takes at once, and says whether that was everything.
    fn flush(&self) -> io::Result<bool> {
        let output = &mut *self.output.borrow_mut();
        while !output.bytes.is_empty() {
            if output.poll_send(&mut Context::from_waker(Waker::noop()))?.is_pending() {
                output.charge.set(output.bytes.len());
                self.has_output.notify_one();
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn send(self: &Rc<Self>) -> io::Result<()> {
        loop {
            self.has_output.notified().await;
            self.send_all().await?;
            self.made_progress.notify_one();
        }
    }

    async fn send_all(self: &Rc<Self>) -> io::Result<()> {
        while !self.flush()? {
            let sending = std::future::poll_fn(|cx| self.output.borrow_mut().poll_send(cx));
            self.request_memory.pools.while_read(sending).await?;
        }
        if self.start_queued_scans() {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.calls.get() == 0 && self.output.borrow().bytes.is_empty()
    }

    /// Ends when every call that has begun is answered.
    async fn answer_remaining(self: &Rc<Self>) -> io::Result<()> {
        self.send_all().await?;
        while !self.is_idle() {
            self.has_output.notified().await;
            self.send_all().await?;
        }
        Ok(())
    }
}
