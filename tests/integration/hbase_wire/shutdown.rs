//! A server that shuts down answers the calls that it has begun, on every port.

use minke::rpc::frame::{self, GREETING_LEN};
use minke::rpc::message::{Origin, Request, Rest, ScanRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rig;
use super::wire::{Client, bytes, message, region};
use crate::monitoring::{fetch, with_http};
use crate::rig::{Ending, Rig, put};
use crate::settle::settle;

/// Reads the row "r", in Thrift's compact protocol.
const GET: &[u8] = b"\x82\x21\x01\x11getRowWithColumns\x18\x01t\x18\x01r\0";
/// More than the buffers of two sockets hold.
const VALUE_BYTES: usize = 9 << 20;

async fn native_scan(rig: &Rig) -> TcpStream {
    let mut socket = TcpStream::connect(rig.server().address()).await.unwrap();
    let region = rig.admin().list_regions("t").await.unwrap()[0].id;
    let request = Request::Scan(ScanRequest {
        region,
        rest: Rest::default(),
        reverse: false,
        query: Default::default(),
        max_rows: 1,
        pages: 0,
        piece: None,
        origin: Origin::Client,
    });
    let mut bytes = frame::greeting(Default::default()).to_vec();
    frame::write(1, &request, &mut bytes).unwrap();
    socket.write_all(&bytes).await.unwrap();
    socket.read_exact(&mut [0; GREETING_LEN]).await.unwrap();
    socket
}

#[tokio::test]
async fn a_reply_that_is_half_sent_is_finished() {
    for port in ["native", "rpc", "thrift"] {
        let mut rig = rig().await;
        rig.create("f").await.put(put("r", vec![7; VALUE_BYTES])).await.unwrap();
        let thrift = rig.server().thrift_address().unwrap();
        let mut idle = Client::of(&rig).await;
        idle.ask("IsMasterRunning", &[]).await.unwrap();
        let mut socket = match port {
            "native" => native_scan(&rig).await,
            "rpc" => {
                let mut client = Client::of(&rig).await;
                client.send("Get", &[region(&rig, "t").await, message(2, &[bytes(1, "r")])]).await;
                client.0
            }
            _ => {
                let mut socket = TcpStream::connect(thrift).await.unwrap();
                socket.write_all(GET).await.unwrap();
                socket
            }
        };
        socket.peek(&mut [0]).await.unwrap();
        let reading = async move {
            // The shutdown has reached the connections once the idle one is closed.
            assert_eq!(idle.0.read(&mut [0]).await.unwrap(), 0);
            // The start of another call, which must not turn the close into a reset.
            socket.write_all(&[0]).await.unwrap();
            let mut reply = Vec::new();
            let ended = socket.read_to_end(&mut reply).await;
            assert!(
                ended.is_ok() && reply.len() > VALUE_BYTES,
                "{port}: {} bytes, {ended:?}",
                reply.len()
            );
        };
        let stopping = tokio::task::spawn_blocking(move || rig.stop(Ending::Clean));
        tokio::join!(reading, stopping).1.unwrap();
    }
}

#[tokio::test]
async fn an_http_request_that_is_half_received_is_answered() {
    let mut rig = Rig::with(with_http).await;
    let http = rig.server().http_address().unwrap();
    let mut idle = TcpStream::connect(http).await.unwrap();
    let mut socket = TcpStream::connect(http).await.unwrap();
    socket.write_all(b"GET /readyz HTTP/1.1\r\n").await.unwrap();
    // One thread serves the connections in order, so it has read that line before it answers a third.
    assert_eq!(fetch(http, "/readyz").0, 200);
    let asking = async move {
        assert_eq!(idle.read(&mut [0]).await.unwrap(), 0);
        // A server that does not wait for the request is gone after this.
        settle().await;
        socket.write_all(b"Host: localhost\r\n\r\n").await.unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains("the server is shutting down"), "{reply:?}");
    };
    let stopping = tokio::task::spawn_blocking(move || rig.stop(Ending::Clean));
    tokio::join!(asking, stopping).1.unwrap();
}
