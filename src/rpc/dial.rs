//! Opening a connection: TLS, the greeting, and logging in.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::frame::{self, GREETING_LEN, HEADER_LEN, Header};
use super::message::{Credential, Request, Response};
#[cfg(feature = "server")]
use super::proof::{NodeKey, Side};
use super::socket::Socket;
use crate::model::version::Versions;
use crate::model::{Error, Result, Secret, codec};
use crate::runtime::net::Stream;

/// How TLS begins an alert, which is its answer to a greeting in the clear.
const TLS_ALERT: u8 = 21;
const LONGEST_LOGIN_RESPONSE: usize = 4096;

#[derive(Clone, Default)]
pub enum Login {
    #[default]
    None,
    Token(Secret),
    /// Logs in as a node, with the rights of one user or else with all rights.
    #[cfg(feature = "server")]
    Node(NodeKey, Option<String>),
}

#[derive(Clone, Default)]
pub struct Dialer {
    /// Each new connection takes the latest, since a server's authorities can be replaced.
    #[cfg(feature = "tls")]
    pub tls: Option<tokio::sync::watch::Receiver<super::Tls>>,
    pub login: Login,
    pub versions: Versions,
}

fn failure(address: &str, error: &io::Error) -> Error {
    #[cfg(feature = "tls")]
    if let Some(refusal) = super::tls::refusal(address, error) {
        return refusal;
    }
    Error::Unavailable(format!("cannot connect to {address}: {error}"))
}

impl Dialer {
    /// Gives the connection, and the protocol version that it keeps to.
    pub async fn dial(&self, address: &str) -> Result<(Socket, u32)> {
        let failed = |error| failure(address, &error);
        let tcp = Stream::connect(address).await.map_err(failed)?;
        let is_local = tcp.peer.ip().to_canonical().is_loopback();
        let mut socket = self.secure(address, tcp).await.map_err(failed)?;
        let version = greet(&mut socket, address, self.versions).await?;
        match &self.login {
            Login::None => {}
            Login::Token(_) if socket.binding.is_none() && !is_local => {
                let cause = format!("a token is not sent to {address} in the clear: use TLS");
                return Err(Error::Unauthenticated(cause));
            }
            Login::Token(token) => {
                log_in(&mut socket, address, Credential::Token(token.clone())).await?;
            }
            #[cfg(feature = "server")]
            Login::Node(key, user) => {
                let unproven =
                    || Error::Unauthenticated(format!("{address} is no node of this cluster"));
                let binding = socket.binding.ok_or_else(unproven)?;
                let credential = Credential::Node {
                    proof: key.prove(Side::Caller, &binding),
                    user: user.clone(),
                };
                match log_in(&mut socket, address, credential).await? {
                    Response::Proof(proof) if key.accepts(Side::Callee, &binding, &proof) => {}
                    _ => return Err(unproven()),
                }
            }
        }
        Ok((socket, version))
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    async fn secure(&self, address: &str, tcp: Stream) -> io::Result<Socket> {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.tls.as_ref().map(|it| it.borrow().clone()) {
            return tls.connect(address, tcp).await;
        }
        Ok(Socket::plain(tcp))
    }
}

async fn send(socket: &mut Socket, bytes: &[u8]) -> io::Result<()> {
    socket.writer.write_all(bytes).await?;
    socket.writer.flush().await
}

async fn greet(socket: &mut Socket, address: &str, versions: Versions) -> Result<u32> {
    let mut greeting = [0; GREETING_LEN];
    let greeted = async {
        send(socket, &frame::greeting(versions)).await?;
        socket.reader.read_exact(&mut greeting).await
    };
    let greeted = greeted.await;
    if greeting[0] == TLS_ALERT {
        return Err(Error::Unauthenticated(format!("{address} takes only TLS connections")));
    }
    greeted.map_err(|error| failure(address, &error))?;
    versions.negotiate(frame::version_in(&greeting, address)?, address)
}

async fn log_in(socket: &mut Socket, address: &str, credential: Credential) -> Result<Response> {
    let mut bytes = Vec::new();
    frame::write(0, &Request::LogIn(credential), &mut bytes)?;
    let exchange = async {
        send(socket, &bytes).await?;
        let mut header = [0; HEADER_LEN];
        socket.reader.read_exact(&mut header).await?;
        let len =
            Header::peek(&header).map(|it| it.len).filter(|len| *len <= LONGEST_LOGIN_RESPONSE);
        bytes.resize(len.ok_or(io::ErrorKind::InvalidData)?, 0);
        socket.reader.read_exact(&mut bytes).await
    };
    exchange.await.map_err(|error| failure(address, &error))?;
    codec::decode(&bytes).map_err(|cause| Error::Incompatible(format!("{address}: {cause}")))?
}
