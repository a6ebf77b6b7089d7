//! What a real server cannot be made to do. The rest is in the integration tests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use parking_lot::Mutex;

use super::*;
use crate::storage::disk::Directory;

const HANG_UP: (u16, &str) = (0, "");
/// No answer, on a connection that stays open.
pub(super) const STALL: (u16, &str) = (1, "");
pub(super) const CONFLICT: (u16, &str) = (409, "<Code>ConditionalRequestConflict</Code>");
pub(super) const TAKEN: (u16, &str) = (412, "<Code>PreconditionFailed</Code>");

pub(super) fn options(endpoint: &str, more: &[(&str, &str)]) -> Options {
    let keys = [("endpoint", endpoint), ("access_key_id", "key"), ("secret_access_key", "hush")];
    keys.iter().chain(more).map(|&(key, value)| (key.into(), value.into())).collect()
}

/// Starts an HTTP server, and gives its URL. `answer` gets the head of each request, on a thread of
/// its own.
pub(super) fn serve(answer: impl Fn(&str) -> (u16, String) + Send + Sync + 'static) -> String {
    let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
    let url = format!("http://{}", listener.local_addr().unwrap());
    let converse = move |socket: TcpStream| {
        let mut socket = BufReader::new(socket);
        let lines = socket.by_ref().lines().map_while(io::Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let len = head.iter().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        socket.read_exact(&mut vec![0; len.unwrap_or(0)])?;
        let (status, body) = answer(&head.join("\n"));
        let fixed = "connection: close\r\netag: x\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT";
        let len = body.len();
        let reply =
            format!("HTTP/1.1 {status} X\r\n{fixed}\r\ncontent-length: {len}\r\n\r\n{body}");
        match (status, "") {
            HANG_UP => Ok(()),
            STALL => socket.read_to_end(&mut Vec::new()).map(drop),
            _ => socket.get_mut().write_all(reply.as_bytes()),
        }
    };
    std::thread::spawn(move || {
        for socket in listener.incoming() {
            let converse = converse.clone();
            std::thread::spawn(move || converse(socket?));
        }
    });
    url
}

/// An S3 server that gives these answers in turn, and the first line of each request that it has had.
pub(super) fn scripted(answers: &[(u16, &'static str)]) -> (Remote, Arc<Mutex<Vec<String>>>) {
    let (answers, requests) = (answers.to_vec(), Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    let endpoint = serve(move |head| {
        let mut seen = seen.lock();
        let (status, body) = answers.get(seen.len()).unwrap_or(&HANG_UP);
        seen.extend(head.lines().next().map(String::from));
        (*status, body.to_string())
    });
    (Remote::open("s3://bucket/root", &options(&endpoint, &[])).unwrap(), requests)
}

pub(super) fn create_against(answers: &[(u16, &'static str)]) -> Result<(), ErrorKind> {
    scripted(answers).0.create("a", b"mine".into()).map_err(|error| error.kind())
}

#[test]
fn a_create_is_refused_only_if_the_object_exists() {
    let missing = (404, "");
    assert_eq!(create_against(&[TAKEN]), Err(ErrorKind::AlreadyExists));
    assert_eq!(create_against(&[CONFLICT, (200, "")]), Err(ErrorKind::AlreadyExists));
    assert_eq!(create_against(&[CONFLICT, missing, (200, "")]), Ok(()));
    assert_eq!(create_against(&[CONFLICT, missing].repeat(4)), Err(ErrorKind::Other));
}

#[test]
fn a_create_that_is_retried_does_not_collide_with_itself() {
    assert_eq!(create_against(&[(503, ""), (200, "")]), Ok(()));
    assert_eq!(create_against(&[HANG_UP, TAKEN, (200, "mine")]), Ok(()));
    assert_eq!(create_against(&[HANG_UP, TAKEN, (200, "theirs")]), Err(ErrorKind::AlreadyExists));
}

#[test]
fn not_every_404_is_a_missing_object() {
    let kind = |body| scripted(&[(404, body); 4]).0.get("a").unwrap_err().kind();
    assert_eq!(kind("<Code>NoSuchKey</Code>"), ErrorKind::NotFound);
    assert_ne!(kind("<Code>NoSuchBucket</Code>"), ErrorKind::NotFound);
    assert_ne!(kind("<html>Some other server</html>"), ErrorKind::NotFound);
}

#[test]
fn a_failed_upload_cannot_be_finished_and_is_aborted() {
    let (started, sent) = ((200, "<Result><UploadId>7</UploadId></Result>"), (200, ""));
    let denied = (403, "<Code>AccessDenied</Code>");
    let (remote, requests) = scripted(&[started, sent, sent, denied, (404, ""), (204, "")]);
    let mut upload = remote.upload("a").unwrap();
    upload.write(vec![0; (8 << 20) + 1]).unwrap();
    assert_eq!(upload.finish().unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(upload.finish().unwrap_err().to_string(), "the upload has ended");
    drop(upload);
    assert_eq!(requests.lock()[5], "DELETE /bucket/root/a?uploadId=7 HTTP/1.1");
}

#[test]
fn a_silent_server_ends_a_call_in_time() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let s3 = Remote::open("s3://bucket", &options(&format!("http://{address}"), &[])).unwrap();
    let hdfs = Remote::open(&format!("hdfs://{address}/root"), &Options::new()).unwrap();
    let calls: [fn(&Remote) -> Option<io::Error>; 5] = [
        |it| it.create("a", vec![1]).err(),
        |it| it.get("a").err(),
        |it| it.open("a").err(),
        |it| it.list("a").err(),
        |it| it.delete("a").err(),
    ];
    std::thread::scope(|scope| {
        for (remote, call) in [&s3, &hdfs].into_iter().flat_map(|it| calls.map(|call| (it, call))) {
            scope.spawn(move || assert_eq!(call(remote).unwrap().to_string(), "no answer in 5 s"));
        }
    });
}

#[tokio::test]
async fn a_refused_connection_is_named_even_within_a_runtime() {
    // Bound, so that nobody else takes the port, but not listening.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    let s3 = Remote::open("s3://bucket", &options(&format!("http://{address}"), &[]));
    for remote in [s3, Remote::open(&format!("hdfs://{address}"), &Options::new())] {
        let error = remote.unwrap().get("a").unwrap_err().to_string();
        assert!(error.starts_with("Connection refused"), "{error}");
    }
}

#[test]
fn roots_have_one_spelling() {
    for (given, normal) in [
        ("S3://bucket//a/b/", "s3://bucket/a/b"),
        ("s3://bucket/", "s3://bucket"),
        (" s3://bucket/a/ ", "s3://bucket/a"),
        ("hdfs://node:8020/a//", "hdfs://node:8020/a"),
        ("file:///data//./minke/", "/data/minke"),
    ] {
        assert_eq!(Root::parse(given).unwrap().to_string(), normal);
    }
}

#[test]
fn refusals_name_the_fault_and_no_secret() {
    for (root, option, fault) in [
        ("gs://key:hush@bucket", ("region", "x"), "gs://"),
        ("s3://key:hush@bucket", ("region", "x"), "credentials"),
        ("s3://bucket/../a", ("region", "x"), "'..'"),
        ("s3://", ("region", "x"), "needs a bucket"),
        ("s3:/bucket", ("region", "x"), "must be a URL"),
        ("~/minke", ("region", "x"), "without ~"),
        ("s3://bucket", ("secret", "hush"), "'secret'"),
        ("s3://bucket", ("allow_http", "hush hush"), "'allow_http'"),
        ("s3://bucket", ("allow_http", "false"), "'allow_http'"),
        ("s3://bucket", ("access_key_id", "hush\n"), "'access_key_id'"),
        ("s3://bucket", ("endpoint", "http://key:hush@127.0.0.1"), "'endpoint'"),
        ("s3://bucket", ("endpoint", "hush"), "'endpoint'"),
        ("hdfs://127.0.0.1:1", ("region", "x"), "'access_key_id'"),
    ] {
        let refusal = Remote::open(root, &options("http://127.0.0.1:1", &[option])).err().unwrap();
        let refusal = refusal.to_string();
        assert!(refusal.contains(fault) && !refusal.contains("hush"), "{refusal}");
    }
}

#[test]
fn nodes_share_a_directory_but_not_with_a_standalone_server() {
    let root = tempfile::tempdir().unwrap();
    let open = || Remote::open(root.path().to_str().unwrap(), &Options::new());
    let nodes = [open().unwrap(), open().unwrap()];
    assert!(Directory::open(root.path()).is_err());
    nodes.iter().for_each(Disk::release);
    let _standalone = Directory::open(root.path()).unwrap();
    assert!(open().err().unwrap().to_string().starts_with("a standalone Minke server"));
}

#[test]
fn a_directory_sheds_old_leftovers_and_does_not_look_empty_once_gone() {
    let root = tempfile::tempdir().unwrap();
    let remote = Remote::open(root.path().to_str().unwrap(), &Options::new()).unwrap();
    let (old, new) = (root.path().join("a#1"), root.path().join("a#2"));
    std::fs::File::create(&old).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    std::fs::File::create(&new).unwrap();
    assert!(remote.list("").unwrap().is_empty());
    assert!(!old.exists() && new.exists());
    drop(root);
    assert!(remote.list("a").is_err());
    assert_ne!(remote.get("a").unwrap_err().kind(), ErrorKind::NotFound);
}
