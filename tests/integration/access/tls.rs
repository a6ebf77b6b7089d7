//! TLS, certificates, and who may see what over HTTP.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use minke::{ClientOptions, Config, Connection, Get, Rights, Scan, Scope, Server, TableSchema};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::pki::Pki;
use super::{ROOT_TOKEN, denied, unauthenticated};
use crate::rig::{noise, put};
use crate::tool::Ran;

struct Secure {
    server: Server,
    pki: Pki,
    _data: tempfile::TempDir,
}

impl Secure {
    fn try_start(adjust: impl FnOnce(&mut Config, &Pki)) -> minke::Result<Self> {
        let (pki, data) = (Pki::new(), tempfile::tempdir().unwrap());
        let mut config = Config::embedded(data.path());
        config.http = Some("127.0.0.1:0".into());
        pki.lock(&mut config);
        adjust(&mut config, &pki);
        Ok(Self { server: Server::start(config)?, pki, _data: data })
    }

    fn start() -> Self {
        Self::try_start(|_, _| {}).unwrap()
    }

    async fn connect(&self, options: ClientOptions) -> minke::Result<Connection> {
        Connection::connect_with(self.server.address(), options).await
    }

    fn fetch(&self, path: &str, authorization: &str) -> String {
        fetch(&self.pki, &self.server, path, authorization)
    }
}

/// With the certificate of a user, or none.
pub fn dial(pki: &Pki, address: SocketAddr, user: Option<&str>) -> impl Read + Write + use<> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(pki.authority()).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config =
        rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots);
    let config = match user.map(|user| pki.issue(user, |_| {})) {
        None => config.with_no_client_auth(),
        Some([certificate, key]) => {
            let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
            config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap()
        }
    };
    let client = rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap());
    rustls::StreamOwned::new(client.unwrap(), std::net::TcpStream::connect(address).unwrap())
}

pub fn fetch(pki: &Pki, server: &Server, path: &str, authorization: &str) -> String {
    let (mut stream, mut response) =
        (dial(pki, server.http_address().unwrap(), None), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: db\r\nAuthorization: {authorization}\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn much_data_goes_both_ways_under_a_certificate() {
    let secure = Secure::start();
    let root = secure.connect(secure.pki.root()).await.unwrap().admin();
    root.create_table(TableSchema::new("t").family("f")).await.unwrap();
    let ines = secure.connect(secure.pki.user("ines")).await.unwrap();
    assert_eq!(ines.admin().whoami().await.unwrap().unwrap(), "ines");
    denied(ines.table("t").get(Get::new("r")).await);
    root.grant("ines", Rights::READ | Rights::WRITE, Scope::table("t")).await.unwrap();

    // Sizes around a TLS record and its buffer, and more at once than a socket holds.
    let values = [1, 16_300, 16_385, 65_537, 1 << 20, 9 << 20].map(|len| noise(len as u64, len));
    let table = ines.table("t");
    let each = values.iter().enumerate().map(async |(row, value)| {
        table.put(put(row as i32, &value[..])).await.unwrap();
        let read = table.get(Get::new(row as i32)).await.unwrap().unwrap();
        assert!(read.value("f", "q") == Some(&value[..]));
    });
    futures::future::join_all(each).await;
    assert_eq!(table.scan(Scan::new()).collect_rows().await.unwrap().len(), values.len());
}

#[tokio::test]
async fn a_mismatch_of_tls_is_named_at_once() {
    let (secure, other, plain) = (Secure::start(), Pki::new(), Server::temporary().unwrap());
    let with = |[certificate, key]: [_; 2]| {
        ClientOptions::default().tls(secure.pki.tls().identity(certificate, key).unwrap())
    };
    let expired =
        secure.pki.issue("root", |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    for (options, cause) in [
        (ClientOptions::default(), "takes only TLS connections"),
        (other.root(), "cannot be trusted"),
        (with(other.issue("root", |_| {})), "refuses this client's TLS"),
        (with(expired), "refuses this client's TLS: CertificateExpired"),
    ] {
        let refusal = unauthenticated(secure.connect(options).await);
        assert!(refusal.contains(cause), "{refusal}");
    }
    let misnamed = Connection::connect_with(
        format!("localhost:{}", secure.server.address().port()),
        secure.pki.root(),
    );
    assert!(unauthenticated(misnamed.await).contains("not valid for name \"localhost\""));
    assert!(
        unauthenticated(Connection::connect_with(plain.address(), other.root()).await)
            .contains("does not speak TLS")
    );
    let anonymous = secure.connect(ClientOptions::default().tls(secure.pki.tls())).await.unwrap();
    unauthenticated(anonymous.admin().list_tables().await);
}

#[test]
fn settings_that_would_not_lock_are_refused() {
    type Adjust = fn(&mut Config, &Pki);
    let cases: [(Adjust, &str); 7] = [
        (|config, _| config.access = None, "client_authority needs [access]"),
        (
            |config, _| (config.tls, config.listen) = (None, "0.0.0.0:0".into()),
            "[tls] and [access]",
        ),
        (
            |_, pki| drop(pki.write("root.token", "hunter2")),
            "root.token: a token or secret is one word",
        ),
        (|_, pki| drop(pki.write("node.secret", ROOT_TOKEN)), "must differ"),
        (|_, pki| drop(pki.write("127.0.0.1.key", "-----BEGIN hunter2")), "holds no private key"),
        (|_, pki| drop(pki.write("127.0.0.1.pem", "hunter2")), "holds no certificate"),
        (
            |config, pki| config.tls.as_mut().unwrap().key = pki.issue("x", |_| {})[1].clone(),
            "x.key: it does not go with",
        ),
    ];
    for (adjust, cause) in cases {
        let error = Secure::try_start(adjust).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn files_as_windows_saves_them_work() {
    let secure = Secure::try_start(|config, _| {
        let (tls, access) = (config.tls.clone().unwrap(), config.access.clone().unwrap());
        for file in
            [tls.certificate, tls.key, tls.authority.unwrap(), access.root_token_file.unwrap()]
        {
            let text = std::fs::read_to_string(&file).unwrap();
            std::fs::write(file, format!("\u{FEFF}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
        }
    });
    let secure = secure.unwrap();
    assert_eq!(
        secure.connect(secure.pki.root()).await.unwrap().admin().whoami().await.unwrap().unwrap(),
        "root"
    );
}

#[test]
fn an_error_in_the_config_file_quotes_no_value() {
    let file = Pki::new();
    let file = (file.write("minke.toml", "[cluster.storage]\nsecret_access_key = hunter2\n"), file);
    let error = Config::from_file(&file.0).unwrap_err().to_string();
    assert!(error.contains("line 2, secret_access_key: ") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn every_command_logs_in() {
    let secure = Secure::start();
    let [certificate, key] = secure.pki.issue("root", |_| {});
    let (token, input) =
        (secure.pki.write("token", ROOT_TOKEN), secure.pki.write("in.csv", "k,q\nr,v\n"));
    let run = |arguments: &str, flags: &[(&str, &std::path::Path)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
        command
            .args(arguments.split(' '))
            .args(["--connect", &secure.server.address().to_string()]);
        command.args(flags.iter().flat_map(|(flag, file)| [flag.as_ref(), file.as_os_str()]));
        command.env("MINKE_TLS_AUTHORITY", secure.pki.authority());
        Ran::wait_for(
            command
                .stdout(std::process::Stdio::piped())
                .stderr(std::process::Stdio::piped())
                .spawn()
                .unwrap(),
        )
    };
    let import = format!("import t {} --create --family f --key k", input.display());
    run(&import, &[]).failed_with("not authenticated");
    run(&import, &[("--token-file", &token)]).succeeded();
    let exported =
        run("export t --format csv", &[("--tls-certificate", &certificate), ("--tls-key", &key)])
            .succeeded();
    assert!(exported.stdout.contains("r,v"), "{}", exported.stdout);
    run(
        "bench --records 10 --operations 10 --connections 2 --workload load",
        &[("--token-file", &token)],
    )
    .succeeded();
}

#[tokio::test]
async fn over_http_a_stranger_learns_only_whether_the_server_is_well() {
    let secure = Secure::try_start(|config, _| {
        config.access.as_mut().unwrap().metrics_users = vec!["prometheus".into()];
    });
    let secure = secure.unwrap();
    let root = secure.connect(secure.pki.root()).await.unwrap().admin();
    root.grant("ines", Rights::ALL.without(Rights::ADMIN), Scope::Cluster).await.unwrap();
    root.grant("jon", Rights::ADMIN, Scope::Cluster).await.unwrap();
    let bearer = async |user| format!("Bearer {}", root.create_token(user).await.unwrap().reveal());
    let basic =
        format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(format!("any:{ROOT_TOKEN}")));
    for (authorization, status) in [
        (String::new(), 401),
        ("Bearer wrong".into(), 401),
        ("Basic ???".into(), 401),
        (bearer("ines").await, 403),
        (bearer("jon").await, 200),
        (bearer("prometheus").await, 200),
        (basic, 200),
    ] {
        let response = secure.fetch("/metrics", &authorization);
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert_eq!(response.contains("minke_"), status == 200);
        assert_eq!(response.contains("www-authenticate: Basic"), status == 401);
    }
    assert!(secure.fetch("/healthz", "").starts_with("HTTP/1.1 200"));
}
