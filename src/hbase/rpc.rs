//! A connection in HBase's RPC: its opening, and the frames of calls.

use std::borrow::Cow;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::call::RpcCall;
use super::cells::ResponseCells;
use super::client_version::ClientVersion;
use super::discovery::Registry;
use super::dispatcher::Dispatcher;
use super::proto::{self, CellBlock, ConnectionHeader, Message, OneText, RequestHeader, decode};
use super::{Exception, Result};
use crate::model::{Error, Escaped, varint};
use crate::rpc::Caller;
use crate::rpc::drain::Drain;
use crate::rpc::frame::Header;
use crate::rpc::reads::ReadKind;
use crate::rpc::request_memory::RequestMemory;
use crate::rpc::session::{self, Call, WireProtocol};
use crate::rpc::socket::Socket;
use crate::runtime::time::timeout;

const PREAMBLE: &[u8; 6] = b"HBas\x00\x50";
/// The preamble of a connection that only asks for the cluster's id.
const REGISTRY_PREAMBLE: &[u8; 6] = b"Regist";
const CODEC: &str = "org.apache.hadoop.hbase.codec.KeyValueCodec";
/// The call id of a reply that is about the connection itself.
const NO_CALL: u64 = u32::MAX as u64;
/// Clients begin the header of a call with its id, so that is within these first bytes of a frame.
const CALL_ID_BYTES: usize = 10;
const CALL_ID_KEY: u64 = 1 << 3;
const MOST_OPENING: usize = 16 << 10;
const OPENING_TIME: Duration = Duration::from_secs(10);
/// The timeout of a call that does not say how long its client will wait.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A `Multi` is charged for one action for each time this many bytes.
const LEAST_ACTION: usize = 48;

/// The encoded message of a response, and its cell block.
type Reply = Result<(Vec<u8>, Vec<u8>)>;

struct Connection {
    dispatcher: Arc<Dispatcher>,
    caller: Rc<Caller>,
    version: ClientVersion,
    has_codec: bool,
    /// The answer to every call, if Minke cannot read its cell blocks. Many clients would not show
    /// a refusal of the connection itself.
    refusal: Option<Exception>,
}

/// Serves the connections that speak HBase's RPC.
pub struct RpcServer {
    dispatcher: Arc<Dispatcher>,
    registry: Registry,
    request_memory: RequestMemory,
}

impl RpcServer {
    pub fn new(
        dispatcher: Arc<Dispatcher>,
        registry: Registry,
        request_memory: RequestMemory,
    ) -> Self {
        Self { dispatcher, registry, request_memory }
    }

    /// Serves a connection until it closes. `caller` is `None` if the client lacks the certificate
    /// that it needs, and it is then only told so.
    pub async fn serve(
        &self,
        mut socket: Socket,
        caller: Option<Caller>,
        drain: &Drain,
    ) -> io::Result<()> {
        let opening = async {
            let reply = match self.open(&mut socket, caller).await? {
                Ok(connection) => return Ok(Some(connection)),
                Err(reply) => reply,
            };
            let mut frame = Vec::new();
            write_frame(NO_CALL, reply, &mut frame);
            socket.writer.write_all(&frame).await?;
            socket.writer.shutdown().await?;
            // Closing with bytes unread would reset the connection, and take the reply with it.
            let mut rest = (&mut socket.reader).take(4 * MOST_OPENING as u64);
            tokio::io::copy(&mut rest, &mut tokio::io::sink()).await.map(|_| None)
        };
        let Some(connection) = timeout(OPENING_TIME, opening).await?? else { return Ok(()) };
        session::serve(socket, connection, self.request_memory.clone(), drain).await
    }

    /// Reads the preamble and the connection header. Gives the connection, or else the one reply
    /// after which it closes.
    async fn open(
        &self,
        socket: &mut Socket,
        caller: Option<Caller>,
    ) -> io::Result<Result<Connection, Reply>> {
        let refusal = |class, cause: &str| Ok(Err(Err(Exception::new(class, cause))));
        let mut preamble = [0; PREAMBLE.len()];
        socket.reader.read_exact(&mut preamble).await?;
        if preamble != *REGISTRY_PREAMBLE && !preamble.starts_with(b"HBas") {
            return Err(io::Error::other("the client does not speak HBase's protocol"));
        }
        let Some(caller) = caller else {
            return refusal("ipc.BadAuthException", "this server needs a client certificate");
        };
        if preamble == *REGISTRY_PREAMBLE {
            let cluster_id = OneText { value: self.registry.cluster_id() };
            let message = cluster_id.encode_length_delimited_to_vec();
            return Ok(Err(Ok((message, Vec::new()))));
        } else if preamble != *PREAMBLE {
            return refusal(
                "ipc.BadAuthException",
                "Minke does not support Kerberos or other SASL",
            );
        }
        let length = socket.reader.read_u32().await? as usize;
        if length > MOST_OPENING {
            return Err(io::Error::other("the header of the connection is too large"));
        }
        let mut header = Vec::new();
        (&mut socket.reader).take(length as u64).read_to_end(&mut header).await?;
        let ConnectionHeader { codec, compressor, version, cipher } =
            decode(&header.into()).map_err(io::Error::other)?;
        if cipher.is_some() {
            return refusal("ipc.UnsupportedCryptoException", "Minke encrypts only with TLS");
        }
        let refusal = match (&codec, compressor) {
            (Some(codec), _) if codec != CODEC => Some(Exception::new(
                "ipc.UnsupportedCellCodecException",
                format_args!("Minke does not support {}", Escaped::brief(codec.as_bytes())),
            )),
            (_, Some(_)) => Some(Exception::new(
                "ipc.UnsupportedCompressionCodecException",
                "Minke does not compress cell blocks",
            )),
            _ => None,
        };
        Ok(Ok(Connection {
            dispatcher: self.dispatcher.clone(),
            caller: caller.into(),
            version: ClientVersion::parse(&version.value),
            has_codec: codec.is_some(),
            refusal,
        }))
    }
}

/// Splits a frame into its header, its parameter and its cell block.
fn split(frame: &Bytes) -> Option<(RequestHeader, Bytes, Bytes)> {
    let mut rest = &frame[..];
    let header = decode::<RequestHeader>(&frame.slice_ref(varint::take_bytes(&mut rest)?)).ok()?;
    let parameter = if header.has_parameter { varint::take_bytes(&mut rest)? } else { &[] };
    let cells =
        rest.get(..usize::try_from(header.cells.as_ref().map_or(0, |it| it.length)).ok()?)?;
    Some((header, frame.slice_ref(parameter), frame.slice_ref(cells)))
}

fn write_frame(call: u64, reply: Reply, out: &mut Vec<u8>) {
    let exception = reply.as_ref().err().map(Exception::to_response);
    let (message, block) = reply.unwrap_or_default();
    let cells = (!block.is_empty()).then_some(CellBlock { length: block.len() as u64 });
    let start = out.len();
    out.extend([0; 4]);
    let header = proto::ResponseHeader { call, exception, cells };
    header.encode_length_delimited(out).expect("a Vec grows as needed");
    out.extend_from_slice(&message);
    out.extend_from_slice(&block);
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

impl WireProtocol for Connection {
    const HEADER_LEN: usize = 4;
    /// The frame and its translation both stay until the call is answered.
    const COPIES: usize = 4;
    type Answer = (u64, Reply);

    fn peek(bytes: &[u8]) -> Option<Header> {
        let (len, frame) = bytes.split_first_chunk()?;
        let header = Header { len: u32::from_be_bytes(*len) as usize, call: NO_CALL };
        if header.check().is_err() {
            return Some(header);
        }
        let mut start = frame.get(..header.len.min(CALL_ID_BYTES))?;
        let mut number = || varint::take(&mut start);
        let call = number().and(number().filter(|key| *key == CALL_ID_KEY)).and(number());
        Some(Header { call: call.map_or(NO_CALL, |call| call.min(NO_CALL)), ..header })
    }

    fn begin(&self, frame: Cow<'_, [u8]>) -> io::Result<Call<Self::Answer>> {
        let (malformed, request_bytes) = (|| io::Error::other("a frame is malformed"), frame.len());
        let (header, parameter, cells) = split(&frame.into_owned().into()).ok_or_else(malformed)?;
        if let Some(refusal) = self.refusal.clone() {
            let answer = Box::pin(std::future::ready((header.call, Err(refusal))));
            return Ok(Call { answer, actions: 0, reads: None });
        }
        let (actions, reads) = match &header.method[..] {
            b"Multi" => (1 + parameter.len() / LEAST_ACTION, Some(ReadKind::Rows)),
            b"Get" => (1, Some(ReadKind::Rows)),
            b"Scan" | b"ExecService" => (1, Some(ReadKind::Scan)),
            _ => (1, None),
        };
        let has_block =
            self.has_codec && (header.method != "Get" || self.version.reads_get_from_cell_block());
        let (dispatcher, caller, version) =
            (self.dispatcher.clone(), self.caller.clone(), self.version);
        let answer = Box::pin(async move {
            let mut call = RpcCall {
                service: &dispatcher.service,
                caller,
                version,
                timeout: header
                    .timeout_ms
                    .filter(|it| *it > 0)
                    .map_or(TIMEOUT, Duration::from_millis),
                request_bytes,
                request_cells: cells,
                response_cells: ResponseCells { block: has_block.then(Vec::new) },
            };
            let message = dispatcher.dispatch(&mut call, &header.method, &parameter).await;
            (header.call, message.map(|it| (it, call.response_cells.block.unwrap_or_default())))
        });
        Ok(Call { answer, actions, reads })
    }

    fn refusal(Header { call, .. }: Header, error: Error) -> Option<Self::Answer> {
        (call != NO_CALL).then(|| (call, Err(error.into())))
    }

    fn write(_: Header, (call, reply): Self::Answer, out: &mut Vec<u8>) {
        write_frame(call, reply, out);
    }
}

pub fn fuzz(bytes: &[u8]) {
    let frame = Bytes::copy_from_slice(bytes);
    let (parameter, cells) = split(&frame).map_or((frame.clone(), frame), |it| (it.1, it.2));
    let write = |mutation: &proto::Mutation, condition: &Option<Box<proto::Condition>>| {
        let cells = super::cells::take_cells(&mut cells.clone(), mutation.cells_in_block)?;
        let mutation = mutation.translate(&cells, Default::default())?;
        condition.as_ref().map(|it| it.guard(mutation)).transpose()
    };
    drop(decode::<ConnectionHeader>(&parameter));
    drop(decode::<proto::GetRequest>(&parameter).map(|it| it.get.selection()));
    drop(decode::<proto::ScanRequest>(&parameter).map(|it| (it.scan.keys(), it.scan.selection())));
    drop(
        decode::<proto::CreateTableRequest>(&parameter).map(|it| super::schemas::table(it.schema)),
    );
    if let Ok(request) = decode::<proto::MutateRequest>(&parameter)
        && request.check_inline_edits().is_ok()
    {
        drop(write(&request.mutation, &request.condition));
    }
    if let Ok(request) = decode::<proto::MultiRequest>(&parameter) {
        for group in request.decode_groups().flatten() {
            let mutations = group.decode_actions().filter_map(|action| action.ok()?.mutation);
            mutations.for_each(|mutation| drop(write(&mutation, &group.condition)));
        }
    }
}
