"""Minke and HBase side by side, and the clients that drive them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from support import ROOT
from support.clients import java
from support.clients.ycsb import Report
from support.cluster import Settings
from support.minke import find_binary
from support.process import cpu_seconds
from support.services import hbase
from support.services.prometheus import fetch

FOLDER = ROOT / "target" / "bench-hbase"
# With little alive in a large young generation, the client's own pauses are rare and short.
CLIENT_MEMORY = ["-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-Xmn1500m", "-XX:+AlwaysPreTouch"]
CORES = len(os.sched_getaffinity(0))


@dataclass
class Server:
    name: str
    pid: int
    zookeeper_port: int
    # Where its store files are.
    data: Path

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def storage_cpu_seconds(self) -> float:
        """What the servers of its storage have used, if it has any."""
        return 0

    def wait_until_quiet(self) -> None:
        """Waits out background work, so that it counts against the phase that caused it."""
        while True:
            before = self.cpu_seconds()
            time.sleep(0.2)
            if self.cpu_seconds() - before < 0.025:
                return


Contender = TypeVar("Contender", bound=Server)


@dataclass
class Sample:
    """Operations a second, and the processor seconds for each of the server and its storage."""

    rate: float
    server_cpu: float
    storage_cpu: float
    report: Report

    @property
    def client_share(self) -> float:
        """How much of the machine's processor time the client has taken."""
        figures = self.report.figures
        return figures["OVERALL", "ClientCpuSeconds"] / figures["OVERALL", "Seconds"] / CORES


class JavaClient:
    """A running Bench.java, which takes a command on each line of its input."""

    def __init__(self, process: "subprocess.Popen[str]", log: Path) -> None:
        self.process, self.log = process, log

    def call(self, server: Server, command: str, table: str, **properties: object) -> Report:
        named = {"zookeeperport": server.zookeeper_port, "table": table, **properties}
        words = [command, *(f"{name}={value}" for name, value in named.items())]
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        printed = ""
        for line in self.process.stdout or []:
            if not line.strip():
                report = Report.parse(printed, "")
                if report.errors:
                    break
                return report
            printed += line
        sys.exit(f"{command} failed on {server.name}:\n{printed}{self.log.read_text()[-4000:]}")

    def measure(self, server: Server, command: str, table: str, **properties: object) -> Sample:
        before = server.cpu_seconds(), server.storage_cpu_seconds()
        report = self.call(server, command, table, **properties)
        server.wait_until_quiet()
        count, seconds = (report.figures["OVERALL", it] for it in ("Operations", "Seconds"))
        own, storage = server.cpu_seconds() - before[0], server.storage_cpu_seconds() - before[1]
        return Sample(count / seconds, own / count, storage / count, report)


@dataclass
class Minke(Server):
    daemon: java.Standalone

    def scenario_command(self, *words: object) -> list[str]:
        return [self.daemon.binary, "bench-scenario", self.daemon.address, *map(str, words)]

    def scenario(self, *words: object) -> Any:  # noqa: ANN401
        """What a scenario of src/bench/scenarios prints."""
        return json.loads(subprocess.check_output(self.scenario_command(*words)) or "null")

    def bench_rate(self, *options: object) -> float:
        command = self.daemon.minke.command("bench", "--format", "json", *map(str, options))
        rate = float(json.loads(subprocess.check_output(command))["ops_per_second"])
        self.wait_until_quiet()
        return rate

    def metric(self, name: str, table: str = "") -> float:
        """The value of a metric, summed over its series."""
        lines = fetch(self.daemon.http, "/metrics").splitlines()
        series = [line.rsplit(" ", 1) for line in lines if line]
        return sum(
            float(value)
            for labels, value in series
            if labels.partition("{")[0] == name and (not table or f'table="{table}"' in labels)
        )


@dataclass
class Rig:
    """Starts what a part asks for. The servers of `pair` are kept, since HBase is slow to warm."""

    is_quick: bool
    runs: int
    stack: ExitStack
    binary: str = field(default_factory=find_binary)
    # Whether the pair has run the workloads.
    is_warm: bool = False
    _client: JavaClient | None = None
    _pair: tuple[Minke, Server] | None = None

    @property
    def seconds(self) -> float:
        """The length of one timed phase."""
        return 2 if self.is_quick else 4

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        # Not in /tmp, which may be memory.
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="run-", dir=FOLDER) as folder:
            yield Path(folder)

    @contextmanager
    def minke_in(self, folder: Path, settings: Settings) -> Iterator[Minke]:
        with java.Standalone(self.binary, folder / "minke", settings) as daemon:
            port = int(daemon.zookeeper.rpartition(":")[2])
            data = daemon.folder / "data"
            yield Minke("Minke", daemon.pid, port, data, daemon)

    @contextmanager
    def minke(self) -> Iterator[Minke]:
        with self.scratch() as folder, self.minke_in(folder, {}) as server:
            yield server

    @contextmanager
    def hbase(self) -> Iterator[Server]:
        with hbase.hbase_until_sigkill(is_timed=True) as it:
            yield Server("HBase", it.pid, it.zookeeper_port, it.folder / "hbase" / "data")

    @property
    def client(self) -> JavaClient:
        if not self._client:
            folder = self.stack.enter_context(self.scratch())
            site, log = {"hbase.zookeeper.quorum": "127.0.0.1"}, folder / "client.log"
            command = java.command(folder, site, "Bench*.java", "YcsbBinding.java", is_timed=True)
            process = subprocess.Popen(
                [*command, *CLIENT_MEMORY, "Bench"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.stack.enter_context(log.open("w")),
                text=True,
            )
            self.stack.enter_context(process)
            self.stack.callback(process.kill)
            self._client = JavaClient(process, log)
        return self._client

    @property
    def pair(self) -> tuple[Minke, Server]:
        if not self._pair:
            enter = self.stack.enter_context
            self._pair = enter(self.minke()), enter(self.hbase())
        return self._pair

    def stop_all(self) -> None:
        self.stack.close()
        self._client, self._pair, self.is_warm = None, None, False

    def turns(self, pair: Sequence[Contender], more_runs: int = 0) -> Iterator[Contender]:
        """Yields both servers once for each run, and alternates which goes first."""
        for run in range(self.runs + (0 if self.is_quick else more_runs)):
            yield from pair[:: -1 if run % 2 else 1]
