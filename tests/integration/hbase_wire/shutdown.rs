//! A server that shuts down answers the calls that it has begun, on every port.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use minke::Get;
use minke::rpc::frame::{self, GREETING_LEN};
use minke::rpc::message::{Origin, Request, Rest, ScanRequest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::rig;
use super::wire::{Client, bytes, message, region};
use crate::rig::{Ending, Rig, eventually, put};

/// In Thrift's compact protocol, adds 1 to f:n of the row "a".
const INCREMENT: &[u8] = b"\x82\x21\x01\x0fatomicIncrement\x18\x01t\x18\x01a\x18\x03f:n\x16\x02\0";
const GET: &[u8] = b"\x82\x21\x01\x11getRowWithColumns\x18\x01t\x18\x01r\0";
/// More than the buffers of two sockets hold.
const VALUE_BYTES: usize = 9 << 20;

/// Shuts the server down while `meanwhile` runs.
async fn stop_during(mut rig: Rig, meanwhile: impl Future<Output = ()>) -> Rig {
    let stopping = tokio::task::spawn_blocking(move || {
        rig.stop(Ending::Clean);
        rig
    });
    meanwhile.await;
    stopping.await.unwrap()
}

#[tokio::test]
async fn a_thrift_increment_that_is_applied_is_answered() {
    let (mut rig, answered) = (rig().await, AtomicU64::new(0));
    rig.create("f").await;
    for _ in 0..10 {
        let (address, before) = (rig.server().thrift_address().unwrap(), answered.load(SeqCst));
        let count_up = async |_| -> std::io::Result<()> {
            let (mut socket, mut reply) = (TcpStream::connect(address).await?, [0; 200]);
            loop {
                socket.write_all(INCREMENT).await?;
                // After the name comes the first field, which is a number unless the call failed.
                if socket.read(&mut reply).await? == 0 || reply[19] != 0x06 {
                    return Ok(());
                }
                answered.fetch_add(1, SeqCst);
            }
        };
        let stopping = async {
            eventually("they count", async || answered.load(SeqCst) > before + 50).await;
            stop_during(rig, async {}).await
        };
        (_, rig) = tokio::join!(futures::future::join_all((0..8).map(count_up)), stopping);
        rig.start().await;
        let row = rig.table().get(Get::new("a")).await.unwrap().unwrap();
        assert_eq!(row.get("f", "n"), Ok(Some(answered.load(SeqCst))));
    }
}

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
    let mut bytes = frame::greeting().to_vec();
    frame::write(1, &request, &mut bytes).unwrap();
    socket.write_all(&bytes).await.unwrap();
    socket.read_exact(&mut [0; GREETING_LEN]).await.unwrap();
    socket
}

#[tokio::test]
async fn a_reply_that_is_half_sent_is_finished() {
    for port in ["native", "rpc", "thrift"] {
        let rig = rig().await;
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
        stop_during(rig, reading).await;
    }
}
