//! The Thrift port, in raw bytes. `scripts/check/other-clients` tests it with happybase.

use std::io::ErrorKind;
use std::time::Duration;

use minke::Put;
use minke::limits::MAX_FRAME;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::rig;
use super::wire::framed;
use crate::rig::{Rig, text};

/// `getVer("t", "r", "f:q", 1)` as call 7, and its answer: "v" at time 5.
const BINARY: [&[u8]; 2] = [
    b"\x80\x01\0\x01\0\0\0\x06getVer\0\0\0\x07\
      \x0b\0\x01\0\0\0\x01t\x0b\0\x02\0\0\0\x01r\x0b\0\x03\0\0\0\x03f:q\x08\0\x04\0\0\0\x01\0",
    b"\x80\x01\0\x02\0\0\0\x06getVer\0\0\0\x07\
      \x0f\0\0\x0c\0\0\0\x01\x0b\0\x01\0\0\0\x01v\x0a\0\x02\0\0\0\0\0\0\0\x05\0\0",
];
const COMPACT: [&[u8]; 2] = [
    b"\x82\x21\x07\x06getVer\x18\x01t\x18\x01r\x18\x03f:q\x15\x02\0",
    b"\x82\x41\x07\x06getVer\x09\0\x1c\x18\x01v\x16\x0a\0\0",
];
/// Puts "w" in f:q of the row "s".
const PUT: &[u8] =
    b"\x82\x21\x01\x0amutateRows\x18\x01t\x19\x1c\x18\x01s\x19\x1c\x12\x18\x03f:q\x18\x01w\x11\0\0\0";
const SCAN: &[u8] = b"\x82\x21\x01\x13scannerOpenWithScan\x18\x01t\
    \x1c\x18\x01a\x39\x18\x01f\x28\x0dPageFilter(1)\x15\x02\x11\x11\0\x1b\0\0";
/// Less than the server's patience, so that only a refusal closes a connection in time.
const WAIT: Duration = Duration::from_secs(20);

/// A compact call of `name`, up to its arguments.
fn call(name: &str) -> Vec<u8> {
    [b"\x82\x21\x01", &[name.len() as u8][..], name.as_bytes()].concat()
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

async fn filled_rig() -> Rig {
    let rig = rig().await;
    rig.create("f").await.put(Put::new("r").cell_at("f", "q", 5, "v")).await.unwrap();
    rig
}

async fn connect(rig: &Rig) -> TcpStream {
    let socket = TcpStream::connect(rig.server().thrift_address().unwrap()).await.unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

/// What the server sends until it closes the connection.
async fn until_closed(mut socket: TcpStream) -> Vec<u8> {
    let mut answer = Vec::new();
    match timeout(WAIT, socket.read_to_end(&mut answer)).await.expect("it stays open") {
        Err(error) if error.kind() != ErrorKind::ConnectionReset => panic!("{error}"),
        _ => answer,
    }
}

async fn exchange(rig: &Rig, request: &[u8]) -> Vec<u8> {
    let mut socket = connect(rig).await;
    socket.write_all(request).await.unwrap();
    // The server may have closed it already.
    socket.shutdown().await.ok();
    until_closed(socket).await
}

#[tokio::test]
async fn answers_in_the_protocol_and_framing_of_each_call() {
    let rig = filled_rig().await;
    let [request, answer] =
        [0, 1].map(|i| [BINARY[i], &framed(BINARY[i]), COMPACT[i], &framed(COMPACT[i])].concat());
    assert_eq!(exchange(&rig, &request).await, answer);

    let mut socket = connect(&rig).await;
    for byte in request {
        socket.write_all(&[byte]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    socket.shutdown().await.unwrap();
    assert_eq!(until_closed(socket).await, answer);

    assert_eq!(exchange(&rig, PUT).await, b"\x82\x41\x01\x0amutateRows\0");
    assert_eq!(text(&rig.table(), "s").await.as_deref(), Some("w"));
    assert_eq!(exchange(&rig, SCAN).await, b"\x82\x41\x01\x13scannerOpenWithScan\x05\0\x02\0");
}

#[tokio::test]
async fn a_call_that_makes_no_sense_is_answered_and_the_connection_goes_on() {
    let rig = filled_rig().await;
    for (name, arguments, cause) in [
        ("frobnicate", &b"\x17doubles!\x1a\x21\x01\x02\0"[..], "no Thrift call 'frobnicate'"),
        ("deleteTable", b"\0", "lacks its table"),
        ("deleteTable", b"\x15\x02\0", "expected a Binary"),
        ("deleteTable", b"\x18\x01\xff\0", "not UTF-8"),
    ] {
        let answer = exchange(&rig, &[&call(name), arguments, COMPACT[0]].concat()).await;
        assert!(has(&answer, cause) && answer.ends_with(COMPACT[1]), "{}", answer.escape_ascii());
    }
}

#[tokio::test]
async fn garbage_and_oversized_input_close_the_connection() {
    let rig = filled_rig().await;
    let with = |arguments: &[&[u8]]| [call("getVer"), arguments.concat()].concat();
    for request in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0; 16],
        vec![0xff; 16],
        BINARY[1].to_vec(),
        (MAX_FRAME as u32 + 1).to_be_bytes().to_vec(),
        b"\x80\x01\0\x01\0\0\x10\0".to_vec(),
        [&BINARY[0][..21], b"\xff\xff\xff\xff"].concat(),
        framed(&[COMPACT[0], b"\0"].concat()),
        framed(&COMPACT[0][..COMPACT[0].len() - 1]),
        framed(&with(&[b"\x18", &varint(1000)])),
        with(&[b"\x18", &varint(MAX_FRAME)]),
        with(&[b"\x19\xf3", &varint(MAX_FRAME)]),
        with(&[b"\x1b", &varint(MAX_FRAME / 2), b"\x88"]),
        with(&[&[0x1c; 20]]),
        with(&[&[0x19; 20]]),
        with(&[b"\x16", &[0x80; 11]]),
        with(&[b"\x1e"]),
    ] {
        let mut socket = connect(&rig).await;
        socket.write_all(&request).await.unwrap();
        assert_eq!(until_closed(socket).await, b"", "{}", request.escape_ascii());
    }

    // No one value is too large, but the message is.
    let mut socket = connect(&rig).await;
    let field = [b"\x18", &varint(1 << 20)[..], &vec![0; 1 << 20]].concat();
    socket.write_all(&call("getVer")).await.unwrap();
    for _ in 0..=MAX_FRAME >> 20 {
        socket.write_all(&field).await.ok();
    }
    assert_eq!(until_closed(socket).await, b"");
    assert_eq!(exchange(&rig, BINARY[0]).await, BINARY[1]);
}

#[tokio::test]
async fn a_response_has_a_limit() {
    let rig = filled_rig().await;
    rig.table().put(Put::new("b").cell("f", "q", vec![0; 8 << 20])).await.unwrap();
    let rows = [&b"\x18\x01t\x19\x98"[..], &b"\x01b".repeat(9), b"\0"].concat();
    let answer = exchange(&rig, &[call("getRowsWithColumns"), rows].concat()).await;
    assert!(answer.len() < 200 && has(&answer, "the response"), "{} bytes", answer.len());
}

#[tokio::test]
async fn damaged_calls_do_no_harm() {
    let rig = filled_rig().await;
    let mut random = fastrand::Rng::with_seed(1);
    let (mut answered, mut refused) = (0, 0);
    for _ in 0..1000 {
        let mut request = random.choice([BINARY[0], COMPACT[0], PUT, SCAN]).unwrap().to_vec();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..request.len());
            match random.u8(..4) {
                0 => drop(request.remove(at)),
                1 => request.insert(at, random.u8(..)),
                _ => request[at] ^= 1 << random.u8(..8),
            }
        }
        if random.bool() {
            request = framed(&request);
        }
        // A panic would look like a refusal on the socket.
        minke::fuzz_hbase(&request);
        if exchange(&rig, &request).await.is_empty() { refused += 1 } else { answered += 1 }
    }
    assert!(answered > 100 && refused > 100, "{answered} were answered and {refused} refused");
    let answer = exchange(&rig, &[call("isTableEnabled"), b"\x18\x01t\0".to_vec()].concat()).await;
    assert_eq!(answer, b"\x82\x41\x01\x0eisTableEnabled\x01\0\0");
}
