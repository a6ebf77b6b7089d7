//! The adapters against real S3, HDFS and ZooKeeper servers: `cargo test -- --ignored services::`.
//!
//! | Variable | Value |
//! |---|---|
//! | `MINKE_TEST_S3` | A root such as `s3://bucket/path`, whose keys are both `minioadmin` |
//! | `MINKE_TEST_S3_ENDPOINT` | `http://host:port` |
//! | `MINKE_TEST_HDFS` | A root such as `hdfs://host:port/path` |
//! | `MINKE_TEST_ZOOKEEPER` | `host:port` of a server that allows sessions of 4 s |

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use minke::cluster::{Coordinator, Member, Session, ZooKeeper};
use minke::model::Error;
use minke::runtime::threads::block_on;
use minke::storage::disk::{Disk, ReadPattern, Remote};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const SESSION: Duration = Duration::from_secs(4);

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

pub fn fresh(root: &str) -> String {
    format!("{root}/test-{:x}", fastrand::u64(..))
}

fn s3(root: &str, secret: &str) -> Remote {
    let endpoint = variable("MINKE_TEST_S3_ENDPOINT");
    let options =
        [("endpoint", &*endpoint), ("access_key_id", "minioadmin"), ("secret_access_key", secret)];
    Remote::open(root, &options.map(|(key, value)| (key.into(), value.into())).into()).unwrap()
}

fn check_objects(disk: &Remote) {
    assert!(disk.list("a").unwrap().is_empty());
    assert_eq!(disk.get("a/1").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(disk.open("a/1").err().unwrap().kind(), ErrorKind::NotFound);
    let names = ["a/1", "a/2", "a/b/3", "ab/4"].map(String::from);
    names.iter().for_each(|name| disk.create(name, name.clone().into()).unwrap());
    assert_eq!(disk.create("a/1", b"a/1".into()).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(disk.list("").unwrap(), names);
    assert_eq!(disk.list("a").unwrap(), names[..3]);
    assert_eq!(disk.list_after("a", "a/1").unwrap(), names[1..3]);
    assert!(disk.list("a/1").unwrap().is_empty());
    disk.create("empty", Vec::new()).unwrap();
    assert_eq!((disk.get("empty").unwrap().len(), disk.open("empty").unwrap().size()), (0, 0));
    for offset in [0, 8] {
        let error = disk.open_sized("a/1", 9).unwrap().read_at(&mut [0], offset).unwrap_err();
        assert_eq!(error.to_string(), "it has 3 bytes, and should have 9");
    }
    disk.delete_all(&["a/1".into(), "a/missing".into(), "a/b/3".into()]).unwrap();
    assert_eq!(disk.list("a").unwrap(), ["a/2"]);
}

fn check_races(disk: &Remote) {
    for round in 0..20 {
        let name = &format!("race/{round}");
        let wins = |writer| match disk.create(name, vec![writer; 100]) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
            created => created.map(|()| Some(writer)).unwrap(),
        };
        let winners: Vec<u8> = std::thread::scope(|scope| {
            let writers = [0, 1, 2, 3].map(|writer| scope.spawn(move || wins(writer)));
            writers.into_iter().filter_map(|it| it.join().unwrap()).collect()
        });
        assert_eq!(winners.repeat(100), disk.get(name).unwrap());
    }
    assert_eq!(disk.list("race").unwrap().len(), 20);
}

fn check_uploads(disk: &Remote) {
    let pattern: Vec<u8> = (0..251).collect();
    for len in [1000, 16 << 20, (35 << 20) + 1] {
        let (name, bytes) = (format!("files/{len}"), &pattern.repeat(len / 251 + 1)[..len]);
        for is_finished in [false, true] {
            let mut upload = disk.upload(&name).unwrap();
            bytes.chunks(1_100_000).for_each(|part| upload.write(part.into()).unwrap());
            assert!(disk.list("files").unwrap().is_empty());
            if is_finished {
                upload.finish().unwrap();
            }
        }
        assert!(disk.get(&name).unwrap() == bytes);
        let mut tail = [0; 300];
        disk.open(&name).unwrap().read_at(&mut tail, len as u64 - 300).unwrap();
        assert!(bytes.ends_with(&tail));
        disk.delete(&name).unwrap();
    }
}

/// Fetches as many ranges at once as a node does.
fn check_fetches(disk: &Remote) {
    let bytes = &crate::rig::noise(1, 4 << 20);
    disk.create("fetched", bytes.clone()).unwrap();
    let fetch = async |name, at: usize| {
        let file = disk.open_sized(name, bytes.len() as u64).unwrap();
        let fetched = file.fetch(at as u64..at as u64 + 5000, ReadPattern::Point).await;
        fetched.map(|it| it == bytes[at..at + 5000]).map_err(|error| error.kind())
    };
    let fetches = futures::future::join_all((0..320).map(|it| fetch("fetched", it * 13_001)));
    assert_eq!(block_on(fetches), [Ok(true); 320]);
    assert_eq!(block_on(fetch("missing", 0)), Err(ErrorKind::NotFound));
}

fn check_storage(disk: &Remote) {
    check_objects(disk);
    check_races(disk);
    check_uploads(disk);
    check_fetches(disk);
    disk.delete_all(&disk.list("").unwrap()).unwrap();
    assert!(disk.list("").unwrap().is_empty());
}

#[test]
fn a_shared_directory_stores_objects() {
    let root = tempfile::tempdir().unwrap();
    check_storage(&Remote::open(root.path().to_str().unwrap(), &BTreeMap::new()).unwrap());
    assert_eq!(root.path().read_dir().unwrap().count(), 1, "only the lock is left");
}

#[test]
#[ignore = "needs S3"]
fn s3_stores_objects() {
    check_storage(&s3(&fresh(&variable("MINKE_TEST_S3")), "minioadmin"));
}

#[test]
#[ignore = "needs S3"]
fn s3_names_a_missing_bucket_and_wrong_keys() {
    let no_bucket = (s3("s3://no-such-bucket/a", "minioadmin"), "NoSuchBucket");
    for (disk, cause) in [no_bucket, (s3(&variable("MINKE_TEST_S3"), "x"), "SignatureDoesNotMatch")]
    {
        let reads = [disk.get("a").err(), disk.open("a").err(), disk.list("a").err()];
        for error in
            reads.into_iter().chain([disk.create("a", vec![1]).err(), disk.delete("a").err()])
        {
            let error = error.unwrap();
            assert!(
                error.kind() != ErrorKind::NotFound && error.to_string().starts_with(cause),
                "{error}"
            );
        }
    }
}

#[test]
#[ignore = "needs HDFS"]
fn hdfs_stores_objects() {
    let root = fresh(&variable("MINKE_TEST_HDFS"));
    check_storage(&Remote::open(&root, &BTreeMap::new()).unwrap());
    let path = &root[root.match_indices('/').nth(2).unwrap().0..];
    let client = hdfs_native::ClientBuilder::new().with_url(&root).build().unwrap();
    let left = tokio::runtime::Runtime::new().unwrap().block_on(client.list_status(path, true));
    assert_eq!(left.unwrap().iter().map(|it| &it.path).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs HDFS"]
async fn hdfs_roots_are_private_even_if_they_were_not() {
    for is_new in [true, false] {
        let root = fresh(&variable("MINKE_TEST_HDFS"));
        let path = &root[root.match_indices('/').nth(2).unwrap().0..];
        let client = hdfs_native::ClientBuilder::new().with_url(&root).build().unwrap();
        if !is_new {
            client.mkdirs(&format!("{path}/regions"), 0o755, true).await.unwrap();
        }
        Remote::open(&root, &BTreeMap::new()).unwrap().create("regions/1/file", vec![1]).unwrap();
        for (name, mode) in [("", 0o700), ("/regions/1/file", 0o600)] {
            let status = client.get_file_info(&format!("{path}{name}")).await.unwrap();
            assert_eq!(status.permission, mode, "{}", status.path);
        }
    }
}

fn member(id: u64) -> Member {
    Member {
        id,
        address: format!("node:{id}"),
        roots: ["root".into(), "log".into()],
        hbase: None,
        release: "1.0.0".into(),
        versions: Default::default(),
    }
}

async fn connect(server: &str, path: &str) -> Rc<dyn Session> {
    ZooKeeper::new(&format!("{server}{path}"), SESSION).unwrap().connect().await.unwrap()
}

/// A way to the server that is open while the sender holds true.
async fn relay(server: String) -> (String, watch::Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (switch, is_open)) = (listener.local_addr().unwrap(), watch::channel(true));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut is_open, mut far) =
                (is_open.clone(), TcpStream::connect(&server).await.unwrap());
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_open.wait_for(|it| !it) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    (address.to_string(), switch)
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_is_closed_to_those_without_the_secret() {
    let (server, path) = (variable("MINKE_TEST_ZOOKEEPER"), fresh("/minke-tests"));
    let (pki, files) = (crate::access::pki::Pki::new(), tempfile::tempdir().unwrap());
    let mut open = minke::Config::embedded(files.path().join("cache"));
    let root = files.path().join("root");
    std::fs::create_dir(&root).unwrap();
    let mut cluster = minke::ClusterConfig::new(format!("{server}{path}"), root.to_str().unwrap());
    cluster.file_cache = 0;
    open.cluster = Some(cluster);
    let mut locked = open.clone();
    pki.lock(&mut locked);
    let refusal =
        |config: &minke::Config| minke::Server::start(config.clone()).err().unwrap().to_string();

    let node = minke::Server::start(open.clone()).unwrap();
    assert!(refusal(&locked).contains("nodes without [access] are still running"));
    node.shutdown().unwrap();
    let nodes = [(); 2].map(|()| minke::Server::start(locked.clone()).unwrap());
    let connection = minke::Connection::connect_with(nodes[1].address(), pki.root()).await.unwrap();
    let members = connection.admin().status().await.unwrap().members;
    assert!(members.len() == 2 && members.iter().all(|member| member.is_reachable));

    let stranger = zookeeper_client::Client::connect(&server).await.unwrap();
    let denied = Some(zookeeper_client::Error::NoAuth);
    for node in ["", "/id", "/servers"].map(|node| format!("{path}{node}")) {
        assert_eq!(stranger.get_data(&node).await.err(), denied);
        assert_eq!(stranger.set_data(&node, b"", None).await.err(), denied);
    }
    // The password can be overheard, and makes no member.
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, "node".repeat(10).as_bytes());
    let password = aws_lc_rs::hmac::sign(&key, b"zookeeper");
    let password: String = password.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    stranger.auth("digest", format!("minke:{password}").as_bytes()).await.unwrap();
    let ephemeral =
        zookeeper_client::CreateMode::Ephemeral.with_acls(zookeeper_client::Acls::creator_all());
    let forged = serde_json::to_string(&member(9)).unwrap() + &"0".repeat(64);
    stranger.create(&format!("{path}/servers/9"), forged.as_bytes(), &ephemeral).await.unwrap();
    let third = minke::Server::start(locked.clone()).unwrap();
    let connection = minke::Connection::connect_with(third.address(), pki.root()).await.unwrap();
    assert_eq!(connection.admin().status().await.unwrap().servers, 3);

    assert!(refusal(&open).contains("its ACLs refuse this node"));
    pki.write("node.secret", &"guess".repeat(10));
    assert!(refusal(&locked).contains("its ACLs refuse this node"));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_orders_members_by_age() {
    let (server, path) = (variable("MINKE_TEST_ZOOKEEPER"), fresh("/minke-tests"));
    let (old, young) = (connect(&server, &path).await, connect(&server, &path).await);
    assert_eq!(old.cluster_id(None).await.unwrap(), None);
    assert_eq!(old.cluster_id(Some("one")).await.unwrap().unwrap(), "one");
    assert_eq!(young.cluster_id(Some("two")).await.unwrap().unwrap(), "one");
    // As after a lost reply.
    for _ in 0..2 {
        old.join(&member(9)).await.unwrap();
    }
    assert!(matches!(young.join(&member(9)).await, Err(Error::Superseded(_))));
    young.join(&member(1)).await.unwrap();
    let (members, mut changed) = young.members().await.unwrap();
    assert_eq!(members, [member(9), member(1)]);
    old.renew().await.and(young.renew().await).unwrap();
    assert!((&mut changed).now_or_never().is_none());
    old.leave().await;
    assert_eq!(young.members().await.unwrap().0, [member(1)]);
    timeout(SESSION, changed).await.unwrap();
    assert!(matches!(old.renew().await, Err(Error::Superseded(_))));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_keeps_a_session_through_a_short_cut_and_ends_it_after_a_long_one() {
    let (server, path) = (variable("MINKE_TEST_ZOOKEEPER"), fresh("/minke-tests"));
    let (address, switch) = relay(server.clone()).await;
    // ZooKeeper is asked to wait five times as long.
    let brief = ZooKeeper::new(&format!("{address}{path}"), SESSION / 4).unwrap();
    let (session, witness) = (brief.connect().await.unwrap(), connect(&server, &path).await);
    session.join(&member(1)).await.unwrap();
    let changed = session.members().await.unwrap().1;
    switch.send_replace(false);
    timeout(SESSION, changed).await.unwrap();
    sleep(Duration::from_millis(500)).await;
    switch.send_replace(true);
    session.renew().await.unwrap();

    let expired = witness.members().await.unwrap().1;
    switch.send_replace(false);
    let error = session.renew().await.unwrap_err();
    assert!(matches!(&error, Error::Unavailable(text) if text.contains(&address)), "{error}");
    timeout(3 * SESSION, expired).await.unwrap();
    switch.send_replace(true);
    let mut outcomes = Vec::new();
    for _ in 0..4 {
        outcomes.push(session.renew().await.unwrap_err());
    }
    assert!(matches!(outcomes[3], Error::Superseded(_)), "{outcomes:?}");
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_supersedes_a_member_whose_node_is_deleted() {
    let (server, path) = (variable("MINKE_TEST_ZOOKEEPER"), fresh("/minke-tests"));
    let operator = zookeeper_client::Client::connect(&server).await.unwrap();
    for id in [1, 2] {
        let session = connect(&server, &path).await;
        session.join(&member(id)).await.unwrap();
        operator.delete(&format!("{path}/servers/{id:016x}"), None).await.unwrap();
        let outcome =
            if id == 1 { session.renew().await } else { session.members().await.map(drop) };
        assert!(matches!(outcome, Err(Error::Superseded(_))));
    }
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn zookeeper_expels_only_a_member_that_leaves_its_challenge_unanswered() {
    let (server, path) = (variable("MINKE_TEST_ZOOKEEPER"), fresh("/minke-tests"));
    let (judge, suspect) = (connect(&server, &path).await, connect(&server, &path).await);
    judge.join(&member(1)).await.and(suspect.join(&member(2)).await).unwrap();
    let answer_as = async |session: &dyn Session, id| loop {
        session.answer_challenges(id).await.unwrap().await;
    };
    tokio::select! {
        is_expelled = judge.expel(2, SESSION) => assert_eq!(is_expelled, Ok(false)),
        () = answer_as(&*suspect, 2) => {}
    }
    suspect.renew().await.unwrap();
    tokio::select! {
        is_expelled = judge.expel(2, SESSION / 8) => assert_eq!(is_expelled, Ok(true)),
        () = answer_as(&*judge, 1) => {}
    }
    assert!(matches!(suspect.renew().await, Err(Error::Superseded(_))));
    assert_eq!(judge.expel(2, Duration::ZERO).await, Ok(false));
    let operator = zookeeper_client::Client::connect(&server).await.unwrap();
    assert_eq!(operator.list_children(&format!("{path}/challenges")).await, Ok(Vec::new()));
}

#[test]
fn a_malformed_zookeeper_address_is_refused() {
    for address in ["", "host", "host:0", ":2181", "host:2181,", "host:2181/a//b", "host:2181/.."] {
        assert!(ZooKeeper::new(address, SESSION).is_err(), "{address}");
    }
    assert!(ZooKeeper::new("one:2181, [::1]:2181/a/b/", SESSION).is_ok());
}
