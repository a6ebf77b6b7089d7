//! How the CPU time of backups, and of changes to one table, grows with the number of tables.
//!
//! The server runs in this process and the tools are its children, so Linux counts them apart.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::FAMILY;
use crate::{Config, Put, Server, TableSchema};

/// The number of tables on which each single change is timed.
const SAMPLE: usize = 100;

/// Seconds of CPU.
#[derive(Clone, Copy)]
struct Cpu {
    server: f64,
    tool: f64,
    /// The part of both that is outside the kernel, whose file system has costs of its own.
    user: f64,
}

impl Cpu {
    fn so_far() -> Result<Self> {
        let stat = std::fs::read_to_string("/proc/self/stat")?;
        let fields = stat.rsplit_once(')').context("/proc/self/stat is malformed")?.1;
        // User and system time of the process, then of its children, in hundredths of a second.
        let ticks = fields.split_whitespace().skip(11).take(4).map(str::parse);
        let ticks: Vec<f64> = ticks.collect::<Result<_, _>>()?;
        let seconds = |one: usize, other: usize| (ticks[one] + ticks[other]) / 100.0;
        Ok(Self { server: seconds(0, 1), tool: seconds(2, 3), user: seconds(0, 2) })
    }

    async fn of(work: impl Future<Output = Result<()>>) -> Result<Self> {
        let before = Self::so_far()?;
        work.await?;
        let after = Self::so_far()?;
        Ok(Self {
            server: after.server - before.server,
            tool: after.tool - before.tool,
            user: after.user - before.user,
        })
    }
}

async fn tool(program: &Path, folder: &Path, arguments: String) -> Result<()> {
    let mut command = Command::new(program);
    command.current_dir(folder).args(arguments.split_whitespace()).stdout(Stdio::null());
    ensure!(command.status()?.success(), "minke {arguments} has failed");
    Ok(())
}

async fn measure(program: &Path, tables: usize) -> Result<Vec<(&'static str, Cpu)>> {
    let folder = tempfile::tempdir()?;
    let (folder, mut steps) = (folder.path(), Vec::new());
    let server = Server::start(Config::embedded(folder.join("data")))?;
    let (connection, connect) =
        (server.connect().await?, format!("--connect {}", server.address()));
    let (admin, names) = (connection.admin(), Vec::from_iter((0..tables).map(|n| format!("t{n}"))));
    let (sample, others) = names.split_at(SAMPLE.min(tables));
    let create = async |names: &[String]| {
        for name in names {
            admin.create_table(TableSchema::new(name).family(FAMILY)).await?;
            connection.table(name).put(Put::new("row").cell(FAMILY, "cell", name)).await?;
        }
        Ok(())
    };
    create(others).await?;
    steps.push(("create 100 tables", Cpu::of(create(sample)).await?));
    for (step, arguments) in [
        ("first backup", format!("backup place {connect}")),
        ("second backup", format!("backup place --keep 1 {connect}")),
        ("verify the backup", "verify place".into()),
        ("verify the database", format!("verify {connect}")),
        ("restore", "restore place --data restored".into()),
    ] {
        steps.push((step, Cpu::of(tool(program, folder, arguments)).await?));
    }
    let snapshotting = async {
        for name in sample {
            admin.snapshot(name, name).await?;
        }
        Ok(())
    };
    steps.push(("snapshot 100 tables", Cpu::of(snapshotting).await?));
    let dropping = async {
        for name in sample {
            admin.disable_table(name).await?;
            admin.drop_table(name).await?;
        }
        Ok(())
    };
    steps.push(("drop 100 tables", Cpu::of(dropping).await?));
    Ok(steps)
}

/// Compares `tables` with ten times as many. If cost is in proportion to work, the ratio is 10 for
/// a step on the whole database, and 1 for a step on 100 tables. `program` is the `minke` binary.
pub async fn run(program: &Path, tables: usize, out: &mut impl Write) -> Result<()> {
    let (few, many) = (measure(program, tables).await?, measure(program, 10 * tables).await?);
    let rounded = |figure: f64| (figure * 100.0).round() / 100.0;
    for ((step, few), (_, many)) in few.into_iter().zip(many) {
        let line = json!({
            "step": step,
            "tables": [tables, 10 * tables],
            "server_cpu_seconds": [rounded(few.server), rounded(many.server)],
            "tool_cpu_seconds": [rounded(few.tool), rounded(many.tool)],
            "ratio": rounded((many.server + many.tool) / (few.server + few.tool)),
            "user_ratio": rounded(many.user / few.user),
        });
        writeln!(out, "{line}")?;
    }
    Ok(())
}
