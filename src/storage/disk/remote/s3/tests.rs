//! Slow and failing servers, and settings. Every server is the test's own, on loopback, and no
//! client is made for Amazon's. The integration tests try the same faults on MinIO.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey as Key;

use super::super::Remote;
use super::super::tests::{CONFLICT, STALL, TAKEN, create_against, options, scripted, serve};
use super::*;
use crate::meters::s3::Prices;
use crate::storage::disk::{Disk, identity};

const OK: (u16, &str) = (200, "");
const SLOW_DOWN: (u16, &str) = (503, "<Code>SlowDown</Code>");
const NO_SUCH_KEY: &str = "<Code>NoSuchKey</Code>";
/// Nothing listens here.
const NOWHERE: &str = "http://127.0.0.1:1";

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_throttled_call_outlasts_the_quick_retries() {
    for throttled in [SLOW_DOWN, (503, ""), (429, "<html>")] {
        assert_eq!(create_against(&[throttled, throttled, throttled, throttled, OK]), Ok(()));
    }
    let (remote, requests) = scripted(&[(503, ""), OK]);
    remote.open("a").unwrap();
    assert!(requests.lock().iter().all(|it| it.starts_with("HEAD")));
}

#[test]
fn a_stalled_create_is_hedged_and_does_not_collide_with_itself() {
    let after_one_quick = |answers: &[(u16, &'static str)]| {
        let (remote, _) = scripted(&[&[OK], answers].concat());
        remote.create("quick", Vec::new()).unwrap();
        remote.create("a", b"mine".into()).map_err(|error| error.kind())
    };
    assert_eq!(after_one_quick(&[STALL, OK]), Ok(()));
    assert_eq!(after_one_quick(&[STALL, STALL, OK]), Ok(()));
    assert_eq!(after_one_quick(&[STALL, CONFLICT, (404, ""), OK]), Ok(()));
    assert_eq!(after_one_quick(&[STALL, TAKEN, (200, "mine")]), Ok(()));
    assert_eq!(after_one_quick(&[STALL, TAKEN, (200, "seal")]), Err(ErrorKind::AlreadyExists));
}

#[test]
fn a_check_for_put_if_absent_that_is_repeated_does_not_take_the_stored_id_for_its_own() {
    let was_throttled = AtomicBool::new(false);
    let endpoint = serve(move |head| {
        let (status, body) = match head.starts_with("GET") {
            true => (200, "whales\n"),
            false if was_throttled.swap(true, SeqCst) => TAKEN,
            false => SLOW_DOWN,
        };
        (status, body.into())
    });
    let remote = Remote::open("s3://bucket", &options(&endpoint, &[])).unwrap();
    assert_eq!(identity::adopt(&remote, &remote).unwrap(), "whales");
}

#[test]
fn a_directory_bucket_is_listed_whole_and_sorted() {
    let endpoint = serve(|head| match head {
        _ if head.contains("start-after") => (400, "<Code>InvalidRequest</Code>".into()),
        _ if head.contains("continuation-token=2") => page(Some("a/2"), None),
        _ if head.contains("continuation-token=1") => page(Some("a/1"), Some(2)),
        _ => page(Some("a/3"), Some(1)),
    });
    let mut remote = Remote::open("s3://bucket", &options(&endpoint, &[])).unwrap();
    // With the real setting, the client would ask Amazon for a session.
    let plain = S3::open("bucket", String::new(), &options(&endpoint, &[])).unwrap();
    remote.backend = Arc::new(S3 { is_express: true, ..plain });
    assert_eq!(remote.list_after("a", "a/1").unwrap(), ["a/2", "a/3"]);
}

#[test]
fn each_put_and_each_page_of_a_listing_is_billed_as_a_write() {
    let listed = (200, "<R></R>");
    let (remote, _) = scripted(&[(500, ""), OK, OK, listed]);
    remote.create("a", Vec::new()).unwrap();
    remote.get("a").unwrap();
    remote.list("a").unwrap();
    assert_eq!(remote.bill().unwrap().write_dollars(), 0.000_015);
}

#[test]
fn an_upload_outlasts_a_timeout_in_any_step() {
    let upload = |stalled: &'static str| {
        let (has_stalled, is_complete) =
            (Arc::new(AtomicBool::new(false)), Arc::new(AtomicBool::new(false)));
        let (stalling, completing) = (has_stalled.clone(), is_complete.clone());
        let endpoint = serve(move |head| match head {
            _ if head.contains(stalled) && !stalling.swap(true, SeqCst) => (STALL.0, String::new()),
            _ if head.starts_with("PUT") => (200, String::new()),
            _ if head.contains("?uploads") => (200, "<R><UploadId>7</UploadId></R>".into()),
            _ => (200, (completing.store(true, SeqCst), "<R><ETag>x</ETag></R>".into()).1),
        });
        let remote = Remote::open("s3://bucket", &options(&endpoint, &[])).unwrap();
        let mut upload = remote.upload("a").unwrap();
        upload.write(vec![0; (8 << 20) + 1]).unwrap();
        upload.finish().unwrap();
        assert!(has_stalled.load(SeqCst) && is_complete.load(SeqCst));
    };
    std::thread::scope(|scope| {
        for step in ["?uploads", "partNumber=2", "POST /bucket/a?uploadId"] {
            scope.spawn(move || upload(step));
        }
    });
}

/// A page of a listing, with the token of the next if there is one.
fn page(key: Option<&str>, next: Option<usize>) -> (u16, String) {
    let rest = "<Size>1</Size><LastModified>2026-01-01T00:00:00Z</LastModified>";
    let contents = key.map(|key| format!("<Contents><Key>{key}</Key>{rest}</Contents>"));
    let next = next.map(|it| format!("<NextContinuationToken>{it}</NextContinuationToken>"));
    (200, format!("<R>{}{}</R>", contents.unwrap_or_default(), next.unwrap_or_default()))
}

fn list_from(answer: impl Fn(&str) -> (u16, String) + Send + Sync + 'static) -> Vec<String> {
    Remote::open("s3://bucket", &options(&serve(answer), &[])).unwrap().list("a").unwrap()
}

#[test]
fn a_listing_waits_for_a_slow_page_while_the_server_answers() {
    let probes = AtomicUsize::new(0);
    let names = list_from(move |head| {
        if !head.contains("list-type") {
            let is_first = probes.fetch_add(1, SeqCst) == 0;
            return if is_first { (500, String::new()) } else { (404, NO_SUCH_KEY.into()) };
        }
        // The first probe takes two requests, and the third comes after the timeout of a small call.
        wait_until(|| probes.load(SeqCst) >= 4);
        page(Some("a/1"), None)
    });
    assert_eq!(names, ["a/1"]);
}

#[test]
fn a_listing_goes_on_after_empty_pages_a_failure_and_a_dead_connection() {
    let requests = AtomicUsize::new(0);
    let names = list_from(move |head| {
        if !head.contains("list-type") {
            return (404, NO_SUCH_KEY.into());
        }
        let has_token = |token| head.contains(&format!("continuation-token={token}&"));
        match requests.fetch_add(1, SeqCst) {
            0 => page(Some("a/1"), Some(1)),
            1 if has_token(1) => (STALL.0, String::new()),
            2 if has_token(1) => page(None, Some(2)),
            3 if has_token(2) => (500, String::new()),
            _ if has_token(2) => page(Some("a/2"), None),
            _ => (403, "<Code>AccessDenied</Code>".into()),
        }
    });
    assert_eq!(names, ["a/1", "a/2"]);
}

/// A bucket whose only source of credentials is `metadata`, whatever the process's variables say.
fn with_instance_role(endpoint: &str, metadata: &str) -> S3 {
    let options = map(&[("endpoint", endpoint), ("metadata_endpoint", metadata)]);
    S3::new(&Settings::resolve("bucket", &options, &Environment::new()).unwrap(), "".into())
        .unwrap()
}

#[tokio::test]
async fn requests_go_on_while_credentials_cannot_be_renewed_and_then_use_new_ones() {
    // The source gives `key0`, fails six times, and then gives `key7`. All are about to expire, so
    // the client's own cache keeps none.
    let asked = Arc::new(AtomicUsize::new(0));
    let counted = asked.clone();
    let metadata = serve(move |head| {
        if !head.contains("security-credentials/role") {
            return (200, "role".into());
        }
        let (number, soon) = (counted.fetch_add(1, SeqCst), jiff::Timestamp::now());
        let credentials = serde_json::json!({
            "AccessKeyId": format!("key{}", number.min(7)),
            "SecretAccessKey": "hush",
            "Token": "token",
            "Expiration": (soon + Duration::from_secs(200)).to_string(),
        });
        (if (1..7).contains(&number) { 500 } else { 200 }, credentials.to_string())
    });
    let key_of = |head: &str| Some(head.split_once("Credential=")?.1.split_once('/')?.0.to_owned());
    let endpoint = serve(move |head| (200, key_of(head).unwrap()));
    let s3 = with_instance_role(&endpoint, &metadata);
    let key = async || read(&s3, "a", None).await.unwrap().0;
    assert_eq!(asked.load(SeqCst), 0);
    assert_eq!(key().await, b"key0");
    while key().await != b"key7" {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_source_that_has_given_no_credentials_is_named() {
    let server = serve(|_| (404, String::new()));
    let error = read(&with_instance_role(&server, &server), "a", None).await.unwrap_err();
    let error = error.to_string();
    assert!(error.starts_with("no credentials from the instance's metadata service: "), "{error}");
}

const CONFIG: &str = r#"
[default]
region = eu-west-1
[profile keys] # A comment
region=us-west-2 # Another
aws_access_key_id = overruled
s3 =
  region = nested
[keys]
region = no-profile
[profile command]
credential_process = echo '{"Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "hush"}'
[profile failing]
credential_process = exit 3
[profile garbled]
credential_process = echo hush
[profile web]
role_arn = arn:web
web_identity_token_file = /token
[profile role]
role_arn = arn:role
source_profile = keys
[profile sso]
sso_session = work
[profile half]
aws_secret_access_key = hush
[profile elsewhere]
endpoint_url = http://127.0.0.1:2
[profile sections]
services = local
"#;
const CREDENTIALS: &str = "[default]\r\naws_access_key_id = usual\r\naws_secret_access_key = hush\r\n\
    [keys]\n  aws_access_key_id = named\n  aws_secret_access_key = hush\n";

/// A home folder with the files above.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(home.0.path().join(".aws")).unwrap();
        home.write("config", CONFIG);
        home.write("credentials", CREDENTIALS);
        home
    }

    fn write(&self, file: &str, text: &str) {
        std::fs::write(self.0.path().join(".aws").join(file), text).unwrap();
    }

    fn resolve(&self, options: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Settings> {
        let fixed = [("HOME", self.0.path().to_str().unwrap()), ("AWS_METADATA_ENDPOINT", NOWHERE)];
        Settings::resolve("bucket", &map(options), &map(&[&fixed, variables].concat()))
    }

    fn client(&self, options: &[(&str, &str)], variables: &[(&str, &str)]) -> AmazonS3 {
        let options = [&[("endpoint", NOWHERE)], options].concat();
        self.resolve(&options, variables).and_then(|it| S3::new(&it, String::new())).unwrap().client
    }
}

async fn key_of(client: &AmazonS3) -> String {
    let credential = client.credentials().get_credential().await;
    credential.map_or_else(|error| explain(error).to_string(), |it| it.key_id.clone())
}

#[tokio::test]
async fn credentials_are_found_in_the_order_of_aws_tools() {
    let home = Home::new();
    let key = async |options, variables| key_of(&home.client(options, variables)).await;
    let (named, set) = (("AWS_PROFILE", "keys"), ("AWS_ACCESS_KEY_ID", "variable"));
    let with_keys = [named, set, ("AWS_SECRET_ACCESS_KEY", "hush")];
    let only_named = [named];
    assert_eq!(key(&[], &[]).await, "usual");
    assert_eq!(key(&[], &only_named).await, "named");
    assert_eq!(key(&[], &with_keys).await, "variable");
    assert_eq!(key(&[("profile", "command")], &with_keys).await, "printed");
    let failure = key(&[("profile", "failing")], &[]).await;
    assert!(failure.contains("profile 'failing'") && failure.contains("status: 3"), "{failure}");
    let failure = key(&[("profile", "garbled")], &[]).await;
    assert!(failure.ends_with("printed no valid credentials"), "{failure}");
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_are_rewritten_or_expire_are_replaced() {
    let home = Home::new();
    let print = |key, expiration: &str| {
        let (version, secret) = (r#""Version": 1"#, r#""SecretAccessKey": "hush""#);
        let rest = format!(r#""AccessKeyId": "{key}", "Expiration": "{expiration}""#);
        home.write("printed", &format!("{{{version}, {secret}, {rest}}}"));
    };
    let printed = home.0.path().join(".aws/printed");
    home.write(
        "config",
        &format!("[profile cat]\ncredential_process = cat '{}'", printed.display()),
    );
    print("expiring", &(jiff::Timestamp::now() + Duration::from_secs(200)).to_string());
    let [file, command] = ["default", "cat"].map(|it| home.client(&[("profile", it)], &[]));
    assert_eq!([key_of(&file).await, key_of(&command).await], ["usual", "expiring"]);
    home.write("credentials", &CREDENTIALS.replace("usual", "new"));
    print("new", "2100-01-01T00:00:00+00:00");
    while [key_of(&file).await, key_of(&command).await] != ["new", "new"] {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[test]
fn a_profile_gives_what_options_and_variables_leave_open() {
    let home = Home::new();
    let value = |key, profile, variables: &[(&str, &str)]| {
        let settings = home.resolve(&[], &[&[("AWS_PROFILE", profile)], variables].concat());
        settings.unwrap().builder().get_config_value(&key).unwrap_or_default()
    };
    assert_eq!(value(Key::Region, "default", &[]), "eu-west-1");
    assert_eq!(value(Key::Region, "keys", &[]), "us-west-2");
    assert_eq!(value(Key::Region, "keys", &[("AWS_DEFAULT_REGION", "mine")]), "mine");
    assert_eq!(value(Key::RoleArn, "web", &[]), "arn:web");
    assert_eq!(value(Key::WebIdentityTokenFile, "web", &[]), "/token");
    assert_eq!(value(Key::Endpoint, "elsewhere", &[]), "http://127.0.0.1:2");
    assert_eq!(value(Key::Region, "keys", &[("AWS_CONFIG_FILE", "~/missing")]), "");
}

#[test]
fn a_profile_that_cannot_be_used_is_refused_by_name() {
    for (profile, fault) in [
        ("missing", ".aws/config"),
        ("role", "role_arn"),
        ("sso", "sso_session"),
        ("half", "lacks aws_access_key_id"),
        ("sections", "services"),
    ] {
        let refusal = Home::new().resolve(&[], &[("AWS_PROFILE", profile)]).err().unwrap();
        let refusal = refusal.to_string();
        assert!(refusal.contains(&format!("'{profile}'")) && refusal.contains(fault), "{refusal}");
        assert!(!refusal.contains("hush"));
    }
}

#[test]
fn amazon_and_its_directory_buckets_are_known_by_their_names() {
    let resolve = |bucket, options| Settings::resolve(bucket, &map(options), &Environment::new());
    let (express, region) = ("logs--usw2-az1--x-s3", [("region", "us-west-2")]);
    for (bucket, options, is_amazon, is_express) in [
        ("plain", &[][..], true, false),
        ("plain", &[("endpoint", "https://s3.eu-west-1.amazonaws.com")], true, false),
        ("plain", &[("endpoint", "https://amazonaws.com.example.org")], false, false),
        (express, &region, true, true),
        ("logs--use1-az4--x-s3", &[], true, true),
        (express, &[("endpoint", NOWHERE)], false, false),
    ] {
        let settings = resolve(bucket, options).unwrap();
        let prices = if is_express { Prices::EXPRESS } else { Prices::STANDARD };
        let bill = settings.bill();
        assert_eq!((bill.is_amazon, bill.prices), (is_amazon, prices), "{bucket} {options:?}");
        let sessions = settings.builder().get_config_value(&Key::S3Express);
        assert_eq!(sessions, Some(is_express.to_string()));
    }
    assert!(resolve(express, &[]).err().unwrap().to_string().contains("'region'"));
    let refusal = resolve("plain", &[("s3_express", "true")]).err().unwrap().to_string();
    assert!(refusal.contains("needs a directory bucket"), "{refusal}");
}
