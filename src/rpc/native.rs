//! Minke's own protocol, at the server's end of a connection.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::drain::Drain;
use super::frame::{self, GREETING_LEN, Header};
use super::message::{Credential, Request, Response};
use super::reads::ReadKind;
use super::request_memory::RequestMemory;
use super::session::{self, Call, LOGIN_TIMEOUT, PART_TIMEOUT, WireProtocol};
use super::socket::{Binding, Socket};
use super::{Caller, Identity, Service};
use crate::model::version::Versions;
use crate::model::{Error, Result, codec};
use crate::runtime::time::timeout;

#[derive(Clone)]
pub struct Endpoint {
    pub service: Arc<dyn Service>,
    pub request_memory: RequestMemory,
    pub drain: Drain,
    /// Whether clients must log in. Until one has, it gets little time and memory.
    pub requires_login: bool,
    pub versions: Versions,
}

struct Native {
    service: Rc<Arc<dyn Service>>,
    requires_login: bool,
    caller: RefCell<Rc<Caller>>,
    binding: Option<Binding>,
}

pub async fn serve(mut socket: Socket, caller: Caller, endpoint: Endpoint) -> io::Result<()> {
    let Endpoint { service, request_memory, drain, requires_login, versions } = endpoint;
    let mut greeting = [0; GREETING_LEN];
    let greeted = async {
        socket.reader.read_exact(&mut greeting).await?;
        socket.writer.write_all(&frame::greeting(versions)).await?;
        socket.writer.flush().await
    };
    timeout(if requires_login { LOGIN_TIMEOUT } else { PART_TIMEOUT }, greeted).await??;
    let theirs = frame::version_in(&greeting, "the client").map_err(io::Error::other)?;
    let version = versions.negotiate(theirs, &caller).map_err(|error| {
        tracing::warn!("refusing a connection: {error}");
        io::Error::other(error)
    })?;
    let (service, caller) = (service.into(), RefCell::new(Caller { version, ..caller }.into()));
    let native = Native { service, requires_login, caller, binding: socket.binding };
    session::serve(socket, native, request_memory, &drain).await
}

impl Native {
    fn log_in(&self, credential: &Credential) -> Result<Response> {
        let caller = self.caller.borrow().clone();
        let (caller, proof) = self.service.log_in(&caller, credential, self.binding.as_ref())?;
        self.caller.replace(caller.into());
        Ok(proof.map_or(Response::Done, Response::Proof))
    }
}

impl WireProtocol for Native {
    const HEADER_LEN: usize = frame::HEADER_LEN;
    type Answer = Result<Response>;

    fn peek(bytes: &[u8]) -> Option<Header> {
        Header::peek(bytes)
    }

    fn needs_login(&self) -> bool {
        self.requires_login && self.caller.borrow().identity == Identity::Stranger
    }

    fn begin(&self, frame: Cow<'_, [u8]>) -> io::Result<Call<Self::Answer>> {
        let answered = |answer| {
            Ok(Call { answer: Box::pin(std::future::ready(answer)), actions: 0, reads: None })
        };
        let request = match codec::decode(&frame) {
            Ok(Request::LogIn(credential)) => return answered(self.log_in(&credential)),
            Ok(request) => request,
            Err(cause) => {
                return answered(Err(Error::Invalid(format!("the request is malformed: {cause}"))));
            }
        };
        let (actions, reads) = match &request {
            Request::Batch(batch) => {
                let returns_values = batch.actions.iter().any(|it| it.action.returns_values());
                (batch.actions.len(), returns_values.then_some(ReadKind::Rows))
            }
            Request::Scan(_) | Request::Call(_) => (1, Some(ReadKind::Scan)),
            _ => (1, None),
        };
        let (service, caller) = (self.service.clone(), self.caller.borrow().clone());
        let answer = Box::pin(async move { service.call(&caller, request).await });
        Ok(Call { answer, actions, reads })
    }

    fn refusal(_: Header, error: Error) -> Option<Self::Answer> {
        Some(Err(error))
    }

    fn write(Header { call, .. }: Header, response: Self::Answer, out: &mut Vec<u8>) {
        if let Err(mut error) = frame::write(call, &response, out) {
            if matches!(response, Ok(Response::Batch(_))) {
                error = Error::OutcomeUnknown(error.to_string());
            }
            frame::write(call, &Result::<Response>::Err(error), out).expect("an error is small");
        }
    }
}
