//! Logs in to a data node of a secure cluster, and protects the connection as the node asks.

use std::io;
use std::sync::Arc;

use aes::cipher::{KeyIvInit, StreamCipher};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ctr::Ctr128BE;
use hadoop_native::proto::common::TokenProto;
use hadoop_native::security::DigestSaslSession;
use hadoop_native::security::sasl::SaslSession;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::data_node::{Connection, malformed};
use super::messages::{AES_CTR, CipherOption, DataEncryptionKey, SUCCESS, SaslMessage};
use crate::runtime;
use crate::storage::disk::remote::calls::brief;

/// Takes the place of the protocol's version, to say that a login follows.
const MAGIC: [u8; 4] = 0xDEAD_BEEF_u32.to_be_bytes();
/// The most that is protected in one step. A data node takes wrapped messages of up to 64 KiB.
const STEP: usize = 60 << 10;
const LARGEST_WRAPPED: usize = 16 << 20;

pub enum Credential<'a> {
    /// With `dfs.encrypt.data.transfer`.
    Key(&'a DataEncryptionKey),
    /// With `dfs.data.transfer.protection`.
    Token(&'a TokenProto),
}

/// `accepted` lists the protections that will do, as `dfs.data.transfer.protection` does.
pub async fn negotiate(
    mut connection: Connection,
    credential: Credential<'_>,
    accepted: &str,
) -> io::Result<Connection> {
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let (user, password) = match credential {
        Credential::Key(it) => {
            (format!("{} {} {}", it.key_id, it.pool_id, base64(&it.nonce)), base64(&it.key))
        }
        Credential::Token(it) => (base64(&it.identifier), base64(&it.password)),
    };
    let mut session = DigestSaslSession::new("hdfs".into(), "0".into(), user, password);
    let opening = SaslMessage { payload: Some(Vec::new()), ..SaslMessage::default() };
    let challenge = exchange(&mut connection, &MAGIC, opening).await?;
    let (response, _) = session.step(challenge.payload.as_deref()).map_err(io::Error::other)?;
    let aes = CipherOption { suite: AES_CTR, ..CipherOption::default() };
    let ciphers = session.supports_encryption().then_some(aes).into_iter().collect();
    let response = SaslMessage { payload: Some(response), ciphers, ..SaslMessage::default() };
    let outcome = exchange(&mut connection, &[], response).await?;
    session.step(outcome.payload.as_deref()).map_err(io::Error::other)?;

    let protection = match (session.supports_encryption(), session.has_security_layer()) {
        (true, _) => "privacy",
        (false, true) => "integrity",
        (false, false) => "authentication",
    };
    let accepted = accepted.to_ascii_lowercase();
    if !accepted.contains(protection) && !session.supports_encryption() {
        return Err(io::Error::other(format!("it offers only {protection}, and not {accepted}")));
    }
    let [outgoing, incoming] = match outcome.ciphers.first() {
        _ if !session.has_security_layer() => return Ok(connection),
        // The data node names the keys by its own directions.
        Some(it) => [
            Layer::aes(&session.decode(&it.in_key).map_err(io::Error::other)?, &it.in_iv)?,
            Layer::aes(&session.decode(&it.out_key).map_err(io::Error::other)?, &it.out_iv)?,
        ],
        None => {
            let session = Arc::new(Mutex::new(session));
            [Layer::Wrap(session.clone()), Layer::Unwrap(session)]
        }
    };
    Ok(protect(connection, outgoing, incoming))
}

async fn exchange(
    connection: &mut Connection,
    prefix: &[u8],
    message: SaslMessage,
) -> io::Result<SaslMessage> {
    connection.send(prefix, &message).await?;
    match connection.receive().await? {
        answer @ SaslMessage { status: SUCCESS, .. } => Ok(answer),
        refusal => Err(io::Error::other(brief(&format!("no login: {}", refusal.message)))),
    }
}

/// Gives a connection that carries plain bytes, and starts a task that protects them on their way.
fn protect(connection: Connection, outgoing: Layer, incoming: Layer) -> Connection {
    let (near, far) = tokio::io::duplex(2 * STEP);
    runtime::spawn(async move {
        let (from_caller, to_caller) = tokio::io::split(far);
        tokio::select! {
            _ = outgoing.carry(from_caller, connection.writer) => {}
            _ = incoming.carry(connection.reader, to_caller) => {}
        }
    });
    let (reader, writer) = tokio::io::split(near);
    Connection::new(Box::new(reader), Box::new(writer))
}

/// What happens to the bytes of one direction.
enum Layer {
    Cipher(Box<dyn StreamCipher + Send>),
    /// Without a cipher, SASL protects each message, which follows its length.
    Wrap(Arc<Mutex<DigestSaslSession>>),
    Unwrap(Arc<Mutex<DigestSaslSession>>),
}

impl Layer {
    fn aes(key: &[u8], iv: &[u8]) -> io::Result<Self> {
        fn keyed<C: KeyIvInit + StreamCipher + Send + 'static>(
            key: &[u8],
            iv: &[u8],
        ) -> io::Result<Layer> {
            Ok(Layer::Cipher(Box::new(C::new_from_slices(key, iv).map_err(|_| malformed())?)))
        }
        match key.len() {
            16 => keyed::<Ctr128BE<aes::Aes128>>(key, iv),
            24 => keyed::<Ctr128BE<aes::Aes192>>(key, iv),
            _ => keyed::<Ctr128BE<aes::Aes256>>(key, iv),
        }
    }

    /// Returns when either end is closed.
    async fn carry(
        mut self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(STEP);
        loop {
            bytes.clear();
            if let Self::Unwrap(_) = self {
                let len = Some(from.read_u32().await? as usize).filter(|it| *it <= LARGEST_WRAPPED);
                bytes.resize(len.ok_or_else(malformed)?, 0);
                from.read_exact(&mut bytes).await?;
            } else if (&mut from).take(STEP as u64).read_buf(&mut bytes).await? == 0 {
                return Ok(());
            }
            match &mut self {
                Self::Cipher(cipher) => cipher.apply_keystream(&mut bytes),
                Self::Wrap(session) => {
                    let wrapped = session.lock().encode(&bytes).map_err(io::Error::other)?;
                    bytes = [&(wrapped.len() as u32).to_be_bytes(), &wrapped[..]].concat();
                }
                Self::Unwrap(session) => {
                    bytes = session.lock().decode(&bytes).map_err(io::Error::other)?;
                }
            }
            to.write_all(&bytes).await?;
        }
    }
}
