//! The server as a client that writes its own frames meets it.

use std::time::Duration;

use minke::limits::MAX_FRAME;
use minke::rpc::frame::{self, GREETING_LEN, HEADER_LEN, Header};
use minke::rpc::message::{
    Answer, Batch, Credential, Origin, Request, Response, Rest, RoutedAction, Sender,
};
use minke::version::Versions;
use minke::{Action, Connection, Error, Filter, Get, Increment, Secret};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Rig, noise, put, text};

struct Raw(TcpStream);

impl Raw {
    async fn connect(rig: &Rig) -> Self {
        Self::to(&rig.server().address().to_string()).await
    }

    async fn to(address: &str) -> Self {
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        socket.write_all(&frame::greeting(Default::default())).await.unwrap();
        socket.read_exact(&mut [0; GREETING_LEN]).await.unwrap();
        Self(socket)
    }

    async fn send(&mut self, claimed_len: usize, body: &[u8]) {
        let header = [&(claimed_len as u32).to_le_bytes()[..], &7u64.to_le_bytes()].concat();
        self.0.write_all(&[&header, body].concat()).await.unwrap();
    }

    async fn receive(&mut self) -> minke::Result<Response> {
        let mut header = [0; HEADER_LEN];
        self.0.read_exact(&mut header).await.unwrap();
        let mut body = vec![0; Header::peek(&header).unwrap().len];
        self.0.read_exact(&mut body).await.unwrap();
        bincode::serde::decode_from_slice(&body, bincode::config::standard()).unwrap().0
    }

    async fn call(&mut self, body: &[u8]) -> minke::Result<Response> {
        self.send(body.len(), body).await;
        self.receive().await
    }

    async fn region(&mut self) -> u64 {
        match self
            .call(&encode(&Request::Locate { table: "t".into(), range: Default::default() }))
            .await
        {
            Ok(Response::Locate(locations)) => locations.regions[0].region,
            other => panic!("{other:?}"),
        }
    }

    async fn is_closed(&mut self) -> bool {
        self.0.read(&mut [0]).await.ok().is_none_or(|count| count == 0)
    }
}

/// One attempt, on a connection of its own.
pub async fn call_once(address: &str, request: &Request) -> minke::Result<Response> {
    let (mut raw, body) = (Raw::to(address).await, encode(request));
    raw.send(body.len(), &body).await;
    match raw.0.peek(&mut [0]).await {
        Ok(1) => raw.receive().await,
        _ => Err(Error::Interrupted("the connection was closed".into())),
    }
}

/// The same, after logging in.
pub async fn call_as(
    address: &str,
    token: Option<&Secret>,
    request: &Request,
) -> minke::Result<Response> {
    let mut raw = Raw::to(address).await;
    if let Some(token) = token {
        raw.call(&encode(&Request::LogIn(Credential::Token(token.clone())))).await.unwrap();
    }
    raw.call(&encode(request)).await
}

fn encode(request: &Request) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write(0, request, &mut bytes).unwrap();
    bytes.split_off(HEADER_LEN)
}

const SENDER: Sender =
    Sender { client: 1, lowest_unanswered: 0, age_ms: 0, patience_ms: 0, origin: Origin::Client };

fn batch(region: u64, sender: Sender, write_number: u64, action: impl Into<Action>) -> Vec<u8> {
    let actions = vec![RoutedAction { region, write_number, action: action.into(), lock: None }];
    encode(&Request::Batch(Batch { sender, actions }))
}

#[tokio::test]
async fn another_protocol_or_version_is_turned_away() {
    let rig = Rig::new().await;
    let own = Versions::CURRENT.newest;
    let greeting_of = |newest| frame::greeting(Versions { oldest: 0, newest });
    for greeting in [&b"GET / HTTP/1.1\r\n\r\n"[..8], &greeting_of(2), &greeting_of(own + 2)] {
        let mut socket = TcpStream::connect(rig.server().address()).await.unwrap();
        socket.write_all(greeting).await.unwrap();
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply).await.unwrap();
        assert_eq!(reply, [*b"MINK", own.to_le_bytes()].concat());
    }

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let newer_server = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.write_all(&greeting_of(own + 2)).await.unwrap();
        socket
    };
    let (connected, _) =
        tokio::join!(Connection::connect(listener.local_addr().unwrap()), newer_server);
    let error = connected.unwrap_err().to_string();
    let expected = format!("protocol version {}, and this build has version {own}", own + 2);
    assert!(error.contains(&expected) && error.ends_with("upgrade this one"), "{error}");
}

#[tokio::test]
async fn the_documented_request_has_the_documented_bytes() {
    let mut bytes = Vec::new();
    frame::write(5, &Request::Locate { table: "t".into(), range: Default::default() }, &mut bytes)
        .unwrap();
    assert_eq!(bytes, b"\x05\0\0\0\x05\0\0\0\0\0\0\0\x02\x01t\0\0");
    let put = batch(3, SENDER, 9, put("r", "v"));
    assert_eq!(put, b"\0\x01\0\0\0\0\x01\x03\x09\x01\x01r\x07\0\x01f\x01q\x01v\0\0\0");
}

#[tokio::test]
async fn mangled_requests_get_an_answer_and_harm_nobody() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let mut raw = Raw::connect(&rig).await;
    let region = raw.region().await;
    let parts = vec![Filter::prefix("r"), Filter::Page(3), Filter::column_equals("f", "q", "v")];
    let filter = Filter::Skip(Box::new(Filter::OneOf(parts)));
    let scan = minke::rpc::message::ScanRequest {
        region,
        rest: Rest { range: minke::KeyRange::prefix("r"), progress: vec![0, 1] },
        reverse: true,
        query: Get::new("r").column("f", "q").filter(&filter).query().clone(),
        max_rows: 5,
        pages: 0,
        piece: None,
        origin: Origin::Client,
    };
    let valid = [
        batch(region, SENDER, 1, put("r", "v").cell_at("f", "p", 5, "w")),
        batch(region, SENDER, 2, Increment::new("r").column("f", "n", 1)),
        batch(region, SENDER, 3, Get::new("r").column("f", "q")),
        encode(&Request::Scan(scan)),
    ];
    let mut random = fastrand::Rng::with_seed(0);
    let mut malformed = 0;
    for round in 0..6000 {
        let mut body = valid[round % valid.len()].clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..body.len());
            match random.u8(..8) {
                0 => body.truncate(at + 1),
                1 => drop(body.splice(at..at, [253, 255, 255, 255, 255, 255, 255, 255, 255])),
                2..5 => body[at] = random.u8(..8),
                _ => body[at] = random.u8(..),
            }
        }
        let answer = format!("{:?}", raw.call(&body).await);
        assert!(!answer.contains("Interrupted"), "{body:?} made an actor panic");
        malformed += usize::from(answer.contains("malformed"));
    }
    assert!((2000..5500).contains(&malformed), "{malformed} were malformed");
    rig.table().put(put("after", "fine")).await.unwrap();
    assert_eq!(text(&rig.table(), "after").await.unwrap(), "fine");
}

#[tokio::test]
async fn the_server_refuses_what_the_client_would_not_send() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let mut raw = Raw::connect(&rig).await;
    let region = raw.region().await;
    let writes = [
        (put("", ""), "a row key cannot be empty"),
        (minke::Put::new("r"), "names no column"),
        (minke::Put::new("r").cell_at("f", "q", u64::MAX, ""), "a timestamp cannot exceed"),
    ];
    for (write_number, (write, cause)) in (0..).zip(writes) {
        let answer = format!("{:?}", raw.call(&batch(region, SENDER, write_number, write)).await);
        assert!(answer.contains(cause), "{answer}");
    }
    assert_eq!(table.scan(minke::Scan::new()).next_row().await, Ok(None));
}

#[tokio::test]
async fn oversized_frames_and_lists_are_refused_at_once() {
    let rig = Rig::new().await;
    let mut raw = Raw::connect(&rig).await;
    let action =
        RoutedAction { region: 0, write_number: 0, action: Get::new("r").into(), lock: None };
    let crowd = Batch { sender: SENDER, actions: vec![action; 10_001] };
    let error = raw.call(&encode(&Request::Batch(crowd))).await.unwrap_err().to_string();
    assert!(error.contains("more than 10000 items"), "{error}");
    raw.send(MAX_FRAME + 1, b"").await;
    assert!(matches!(raw.receive().await, Err(Error::TooLarge { .. })));
    assert!(raw.is_closed().await);
}

#[tokio::test]
async fn half_sent_frames_and_unread_replies_hold_up_nobody_else() {
    let rig = Rig::with(|config| config.memory = 32 << 20).await;
    let table = rig.create("f").await;
    table.put(put("large", noise(0, 1 << 20))).await.unwrap();
    let mut stalled = Vec::new();
    for claimed in [10, 100_000, MAX_FRAME].repeat(8) {
        let mut raw = Raw::connect(&rig).await;
        raw.send(claimed, b"half").await;
        stalled.push(raw);
    }
    // Each is more than the server sets aside for all requests.
    for _ in 0..2 {
        let mut raw = Raw::connect(&rig).await;
        raw.send(MAX_FRAME, &vec![0; 8 << 20]).await;
        stalled.push(raw);
    }
    for _ in 0..3 {
        let mut deaf = Raw::connect(&rig).await;
        let get = batch(deaf.region().await, SENDER, 0, Get::new("large"));
        for _ in 0..1000 {
            deaf.send(get.len(), &get).await;
        }
        stalled.push(deaf);
    }
    let others = async {
        table.put(put("larger", noise(1, 5 << 20))).await.unwrap();
        table.get(Get::new("large")).await.unwrap().unwrap()
    };
    // Sooner than the server gives up on the stalled connections.
    let row = tokio::time::timeout(Duration::from_secs(25), others).await.unwrap();
    assert_eq!(row.value("f", "q").unwrap(), noise(0, 1 << 20));
}

#[tokio::test]
async fn an_id_that_is_too_old_is_refused_and_not_applied() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let mut raw = Raw::connect(&rig).await;
    let region = raw.region().await;
    let mut count = async |sender, write_number| {
        let increment = Increment::new("r").column("f", "n", 1);
        match raw.call(&batch(region, sender, write_number, increment)).await {
            Ok(Response::Batch(answers)) => match &answers[0] {
                Answer::Done(Err(Error::OutcomeUnknown(_))) => None,
                answer => answer.row().unwrap().get::<i64>("f", "n").unwrap(),
            },
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(count(SENDER, 0).await, Some(1));
    assert_eq!(count(SENDER, 0).await, Some(1));
    assert_eq!(count(Sender { lowest_unanswered: 1, ..SENDER }, 1).await, Some(2));
    assert_eq!(count(SENDER, 0).await, None, "a late copy of an answered write");
    assert_eq!(count(Sender { age_ms: 601_000, ..SENDER }, 2).await, None, "an expired write");
    assert_eq!(count(SENDER, 3).await, Some(3));
}

#[tokio::test]
async fn outcomes_forgotten_for_lack_of_memory_are_refused_and_not_applied() {
    let rig = Rig::with(|config| config.memory = 16 << 20).await;
    let table = rig.create("f").await;
    table.put(put("r", vec![0; 1 << 20])).await.unwrap();
    let mut raw = Raw::connect(&rig).await;
    let append =
        batch(raw.region().await, SENDER, 0, minke::Append::new("r").column("f", "q", "!"));
    crate::rig::eventually("the outcome is forgotten", async || {
        rig.advance(2000);
        matches!(raw.call(&append).await, Ok(Response::Batch(answers)) if answers[0].row().is_none())
    })
    .await;
    assert_eq!(text(&table, "r").await.unwrap().len(), (1 << 20) + 1);
}

#[tokio::test]
async fn a_filter_nested_without_end_is_refused_as_it_is_decoded() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let mut raw = Raw::connect(&rig).await;
    let region = raw.region().await;
    // A prefix of a million bytes is turned into a million Skips of the same length.
    let skip = Filter::Skip(Box::new(Filter::FirstKeyOnly));
    let skip = bincode::serde::encode_to_vec(skip, bincode::config::standard()).unwrap()[0];
    let get = Get::new("r").filter(&Filter::prefix(vec![skip; 1_000_000]));
    let mut body = batch(region, SENDER, 0, get);
    let start = body.len() - 1_000_007;
    body[start..start + 6].fill(skip);
    let answer = format!("{:?}", raw.call(&body).await);
    assert!(answer.contains("nested more than 100 deep"), "{answer}");
}
