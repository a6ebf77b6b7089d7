//! One run, from its seed to the line with its digest.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::future::join_all;
use minke::Connection;
use minke::rpc::message::{Response, StorageRequest};
use minke::storage::disk::SimulatedDisk;
use minke::storage::disk::layout::REGIONS_FOLDER;
use rand::SeedableRng;
use tokio::time::{Instant, sleep};

use crate::faults::{self, Fault};
use crate::features::Features;
use crate::process::Kernel;
use crate::site::{CLIENTS, SESSION_TIMEOUT, Site, Storage};
use crate::trace;
use crate::workload::{Pace, Reshape, Run, eventually};

const PACE: Pace = Pace { slowdown: 2, session_timeout: SESSION_TIMEOUT };
const RESHAPES: [Reshape; 4] = [Reshape::Split, Reshape::Split, Reshape::Merge, Reshape::Move];
/// One seed in so many has no index, and may break leases instead. An index's cleaner relies on
/// reads that are never stale.
const UNINDEXED_EVERY: u64 = 3;

/// Prints the faults as they come, then any violations. Says whether there were none.
pub fn run(seed: u64, faults: usize, is_traced: bool) -> bool {
    // Hash maps and Tokio ask the operating system for their seeds.
    mad_turmoil::rand::set_rng(SeedableRng::seed_from_u64(seed));
    minke::runtime::simulator::install(Rc::new(Kernel), seed);
    if is_traced {
        trace::print_all();
    }
    // Minke would survive most panics, but each is a fault.
    let print_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print_panic(panic);
        println!("seed {seed} FAILED with a panic at {:.3?}", trace::now());
        std::process::exit(1);
    }));

    let mut simulation = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(SystemTime::UNIX_EPOCH)
        .simulation_duration(Duration::MAX)
        .max_message_latency(Duration::from_millis(5))
        .ephemeral_ports(10_000..=65_535)
        .tcp_capacity(4096)
        .enable_random_order()
        .build();
    // Each has its own kind of log: local files, objects or appended segments.
    let site = match seed % 4 {
        0 => Site::standalone(),
        2 => Site::cluster(SimulatedDisk::default().share()),
        _ => Site::cluster(SimulatedDisk::with_appends()),
    };
    for machine in site.machines.clone() {
        let site = site.clone();
        simulation.host(machine.name, move || {
            let (site, own) = (site.clone(), machine.clone());
            async move { own.clone().supervise(site.config_of(&own), || site.services_of(&own)).await }
        });
    }
    let (done, mut outcome) = tokio::sync::oneshot::channel();
    simulation.client(CLIENTS, async move {
        let _ = done.send(drive(&site, seed, faults).await);
        Ok(())
    });
    while !simulation.step().expect("no host ends with an error") {
        trace::advance_to(simulation.elapsed());
    }
    // The servers are still running, in coroutines that cannot be unwound from outside their hosts.
    std::mem::forget(simulation);

    let violations = outcome.try_recv().expect("the clients have finished");
    let violations = violations.unwrap_or_else(|error| vec![format!("{error:#}")]);
    violations.iter().for_each(|violation| println!("VIOLATION {violation}"));
    let (verdict, seconds) =
        (if violations.is_empty() { "passed" } else { "FAILED" }, trace::now().as_secs());
    println!(
        "seed {seed} {verdict}: {faults} faults in {seconds} simulated seconds, digest {:016x}",
        trace::digest()
    );
    violations.is_empty()
}

/// Runs the clients through the faults, and gives the violations.
async fn drive(site: &Site, seed: u64, faults: usize) -> Result<Vec<String>> {
    let started = Instant::now();
    if let Storage::Shared { ensemble, .. } = &site.storage {
        tokio::spawn(ensemble.clone().expire_silent_sessions());
    }
    let connection = eventually("the servers to start", async || {
        let connection = Connection::connect_with(site.addresses(), PACE.patient()).await?;
        ensure!(connection.admin().status().await?.members.len() == site.machines.len());
        Ok(connection)
    })
    .await?;
    let mut run = Run::start(&site.addresses(), Rng::new(), PACE, started).await?;
    run.history.records().excuses_local_disk = !site.is_cluster();
    let is_indexed = !seed.is_multiple_of(UNINDEXED_EVERY);
    if is_indexed {
        run.start_index().await?;
    }
    let features = Features::start(&connection, &run.history, is_indexed);

    let outcome = async {
        let mut left = faults;
        while left > 0 {
            left -= episode(site, &mut run, left, !is_indexed).await;
            run.await_recovery().await?;
        }
        features.finish().await?;
        replace_master(site, &mut run).await?;
        run.finish(async || Ok(region_folders(site))).await?;
        verify_files(&connection).await
    };
    if let Err(error) = outcome.await {
        run.history.violation(format!("{error:#}"));
        run.stop_clients().await.with_context(|| format!("{error:#}, and then"))?;
    }
    for machine in site.machines.iter().filter(|_| site.is_cluster()) {
        let failure =
            |error| run.history.violation(format!("{} stopped by itself: {error}", machine.name));
        machine.failures.lock().iter().for_each(failure);
    }
    let folder = PathBuf::from(format!("target/simulation/seed-{seed}"));
    let violations = run.violations(&folder)?;
    trace::announce(format_args!("{:?}", run.history.records().counts));
    Ok(violations)
}

/// Inflicts up to `most` faults that overlap, often while regions are being reshaped. Gives their
/// number once all are healed.
async fn episode(site: &Site, run: &mut Run, most: usize, may_break_leases: bool) -> usize {
    sleep(SESSION_TIMEOUT.mul_f64(0.3 * fastrand::f64())).await;
    let mut machines = site.machines.clone();
    fastrand::shuffle(&mut machines);
    // Targets are taken from the end, and the master should be one more often than the others.
    if let Storage::Shared { ensemble, .. } = &site.storage
        && fastrand::u8(..4) == 0
    {
        machines.sort_by_key(|machine| Some(machine.address()) == ensemble.master());
    }
    let (mut planned, mut is_service_taken) = (Vec::new(), false);
    for _ in 0..fastrand::usize(1..=4).min(most) {
        // Some come at nearly the same moment, and others while a failover is under way.
        let latest = if planned.is_empty() || fastrand::bool() { 0.1 } else { 2.0 };
        let start = SESSION_TIMEOUT.mul_f64(latest * fastrand::f64());
        let fault = Fault::choose(site, may_break_leases);
        // Each has a target of its own, or healing one would heal the other.
        let target = match fault.is_on_node() {
            true => machines.pop(),
            false => {
                (!std::mem::replace(&mut is_service_taken, true)).then(|| site.machines[0].clone())
            }
        };
        planned.extend(target.map(|machine| (start, fault, machine)));
    }
    let (history, count) = (run.history.clone(), planned.len());
    let inflicting = join_all(planned.into_iter().map(async |(start, fault, machine)| {
        sleep(start).await;
        fault.inflict(site, &machine, &history).await;
    }));
    let reshaping = async {
        for _ in 0..fastrand::u8(..3) {
            run.start_reshape(RESHAPES[fastrand::usize(..RESHAPES.len())]);
            sleep(SESSION_TIMEOUT.mul_f64(0.5 * fastrand::f64())).await;
        }
    };
    tokio::join!(inflicting, reshaping);
    count
}

/// What a fenced node uploads late is found only by a listing of all storage. A master makes one
/// every hour and when it takes over, and a new master is the quicker to wait for.
async fn replace_master(site: &Site, run: &mut Run) -> Result<()> {
    if !site.is_cluster() {
        return Ok(());
    }
    let address = run.await_recovery().await?;
    let master = site.machines.iter().find(|it| it.address() == address);
    faults::terminate(master.context("the master is no node")?, Duration::ZERO, &run.history).await;
    run.await_recovery().await.map(drop)
}

fn region_folders(site: &Site) -> BTreeSet<String> {
    let folder =
        |name: &String| Some(name.strip_prefix(REGIONS_FOLDER)?.split('/').nth(1)?.to_owned());
    site.files().files().keys().filter_map(folder).collect()
}

/// Has a server check every checksum and reference, as `minke verify` does.
async fn verify_files(connection: &Connection) -> Result<()> {
    let response = connection.admin().storage(StorageRequest::Verify(None)).await?;
    ensure!(matches!(&response, Response::Verified(it) if it.faults.is_empty()), "{response:?}");
    Ok(())
}
