//! Where the listeners are, whom they let in, and what ends a connection.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use minke::{Config, Connection, HBaseConfig, Rights, Scope, Server, TableSchema};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::wire::OPENING;
use super::{on_free_ports, rig};
use crate::access::pki::Pki;
use crate::access::tls::dial;
use crate::rig::{noise, put};

/// What the server says before it closes the connection, which it must do by itself.
async fn last_words(address: Option<SocketAddr>, input: &[u8]) -> String {
    let (mut socket, mut said) = (TcpStream::connect(address.unwrap()).await.unwrap(), Vec::new());
    let _ = socket.write_all(input).await;
    let ending = tokio::time::timeout(Duration::from_secs(9), socket.read_to_end(&mut said)).await;
    assert!(ending.is_ok(), "it is still open after {:?}", &input[..input.len().min(20)]);
    String::from_utf8_lossy(&said).into()
}

#[tokio::test]
async fn garbage_and_oversized_input_close_the_connection() {
    let rig = rig().await;
    let (rpc, zookeeper) = (rig.server().hbase_address(), rig.server().zookeeper_address());
    let opened = |rest: &[u8]| [OPENING, rest].concat();
    for input in [
        noise(1, 100_000),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        b"HBas\x00\x50\x00\x01\x00\x00".to_vec(),
        b"HBas\x00\x50\0\0\0\x01\xFF".to_vec(),
        opened(b"\x04\0\0\x01"),
        opened(b"\xFF\xFF\xFF\xFF"),
        opened(b"\0\0\0\x02\x7F\0"),
        // Its cells are said to be longer than the frame.
        opened(b"\0\0\0\x05\x04\x2A\x02\x08\x09"),
    ] {
        assert_eq!(last_words(rpc, &input).await, "");
    }
    for input in [&noise(2, 100_000)[..], b"ruok", b"\0\x01\0\0", b"\0\0\0\x02\0\0"] {
        assert_eq!(last_words(zookeeper, input).await, "");
    }
    assert!(last_words(rpc, b"HBas\x00\x51").await.contains("does not support Kerberos"));
}

#[tokio::test]
async fn a_real_client_of_zookeeper_reads_the_znodes_and_cannot_write() {
    use zookeeper_client::{Client, Error};
    let rig = rig().await;
    let client =
        Client::connect(&rig.server().zookeeper_address().unwrap().to_string()).await.unwrap();
    assert_eq!(client.list_children("/").await.unwrap(), ["hbase"]);
    let (children, stat) = client.get_children("/hbase").await.unwrap();
    assert_eq!(
        (children.join(" "), stat.num_children),
        ("hbaseid master meta-region-server".into(), 3)
    );
    let (content, stat) = client.get_data("/hbase/master").await.unwrap();
    assert!(String::from_utf8_lossy(&content).contains("127.0.0.1"));
    assert_eq!(stat.data_length as usize, content.len());
    assert_eq!(client.check_stat("/hbase/mast").await, Ok(None));
    assert_eq!(client.delete("/hbase/master", None).await, Err(Error::Unimplemented));
}

#[tokio::test]
async fn with_access_control_every_port_needs_a_certificate_and_data_needs_a_right() {
    let (pki, data) = (Pki::new(), tempfile::tempdir().unwrap());
    let mut config = Config::embedded(data.path());
    on_free_ports(&mut config);
    pki.lock(&mut config);
    let server = Server::start(config).unwrap();
    let root = Connection::connect_with(server.address(), pki.root()).await.unwrap();
    root.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    root.table("t").put(put("r", "treasure")).await.unwrap();
    root.admin().grant("ines", Rights::READ, Scope::table("t")).await.unwrap();
    let answer = |address: Option<SocketAddr>, user, request: &[u8]| {
        let (mut stream, mut answer) = (dial(&pki, address.unwrap(), user), [0; 999]);
        let length = stream.write_all(request).and_then(|()| stream.read(&mut answer)).unwrap_or(0);
        String::from_utf8_lossy(&answer[..length]).into_owned()
    };

    let get = b"\x82\x21\x07\x06getVer\x18\x01t\x18\x01r\x18\x03f:q\x15\x02\0";
    assert_eq!(answer(server.thrift_address(), None, get), "");
    assert!(answer(server.thrift_address(), Some("olaf"), get).contains("access denied"));
    assert!(answer(server.thrift_address(), Some("ines"), get).contains("treasure"));
    let session = [&[0, 0, 0, 28][..], &[0; 28]].concat();
    assert_eq!(answer(server.zookeeper_address(), None, &session), "");
    assert_ne!(answer(server.zookeeper_address(), Some("olaf"), &session), "");
    assert!(answer(server.hbase_address(), None, b"Regist").contains("needs a client certificate"));
}

#[test]
fn a_listener_that_would_be_exposed_or_useless_is_refused() {
    let data = tempfile::tempdir().unwrap();
    let refusal = |adjust: &dyn Fn(&mut Config, &mut HBaseConfig)| {
        let mut config = Config::embedded(data.path());
        on_free_ports(&mut config);
        let mut hbase = config.hbase.take().unwrap();
        adjust(&mut config, &mut hbase);
        config.hbase = Some(hbase);
        Server::start(config).err().unwrap().to_string()
    };
    assert!(refusal(&|_, it| it.listen = "0.0.0.0:0".into()).contains("not a loopback"));
    assert!(refusal(&|_, it| it.zookeeper = "0.0.0.0:0".into()).contains("not a loopback"));
    assert!(refusal(&|_, it| it.thrift = "0.0.0.0:0".into()).contains("not a loopback"));
    assert!(refusal(&|_, it| it.znode = "hbase/".into()).contains("must be a path"));
    let pki = Pki::new();
    let without_certificates = refusal(&|config, _| {
        pki.lock(config);
        config.tls.as_mut().unwrap().client_authority = None;
    });
    assert!(without_certificates.contains("needs client_authority"));

    // If this fails, another program has the port, which serves as well.
    let _taken = std::net::TcpListener::bind("127.0.0.1:9090");
    assert!(refusal(&|_, it| it.thrift = HBaseConfig::default().thrift).contains("Prometheus"));
}
