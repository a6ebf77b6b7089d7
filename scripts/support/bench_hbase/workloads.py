"""YCSB's workloads on Minke and HBase, at full speed and at a fixed rate."""

import os
import signal
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from support.bench_hbase.results import Table, Verdict, median, number
from support.bench_hbase.rig import Minke, Rig, Sample, Server
from support.clients import ycsb

TABLE, LOADED = "usertable", "loaded"
THREADS = 32
SMALL_ROWS, LARGE_ROWS = 100_000, 10_737_420
# The encoding that HBase has for gets, and Minke's size of a block.
SCHEMA = {"encoding": "ROW_INDEX_V1", "blocksize": 16 << 10, "splits": ",".join(ycsb.SPLITS)}
LEVELS = ["SYNC_WAL", "FSYNC_WAL"]
# C writes nothing.
CASES = [
    (workload, level)
    for workload in ["Load", *sorted(ycsb.WORKLOADS)]
    for level in LEVELS[: 1 if workload == "C" else 2]
]
MEASURES = SERVER_CPU, SAME_CLIENT, OWN_CLIENT = [
    "Per second of server CPU",
    "Throughput, Java client",
    "Throughput, own client",
]
CACHED_ROWS = 10_000

Case = tuple[str, str]


def label(workload: str, level: str) -> str:
    return workload if workload == "C" else f"{workload}, {level}"


def store_files(server: Server) -> list[Path]:
    return list(server.data.glob("**/*.store" if isinstance(server, Minke) else "*/*/*/f/[!.]*"))


@dataclass
class Dataset:
    rig: Rig
    rows: int
    # The first key that no load has used. Those of D and E lie before it, and are used again.
    next_key: int = 1_000_000_000
    samples: dict[tuple[str, Case], list[Sample]] = field(default_factory=lambda: defaultdict(list))
    own_rates: dict[Case, list[float]] = field(default_factory=lambda: defaultdict(list))
    cached_rates: list[float] = field(default_factory=list)
    in_page_cache: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def is_large(self) -> bool:
        return self.rows > SMALL_ROWS

    def ycsb(self, server: Server, table: str, properties: dict[str, object]) -> Sample:
        shared = {"columnfamily": "f", "threadcount": THREADS, "operationcount": 0}
        shared |= {"recordcount": self.rows, "hdrhistogram.percentiles": "99,99.9"}
        return self.rig.client.measure(server, "ycsb", table, **{**shared, **properties})

    def fill(self, server: Server) -> None:
        client = self.rig.client
        client.call(server, "create", TABLE, **SCHEMA)
        if self.is_large and not isinstance(server, Minke):
            with self.rig.scratch() as folder:
                client.call(server, "hfiles", TABLE, folder=folder, recordcount=self.rows, **SCHEMA)
        else:
            quickly = {"clientbuffering": "true", "durability": "SKIP_WAL", "threadcount": 4}
            self.ycsb(server, TABLE, {"load": "true", "insertcount": self.rows, **quickly})
            client.call(server, "compact", TABLE)
        server.wait_until_quiet()

    def load(self, server: Server, properties: dict[str, object]) -> Sample:
        """Into the large table, or else into a new one, so that the small one stays small."""
        keys = {"insertstart": self.next_key, "insertcount": 1, "recordcount": self.next_key + 1}
        properties = {"load": "true", **keys, **properties}
        if self.is_large:
            sample = self.ycsb(server, TABLE, properties)
            self.next_key += sample.report.succeeded("INSERT")
            return sample
        self.rig.client.call(server, "create", LOADED, **SCHEMA)
        server.wait_until_quiet()
        sample = self.ycsb(server, LOADED, properties)
        self.rig.client.call(server, "drop", LOADED)
        server.wait_until_quiet()
        return sample

    def phase(self, server: Server, case: Case, seconds: float, **properties: object) -> Sample:
        properties |= {"durability": case[1], "seconds": seconds}
        if case[0] == "Load":
            return self.load(server, properties)
        return self.ycsb(server, TABLE, {**ycsb.settings_of(case[0]), **properties})

    def own_rate(self, minke: Minke, *options: object, rows: int = 0) -> float:
        """`minke bench` makes the keys that YCSB does, and takes any table with its marker."""
        shape = {"records": rows or self.rows, "fields": 10, "field_length": 100}
        puts = (
            f"put '{TABLE}', 'minke-bench', 'f:{k}', Bytes.toBytes({v})" for k, v in shape.items()
        )
        minke.daemon.minke.shell("\n".join(puts))
        return minke.bench_rate("--connections", 1, "--in-flight", THREADS, *options)

    def own_phase(self, minke: Minke, case: Case) -> None:
        options = ["--workload", case[0], "--durability", case[1]]
        rows = int(50_000 * self.rig.seconds)
        if case[0] != "Load":
            rate = self.own_rate(minke, *options, "--seconds", self.rig.seconds / 2)
        elif self.is_large:
            rate = self.own_rate(minke, *options, "--extend", "--records", rows, rows=self.next_key)
            self.next_key += rows
        else:
            rate = self.own_rate(minke, *options, "--table", LOADED, "--records", rows)
            self.rig.client.call(minke, "drop", LOADED)
        self.own_rates[case].append(rate)

    def take_turns(self) -> Iterator[Server]:
        """The page cache cannot hold both large tables, so each is read in for its turn."""
        previous = None
        for server in self.rig.turns(self.rig.pair):
            if self.is_large:
                # Also between two turns of one server, since a host may page out what lies idle.
                self.swap_into_page_cache(server)
            if self.is_large and server is not previous:
                # Fills the block cache, and lets Java compile its way through a miss.
                warming = (
                    3 if isinstance(server, Minke) or server.name in self.in_page_cache else 15
                )
                self.phase(server, ("C", LEVELS[0]), warming)
            yield (previous := server)
            if self.is_large:
                self.in_page_cache[server.name].append(resident_share(server))

    def swap_into_page_cache(self, wanted: Server) -> None:
        os.sync()
        buffer = bytearray(1 << 20)
        for server in sorted(self.rig.pair, key=lambda it: it is wanted):
            for path in store_files(server):
                with suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                    if server is not wanted:
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    while server is wanted and file.readinto(buffer):
                        pass

    def at_full_speed(self, server: Server, case: Case) -> None:
        self.samples[server.name, case].append(self.phase(server, case, self.rig.seconds))
        if isinstance(server, Minke):
            self.own_phase(server, case)

    def at_half_rate(self, server: Server, level: str) -> None:
        seconds = 3 * self.rig.seconds
        pace = {"target": self.half_rate(level), "measurement.interval": "intended"}
        sample = self.phase(server, ("A", level), seconds, flushseconds=seconds / 7, **pace)
        self.samples[server.name, ("Tails", level)].append(sample)

    def half_rate(self, level: str) -> int:
        return int(statistics.median(it.rate for it in self.samples["HBase", ("A", level)]) / 2)

    def read_cached(self, minke: Minke) -> None:
        reading = ["--workload", "c", "--distribution", "uniform", "--records", CACHED_ROWS]
        self.own_rate(minke, *reading, "--operations", 10 * CACHED_ROWS)
        self.cached_rates.append(self.own_rate(minke, *reading, "--seconds", 1))

    def measure(self) -> None:
        for server in self.rig.pair:
            self.fill(server)
        if self.is_large:
            for server in self.take_turns():
                for case in CASES:
                    self.at_full_speed(server, case)
                if isinstance(server, Minke):
                    self.read_cached(server)
        else:
            self.warm_up(self.rig.pair)
            self.rig.is_warm = True
            for case in CASES:
                for server in self.take_turns():
                    self.at_full_speed(server, case)
            for _ in range(self.rig.runs):
                self.read_cached(self.rig.pair[0])
        for server in self.take_turns():
            for level in LEVELS:
                self.at_half_rate(server, level)

    def warm_up(self, pair: Sequence[Server]) -> None:
        """Mostly for Java's compiler, in HBase and in the client."""
        minke, hbase = pair
        for workload in ["C", "A", "Load", "E", "F", "D"]:
            self.phase(minke, (workload, LEVELS[0]), 2)
            for level in LEVELS:
                self.phase(hbase, (workload, level), 3 if self.rig.is_quick else 5)

    def drop(self) -> None:
        for server in self.rig.pair:
            self.rig.client.call(server, "drop", TABLE)
            server.wait_until_quiet()

    def throughput(self, name: str) -> Table:
        headings = ["Workload", "Server CPU in µs: HBase", "Minke", "Ratio, ≥ 5"]
        headings += ["A second: HBase", "Minke", "Ratio, ≥ 2", "Of the client's limit"]
        table = Table(name, [*headings, "Own client", "Ratio, ≥ 5"])
        for case in CASES:
            ours, theirs, about = (
                self.samples["Minke", case],
                self.samples["HBase", case],
                label(*case),
            )
            costs = [[it.server_cpu for it in samples] for samples in (theirs, ours)]
            rates = [[it.rate for it in samples] for samples in (theirs, ours)]
            share = statistics.median(it.client_share for it in ours)
            row = [about, *(median(it, 1e6) for it in costs)]
            row += [
                table.advantage((SERVER_CPU, about), costs[0], costs[1], 5),
                *map(median, rates),
            ]
            is_excused = share >= 0.8
            row += [
                table.advantage((SAME_CLIENT, about), rates[1], rates[0], 2, is_excused=is_excused)
            ]
            own = self.own_rates[case]
            row += [f"{share:.0%}", median(own)]
            row += [table.advantage((OWN_CLIENT, about), own, rates[0], 5)]
            table.rows.append(row)
        return table

    def tails(self, name: str) -> Table:
        headings = ["Offered", "Operation", "p99 in ms: HBase", "Minke", "Ratio, ≥ 3"]
        table = Table(name, [*headings, "p99.9 in ms: HBase", "Minke", "Ratio, ≥ 3"])
        for level in LEVELS:
            both = [self.samples[server, ("Tails", level)] for server in ("HBase", "Minke")]
            for operation in ("READ", "UPDATE"):
                row = [f"{number(self.half_rate(level))}/s, {level}", operation.capitalize()]
                for percentile, rank in [("p99", "99th"), ("p99.9", "99.9")]:
                    key = (operation, f"{rank}PercentileLatency(us)")
                    theirs, ours = ([it.report.figures[key] for it in runs] for runs in both)
                    about = (percentile, f"{operation.lower()}, {level}")
                    row += [median(theirs, 1e-3), median(ours, 1e-3)]
                    row += [table.advantage(about, theirs, ours, 3)]
                table.rows.append(row)
        return table


def resident_share(server: Server) -> float:
    command = ["fincore", "--bytes", "--noheadings", "--output", "RES,SIZE"]
    command += map(str, store_files(server))
    # A file that has gone meanwhile makes it fail, and counts for nothing.
    printed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    numbers = list(map(int, printed.split()))
    return sum(numbers[::2]) / sum(numbers[1::2])


def growth(small: Dataset, large: Dataset) -> Table:
    table = Table("growth", ["Measure", "Small table", "Large table", "Ratio, ≥ 0.5"])
    loads = [data.samples["Minke", ("Load", LEVELS[1])] for data in (small, large)]
    for measure, (before, after) in [
        ("Cached gets a second", [small.cached_rates, large.cached_rates]),
        ("Rows loaded a second", [[it.rate for it in runs] for runs in loads]),
        ("The same, of server CPU", [[1 / it.server_cpu for it in runs] for runs in loads]),
    ]:
        ratio = table.advantage((measure, "large table"), after, before, 0.5)
        table.rows.append([measure, median(before), median(after), ratio])
    for name, shares in large.in_page_cache.items():
        share = f"{min(shares):.0%} to {max(shares):.0%}"
        table.rows.append([f"{name}'s files in the page cache, after each turn", "", share, ""])
    return table


def syncs(data: Dataset) -> Table:
    """Counts the calls that make data durable, while one thread writes."""
    table = Table("syncs", ["Durability asked for", "Syncs per put: HBase", "Minke"])
    client = data.rig.client
    for level, expected in [("USE_DEFAULT", (0, 1)), ("SYNC_WAL", (0, 0)), ("FSYNC_WAL", (1, 1))]:
        row = [f"`{level}`"]
        for server, wanted in zip(data.rig.pair[::-1], expected, strict=True):
            trace = client.log.with_name("syncs")
            tracing = ["strace", "-qq", "-f", "-e", "trace=fsync,fdatasync", "-o", str(trace)]
            with subprocess.Popen([*tracing, "-p", str(server.pid)]) as tracer:
                try:
                    time.sleep(0.5)
                    sample = data.phase(server, ("A", level), 1, threadcount=1)
                finally:
                    tracer.send_signal(signal.SIGINT)
            each = trace.read_text().count("sync(") / sample.report.succeeded("UPDATE")
            is_met = (each >= 0.99) if wanted else (each < 0.1)
            verdict = Verdict("Syncs per put", f"{server.name}, {level}", each, wanted, is_met)
            row.append(table.judge(verdict, f"{each:.2f}"))
        table.rows.append(row)
    return table


def workloads(rig: Rig, *, with_large: bool) -> Iterator[Table]:
    small = Dataset(rig, SMALL_ROWS)
    small.measure()
    yield from (small.throughput("small"), small.tails("small-tails"))
    yield syncs(small)
    small.drop()
    if with_large:
        large = Dataset(rig, LARGE_ROWS)
        large.measure()
        yield from (large.throughput("large"), large.tails("large-tails"), growth(small, large))
        large.drop()
