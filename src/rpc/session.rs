//! The server's end of one connection.
//!
//! A connection pays for the bytes that it has really sent and for the responses that it has not
//! read. When a pool is full, only connections with something under way must wait, so a slow or
//! broken client holds up nobody who asks for little.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::frame::{self, GREETING_LEN, HEADER_LEN, Header};
use super::message::{Credential, Request, Response};
use super::socket::{Binding, Reader, Socket, Writer};
use super::{Caller, Identity, Service};
use crate::memory::{Charge, Pool};
use crate::model::{Error, Result, codec};

/// A frame up to this size is read through the connection's own buffer.
const SMALL_FRAME: usize = 16 << 10;
/// A larger one is read, and charged, in parts of at most this size.
const FRAME_PART: usize = 256 << 10;
/// How long a client may take over one part of a frame, in either direction.
const PATIENCE: Duration = Duration::from_secs(30);
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);
/// How long a large frame waits for memory before it is answered with "busy".
const ADMISSION_WAIT: Duration = Duration::from_secs(1);
/// Unread response bytes at which a connection is no longer listened to.
const MOST_UNSENT: usize = 1 << 20;
const MOST_CALLS: usize = 4096;
/// Calls that return values, whose responses can be large.
const MOST_READS: usize = 16;
/// Memory that an action takes beyond its bytes, on its way through the server.
const ACTION_OVERHEAD: usize = 512;

#[derive(Clone)]
pub struct Endpoint {
    pub service: Arc<dyn Service>,
    pub requests: Arc<Pool>,
    pub nested_requests: Arc<Pool>,
    pub responses: Arc<Pool>,
    /// Whether a stranger gets little time and memory, having no request to make but one.
    pub requires_login: bool,
}

impl Endpoint {
    fn pool_for(&self, header: Header) -> &Arc<Pool> {
        if header.call & frame::NESTED == 0 { &self.requests } else { &self.nested_requests }
    }
}

struct Session {
    caller: RefCell<Rc<Caller>>,
    endpoint: Endpoint,
    binding: Option<Binding>,
    output: RefCell<Output>,
    calls: Cell<usize>,
    reads: Cell<usize>,
    has_output: Notify,
    made_progress: Notify,
}

struct Output {
    socket: Writer,
    bytes: Vec<u8>,
    sent: usize,
    charge: Charge,
}

/// Serves a connection until it closes. Calls under way run to their end even then.
pub async fn serve(socket: Socket, caller: Caller, endpoint: Endpoint) -> io::Result<()> {
    let Socket { mut reader, writer: mut socket, binding } = socket;
    let mut greeting = [0; GREETING_LEN];
    let greeted = async {
        reader.read_exact(&mut greeting).await?;
        socket.write_all(&frame::greeting()).await?;
        socket.flush().await
    };
    timeout(if endpoint.requires_login { LOGIN_PATIENCE } else { PATIENCE }, greeted).await??;
    frame::check_greeting(&greeting, "the client").map_err(io::Error::other)?;

    let output =
        Output { socket, bytes: Vec::new(), sent: 0, charge: endpoint.responses.charge(0) };
    let session = Rc::new(Session {
        caller: RefCell::new(caller.into()),
        endpoint,
        binding,
        output: RefCell::new(output),
        calls: Cell::new(0),
        reads: Cell::new(0),
        has_output: Notify::new(),
        made_progress: Notify::new(),
    });
    tokio::select! {
        biased;
        ended = session.receive(reader) => ended,
        () = session.until_unwelcome() => Err(io::ErrorKind::TimedOut.into()),
        // Last, since `flush` leaves the socket with a waker that does nothing.
        ended = session.send() => ended,
    }
}

impl Output {
    /// Is ready when it has got further. The bytes stay until the socket holds none back.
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
            bytes.shrink_to(4 * SMALL_FRAME);
            *sent = 0;
            charge.set(0);
        }
        Poll::Ready(Ok(()))
    }
}

impl Session {
    fn is_unwelcome(&self) -> bool {
        self.endpoint.requires_login && self.caller.borrow().identity == Identity::Stranger
    }

    async fn until_unwelcome(&self) {
        if self.is_unwelcome() {
            tokio::time::sleep(LOGIN_PATIENCE).await;
        }
        if !self.is_unwelcome() {
            std::future::pending().await
        }
    }

    fn log_in(&self, credential: &Credential) -> Result<Response> {
        let caller = self.caller.borrow().clone();
        let (caller, proof) =
            self.endpoint.service.log_in(&caller, credential, self.binding.as_ref())?;
        self.caller.replace(caller.into());
        Ok(proof.map_or(Response::Done, Response::Proof))
    }

    async fn receive(self: &Rc<Self>, mut socket: Reader) -> io::Result<()> {
        let mut buffer = BytesMut::new();
        loop {
            match Header::peek(&buffer) {
                Some(header) if header.len > SMALL_FRAME => {
                    buffer.advance(HEADER_LEN);
                    self.flush()?;
                    self.receive_large(header, &mut buffer, &mut socket).await?;
                }
                Some(header) if buffer.len() >= HEADER_LEN + header.len => {
                    self.wait_for_turn(header).await?;
                    let request = codec::decode(&buffer[HEADER_LEN..][..header.len]);
                    buffer.advance(HEADER_LEN + header.len);
                    self.dispatch(header, request);
                    if !buffer.is_empty() {
                        tokio::task::coop::consume_budget().await;
                    }
                }
                _ => {
                    self.flush()?;
                    let is_midway = !buffer.is_empty();
                    if buffer.capacity() - buffer.len() < SMALL_FRAME / 4 {
                        buffer.reserve(SMALL_FRAME);
                    }
                    let read = socket.read_buf(&mut buffer);
                    let count = if is_midway { timeout(PATIENCE, read).await? } else { read.await };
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
        let is_early = self.is_unwelcome().then(|| Error::Unauthenticated("log in first".into()));
        if let Some(error) = header.check().err().or(is_early) {
            self.respond(header.call, &Err(error.clone()));
            self.flush()?;
            return Err(io::Error::other(error));
        }
        self.wait_for_turn(header).await?;
        let pool = self.endpoint.pool_for(header);
        let mut body = Vec::with_capacity(header.len.min(16 * FRAME_PART));
        body.extend_from_slice(&buffer.split_to(header.len.min(buffer.len())));
        let mut charge = pool.charge(body.len());
        let mut missing = header.len - body.len();
        let mut is_admitted = true;
        while missing > 0 {
            // Waiting for ever could deadlock two frames that each hold half of the pool.
            is_admitted =
                is_admitted && timeout(ADMISSION_WAIT, pool.room(body.len())).await.is_ok();
            if !is_admitted {
                body = Vec::new();
                charge.set(0);
            }
            let part = missing.min(FRAME_PART);
            let mut limited = socket.take(part as u64);
            let deadline = Instant::now() + PATIENCE;
            while timeout(ADMISSION_WAIT, limited.read_to_end(&mut body))
                .await
                .ok()
                .transpose()?
                .is_none()
            {
                if Instant::now() >= deadline {
                    return Err(io::ErrorKind::TimedOut.into());
                }
                // A frame that dawdles gives way to those that are waiting.
                if pool.is_full() {
                    (is_admitted, body) = (false, Vec::new());
                    charge.set(0);
                }
            }
            if limited.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            charge.set(body.len());
            missing -= part;
        }
        if is_admitted {
            let request = codec::decode(&body);
            drop(body);
            self.dispatch(header, request);
        } else {
            self.respond(header.call, &Err(Error::Busy("too many requests are under way".into())));
        }
        Ok(())
    }

    async fn wait_for_turn(&self, header: Header) -> io::Result<()> {
        loop {
            let (calls, reads) = (self.calls.get(), self.reads.get());
            let unsent = self.output.borrow().bytes.len();
            let (requests, responses) = (self.endpoint.pool_for(header), &self.endpoint.responses);
            let lacks_requests = calls > 0 && requests.is_full();
            let lacks_responses = reads + unsent > 0 && responses.is_full();
            let is_at_limit = calls >= MOST_CALLS || reads >= MOST_READS || unsent >= MOST_UNSENT;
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

    fn dispatch(self: &Rc<Self>, header: Header, request: Result<Request, String>) {
        let request = match request {
            Ok(Request::LogIn(credential)) => {
                return self.respond(header.call, &self.log_in(&credential));
            }
            Ok(request) => request,
            Err(cause) => {
                let error = Error::Invalid(format!("the request is malformed: {cause}"));
                return self.respond(header.call, &Err(error));
            }
        };
        let (actions, reads) = match &request {
            Request::Batch(batch) => {
                (batch.actions.len(), batch.actions.iter().any(|it| it.action.returns_values()))
            }
            other => (1, matches!(other, Request::Scan(_) | Request::Call(_))),
        };
        let (session, caller) = (self.clone(), self.caller.borrow().clone());
        let mut call =
            Box::pin(async move { session.endpoint.service.call(&caller, request).await });
        // A cached read ends here, with no task and no wake-up.
        if let Some(response) = call.as_mut().now_or_never() {
            return self.respond(header.call, &response);
        }
        let charge =
            self.endpoint.pool_for(header).charge(2 * header.len + actions * ACTION_OVERHEAD);
        self.calls.update(|calls| calls + 1);
        self.reads.update(|count| count + usize::from(reads));
        let session = self.clone();
        tokio::task::spawn_local(async move {
            let response = call.await;
            drop(charge);
            session.respond(header.call, &response);
            session.calls.update(|calls| calls - 1);
            session.reads.update(|count| count - usize::from(reads));
            session.has_output.notify_one();
            session.made_progress.notify_one();
        });
    }

    fn respond(&self, call: u64, response: &Result<Response>) {
        let output = &mut self.output.borrow_mut().bytes;
        if let Err(mut error) = frame::write(call, response, output) {
            if matches!(response, Ok(Response::Batch(_))) {
                error = Error::OutcomeUnknown(error.to_string());
            }
            frame::write(call, &Result::<Response>::Err(error), output).expect("an error is small");
        }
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

    async fn send(&self) -> io::Result<()> {
        loop {
            self.has_output.notified().await;
            while !self.flush()? {
                let sending = std::future::poll_fn(|cx| self.output.borrow_mut().poll_send(cx));
                timeout(PATIENCE, sending).await??;
            }
            self.made_progress.notify_one();
        }
    }
}
