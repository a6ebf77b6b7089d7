//! `/healthz` and `/readyz`.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use minke::Server;
use minke::storage::disk::Operation;

use super::{Scrape, fetch, with_http};
use crate::faults::Gate;
use crate::rig::{Ending, Rig, eventually, put};

#[tokio::test]
async fn a_stopped_log_is_unhealthy_until_it_resumes() {
    let rig = Rig::with(with_http).await;
    let (table, http) = (rig.create("f").await, rig.server().http_address().unwrap());
    let statuses = || ["/healthz", "/readyz"].map(|path| fetch(http, path).0);
    assert_eq!(statuses(), [200, 200]);
    rig.disk.intercept(|operation, _| match operation {
        Operation::Sync => Err(io::Error::other("the disk is gone")),
        _ => Ok(()),
    });
    table.put(put("r", "")).await.unwrap_err();
    assert_eq!(statuses(), [503, 503]);
    assert_eq!(fetch(http, "/readyz").1, "the log cannot be written\n");
    assert!(Scrape::of(&rig).get("storage_errors_total") > 0.0);
    assert_eq!(Scrape::of(&rig).get("healthy"), 0.0);
    rig.disk.intercept(|_, _| Ok(()));
    eventually("it is healthy", async || statuses() == [200, 200]).await;
}

#[tokio::test]
async fn a_server_that_recovers_or_shuts_down_is_healthy_and_not_ready() {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("r", "")).await.unwrap();
    rig.stop(Ending::Killed);
    let http = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    rig.config.http = Some(http.to_string());
    let hold = |extension: &'static str| {
        let (gate, state) = Gate::new();
        rig.disk.intercept(move |_, name| {
            if name.ends_with(extension) {
                state.pass();
            }
            Ok(())
        });
        gate
    };
    let answers = || (fetch(http, "/healthz").0, fetch(http, "/readyz"));

    let gate = hold(".manifest");
    let (config, disk, clock) = (rig.config.clone(), Arc::new(rig.disk.clone()), rig.clock.clone());
    let starting = tokio::task::spawn_blocking(|| Server::start_on(config, disk, clock));
    gate.reached().await;
    assert_eq!(answers(), (200, (503, "the server is opening its regions\n".into())));
    drop(gate);
    let server = starting.await.unwrap().unwrap();
    assert_eq!(answers(), (200, (200, "ok\n".into())));

    server.connect().await.unwrap().table("t").put(put("s", "")).await.unwrap();
    let gate = hold(".manifest");
    let stopping = tokio::task::spawn_blocking(|| server.shutdown());
    gate.reached().await;
    assert_eq!(answers(), (200, (503, "the server is shutting down\n".into())));
    drop(gate);
    stopping.await.unwrap().unwrap();
}

#[tokio::test]
async fn idle_connections_keep_no_check_out() {
    let rig = Rig::with(with_http).await;
    let http = rig.server().http_address().unwrap();
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(http).unwrap()).collect();
    assert_eq!(fetch(http, "/healthz").0, 200);
}
