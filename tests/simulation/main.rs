//! A whole cluster, with its real actors and clients, on one thread and simulated time.
//! `docs/simulation.md` explains a run.
//!
//! With `simulate` as its first argument this program is `scripts/simulate`. Otherwise it is a test
//! that runs a few seeds. Each seed has a process to itself, because seeding the order of hash maps
//! takes a generator that is global to the process.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod appends;
mod coordinator;
mod faults;
mod features;
mod link;
mod local_disk;
mod machine;
mod network;
mod process;
mod run;
mod shared_storage;
mod site;
mod trace;
#[path = "../workload/mod.rs"]
#[allow(dead_code, unused_imports, reason = "its own tests run in the fault test's driver")]
mod workload;

use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The seeds that `cargo test` runs: an appended log, a log of objects and a standalone server.
const TESTED_SEEDS: [u64; 3] = [1, 2, 4];
const TESTED_FAULTS: usize = 8;

/// Breaks a simulated cluster in seeded ways, and checks all that its clients saw.
#[derive(Parser)]
#[command(name = "scripts/simulate")]
struct Options {
    /// Decides everything that happens
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The faults of each run
    #[arg(long, default_value_t = 50)]
    faults: usize,
    /// Runs this many seeds, from --seed on, and prints a line for each
    #[arg(long, conflicts_with = "trace")]
    seeds: Option<u64>,
    /// Prints the servers' logs, and every call to storage and write to a socket
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    if std::env::args().nth(1).is_none_or(|it| it != "simulate") {
        return libtest_mimic::run(&Arguments::from_args(), tests()).exit_code();
    }
    let Options { seed, faults, seeds, trace } = Options::parse_from(std::env::args().skip(1));
    let has_passed = match seeds {
        Some(count) => run_many(seed..seed.saturating_add(count), faults),
        None => run::run(seed, faults, trace),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Runs one seed in a new process. Gives its last line, or all of its output if it has failed.
fn run_apart(seed: u64, faults: usize) -> Result<String, String> {
    let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
    command.args(["simulate", "--seed", &seed.to_string(), "--faults", &faults.to_string()]);
    let ran = command.output().expect("this program can be run");
    let [output, errors] = [&ran.stdout, &ran.stderr].map(|it| String::from_utf8_lossy(it));
    match output.lines().last() {
        Some(last) if ran.status.success() => Ok(last.into()),
        _ => Err(format!("{output}{errors}seed {seed}: {}", ran.status)),
    }
}

fn run_many(seeds: std::ops::Range<u64>, faults: usize) -> bool {
    let (next, failed) = (AtomicU64::new(seeds.start), std::sync::Mutex::new(Vec::new()));
    minke::runtime::threads::run_on_threads(minke::runtime::threads::cores(), &|| {
        let mut own = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        while let Some(seed) = own.next().filter(|seed| seeds.contains(seed)) {
            let outcome =
                run_apart(seed, faults).inspect_err(|_| failed.lock().unwrap().push(seed));
            println!("{}", outcome.unwrap_or_else(|output| output));
        }
    });
    let (failed, count) = (failed.into_inner().unwrap(), seeds.count());
    println!("{} of {count} seeds passed, with {faults} faults each", count - failed.len());
    if !failed.is_empty() {
        println!("These seeds failed: {failed:?}");
    }
    failed.is_empty()
}

fn tests() -> Vec<Trial> {
    let passes = |seed| {
        let name = format!("simulation::seed_{seed}_passes");
        Trial::test(name, move || Ok(run_apart(seed, TESTED_FAULTS).map(drop)?))
    };
    let repeats = Trial::test("simulation::the_seed_alone_decides_the_trace", || {
        let digest =
            |seed| run_apart(seed, 2).map(|line| line.rsplit(' ').next().map(String::from));
        let (first, again, other) = (digest(5)?, digest(5)?, digest(6)?);
        assert_eq!(first, again);
        assert_ne!(first, other);
        Ok(())
    });
    TESTED_SEEDS.into_iter().map(passes).chain([repeats]).collect()
}
