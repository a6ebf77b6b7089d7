//! Metrics, health, logs and the control of compactions.
//!
//! Servers in this process share their counts of requests and events, so a test of exact counts
//! starts a process. State, tables and families are each server's own.

mod backups;
mod compaction;
mod health;
mod logs;
mod requests;
mod tables;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{TcpStream, ToSocketAddrs};

use minke::Config;

use crate::rig::Rig;

/// The status and the body.
pub fn fetch(address: impl ToSocketAddrs, path: &str) -> (u16, String) {
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let response = std::io::read_to_string(socket).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

/// Each series, with its labels as they are written.
struct Scrape(BTreeMap<String, f64>);

impl Scrape {
    fn at(address: impl ToSocketAddrs) -> Self {
        let (status, text) = fetch(address, "/metrics");
        assert_eq!(status, 200);
        let mut series = BTreeMap::new();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            assert_eq!(series.insert(name.into(), value.parse().unwrap()), None, "{name}");
        }
        Self(series)
    }

    fn of(rig: &Rig) -> Self {
        Self::at(rig.server().http_address().unwrap())
    }

    /// `'` stands for `"`.
    #[track_caller]
    fn get(&self, series: &str) -> f64 {
        let series = format!("minke_{}", series.replace('\'', "\""));
        self.0.get(&series).copied().unwrap_or_else(|| panic!("there is no {series}"))
    }

    fn containing(&self, text: &str) -> Vec<&String> {
        self.0.keys().filter(|series| series.contains(text)).collect()
    }
}

pub fn with_http(config: &mut Config) {
    config.http = Some("127.0.0.1:0".into());
}
