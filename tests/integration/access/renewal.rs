//! Certificates that are replaced while the server runs.

use std::io::Write;
use std::path::Path;

use minke::{Connection, HBaseConfig, Server};

use super::ROOT_TOKEN;
use super::pki::Pki;
use super::tls::{dial, fetch};
use crate::monitoring::with_http;
use crate::rig::{self, eventually};

const EXPIRY: &str = "minke_certificate_expiry_timestamp_seconds{file=\"certificate\"}";
const FAILED: &str = "minke_certificate_reload_failed";
/// The start of the year 2100.
const RENEWED_UNTIL: u64 = 4_102_444_800;

fn start(pki: &Pki, data: &Path) -> Server {
    let (mut config, mut hbase) = (rig::config(), HBaseConfig::default());
    for address in [&mut hbase.listen, &mut hbase.zookeeper, &mut hbase.thrift] {
        *address = "127.0.0.1:0".into();
    }
    (config.data, config.hbase) = (data.into(), Some(hbase));
    with_http(&mut config);
    pki.lock(&mut config);
    Server::start(config).unwrap()
}

/// The text of a certificate and of its key.
fn renewed(pki: &Pki) -> [String; 2] {
    valid_during(pki, [2000, 2100])
}

fn valid_during(pki: &Pki, years: [i32; 2]) -> [String; 2] {
    let [start, end] = years.map(|year| rcgen::date_time_ymd(year, 1, 1));
    let files = pki.issue("127.0.0.1", |it| (it.not_before, it.not_after) = (start, end));
    files.map(|path| std::fs::read_to_string(path).unwrap())
}

fn metric(pki: &Pki, server: &Server, series: &str) -> u64 {
    let metrics = fetch(pki, server, "/metrics", &format!("Bearer {ROOT_TOKEN}"));
    metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap()
}

#[tokio::test]
async fn every_listener_takes_a_new_certificate_and_open_connections_go_on() {
    let (old, new, data) = (Pki::new(), Pki::new(), tempfile::tempdir().unwrap());
    let server = start(&old, data.path());
    let open = Connection::connect_with(server.address(), old.root()).await.unwrap();
    // The handshake is the first thing that a flush does.
    let is_trusted = |address: Option<_>| dial(&new, address.unwrap(), None).flush().is_ok();
    let listeners = [server.http_address(), server.hbase_address(), server.thrift_address()];
    assert_eq!(listeners.map(is_trusted), [false; 3]);

    let [certificate, key] = renewed(&new);
    old.write("127.0.0.1.pem", &certificate);
    old.write("127.0.0.1.key", &key);
    old.write("ca.pem", &std::fs::read_to_string(new.authority()).unwrap());
    eventually("a user of the new authority could log in", async || {
        let connection = Connection::connect_with(server.address(), new.user("root")).await;
        let Ok(connection) = connection else { return false };
        let request = connection.admin();
        tokio::time::timeout(rig::TICK * 100, request.status()).await.is_ok_and(|it| it.is_ok())
    })
    .await;
    assert_eq!(listeners.map(is_trusted), [true; 3]);
    assert_eq!(metric(&new, &server, EXPIRY), RENEWED_UNTIL);
    open.admin().status().await.unwrap();
}

#[tokio::test]
async fn files_that_cannot_be_used_are_reported_and_the_old_certificate_stays() {
    let (pki, other, data) = (Pki::new(), Pki::new(), tempfile::tempdir().unwrap());
    let [certificate, key] = renewed(&pki);
    let [expired, early] = [[2000, 2001], [2099, 2100]].map(|years| valid_during(&pki, years));
    let server = start(&pki, data.path());
    let files = ["127.0.0.1.pem", "127.0.0.1.key"];
    let read = |name| std::fs::read_to_string(pki.authority().with_file_name(name)).unwrap();
    let (sound, until) = (files.map(read), metric(&pki, &server, EXPIRY));
    let becomes = async |texts: [&str; 2], series, value| {
        files.iter().zip(texts).for_each(|(name, text)| drop(pki.write(name, text)));
        eventually(series, async || metric(&pki, &server, series) == value).await;
    };

    let (half, foreign_key) = (&certificate[..certificate.len() / 2], &renewed(&other)[1]);
    let cut_chain = format!("{certificate}{half}");
    for broken in [
        [half, &key],
        [&cut_chain, &key],
        [&certificate, foreign_key],
        [&certificate, ""],
        [&expired[0], &expired[1]],
        [&early[0], &early[1]],
    ] {
        becomes(broken, FAILED, 1).await;
        assert_eq!(metric(&pki, &server, EXPIRY), until);
        becomes([&sound[0], &sound[1]], FAILED, 0).await;
    }
    becomes([&certificate, &key], EXPIRY, RENEWED_UNTIL).await;
}
