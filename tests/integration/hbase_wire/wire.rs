//! A client of HBase's RPC that writes and reads protobuf by the numbers of its fields.

use minke::Server;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::Rig;

pub const OPENING: &[u8] = b"HBas\x00\x50\0\0\0\0";

pub fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 0x7F {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

pub fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn delimited(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len() as u64), bytes].concat()
}

pub fn bytes(field: u64, value: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), delimited(value.as_ref())].concat()
}

pub fn message(field: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    bytes(field, fields.concat())
}

pub fn frame(method: &str, parameter: &[u8]) -> Vec<u8> {
    let header = [number(1, 7), bytes(3, method), number(4, 1)].concat();
    [delimited(&header), delimited(parameter)].concat()
}

pub struct Client(pub TcpStream);

impl Client {
    /// It gives no version, and takes its cells inline.
    pub async fn of(rig: &Rig) -> Self {
        Self::with_header(rig, &[]).await
    }

    /// It opens as this version of the Java client does, and so takes cell blocks.
    pub async fn java(rig: &Rig, version: &str) -> Self {
        let codec = bytes(3, "org.apache.hadoop.hbase.codec.KeyValueCodec");
        Self::with_header(rig, &[codec, message(5, &[bytes(1, version)])]).await
    }

    pub async fn with_header(rig: &Rig, fields: &[Vec<u8>]) -> Self {
        Self::at(rig.server(), fields).await
    }

    pub async fn at(server: &Server, fields: &[Vec<u8>]) -> Self {
        let opening = [&OPENING[..6], &framed(&fields.concat())].concat();
        let mut socket = TcpStream::connect(server.hbase_address().unwrap()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(&opening).await.unwrap();
        Self(socket)
    }

    pub async fn send(&mut self, method: &str, fields: &[Vec<u8>]) {
        self.0.write_all(&framed(&frame(method, &fields.concat()))).await.unwrap();
    }

    pub async fn call(&mut self, method: &str, fields: &[Vec<u8>]) -> Vec<u8> {
        self.send(method, fields).await;
        let mut response = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut response).await.unwrap();
        response
    }

    /// The response's message, without its cell block, or else the text of its exception.
    pub async fn ask(&mut self, method: &str, fields: &[Vec<u8>]) -> Result<Fields, String> {
        let response = self.call(method, fields).await;
        let mut rest = &response[..];
        match Fields(take_delimited(&mut rest)).all(2).first() {
            Some(exception) => Err(exception.one(2).text()),
            None => Ok(Fields(take_delimited(&mut rest))),
        }
    }

    pub async fn text(&mut self, method: &str, fields: &[Vec<u8>]) -> String {
        String::from_utf8_lossy(&self.call(method, fields).await).into()
    }
}

pub fn named(name: &str) -> Vec<u8> {
    message(1, &[number(1, 1), bytes(2, name)])
}

/// The first region of `t`, as if it were of this table. Calls for data do not check the hash.
pub async fn region(rig: &Rig, table: &str) -> Vec<u8> {
    let id = rig.admin().list_regions("t").await.unwrap()[0].id;
    named(&format!("{table},,{id}.{:032}.", 0))
}

pub fn increment(nonce: u64) -> Vec<u8> {
    let edit = message(2, &[bytes(1, "n"), bytes(2, 1u64.to_be_bytes())]);
    message(2, &[bytes(1, "a"), number(2, 1), message(3, &[bytes(1, "f"), edit]), number(9, nonce)])
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

/// The specifier of each region of `t`, with the hash that admin calls check.
pub async fn regions(rig: &Rig) -> Vec<Vec<u8>> {
    let scan = message(2, &[bytes(3, "t,,"), bytes(4, "t,~")]);
    let request = [named("hbase:meta,,1"), scan, number(4, 1000)];
    let rows = Client::of(rig).await.ask("Scan", &request).await.unwrap().all(5);
    rows.iter().map(|row| named(&row.one(1).one(1).text())).collect()
}

fn take_varint(rest: &mut &[u8]) -> u64 {
    let length = rest.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let bytes = rest.split_off(..length).unwrap();
    bytes.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F))
}

fn take_delimited(rest: &mut &[u8]) -> Vec<u8> {
    let length = take_varint(rest) as usize;
    rest.split_off(..length).unwrap().into()
}

/// A message, or the bytes of a field. Those of a number are big-endian.
#[derive(Debug)]
pub struct Fields(pub Vec<u8>);

impl Fields {
    pub fn all(&self, field: u64) -> Vec<Self> {
        let (mut rest, mut found) = (&self.0[..], Vec::new());
        while !rest.is_empty() {
            let key = take_varint(&mut rest);
            let value = match key & 7 {
                0 => take_varint(&mut rest).to_be_bytes().into(),
                _ => take_delimited(&mut rest),
            };
            found.extend((key >> 3 == field).then_some(Self(value)));
        }
        found
    }

    #[track_caller]
    pub fn one(&self, field: u64) -> Self {
        self.all(field).into_iter().next().expect("the field is missing")
    }

    pub fn number(&self) -> u64 {
        u64::from_be_bytes(self.0[..].try_into().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into()
    }
}
