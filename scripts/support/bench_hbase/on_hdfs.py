"""A cluster of Minke and one of HBase on the same HDFS: puts, YCSB's workloads and failover."""

import statistics
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from support.bench_hbase.results import Table, Verdict, median
from support.bench_hbase.rig import Rig, Sample, Server
from support.bench_hbase.workloads import CASES, LEVELS, SMALL_ROWS, Dataset, label
from support.cluster import Node, cluster_table, running
from support.daemon import Daemon
from support.process import cpu_seconds, free_port
from support.services.hbase_cluster import hbase_servers
from support.services.hdfs import Hdfs
from support.services.zookeeper import ZooKeeper

NODES = 3
# With so many servers on one machine, the median of three runs varies by a tenth.
MORE_RUNS = 4
# Each durability and number of threads, and how many times HBase's rate Minke is to reach.
PUTS = {("SYNC_WAL", 1): 1.5, ("FSYNC_WAL", 1): 1.2, ("SYNC_WAL", 32): 2, ("FSYNC_WAL", 32): 4}
# Minke's default, which HBase is given too when they fail over.
SESSION_TIMEOUT_MS = 4000
# A round of puts that takes this long has met a failover.
OUTAGE_SECONDS = 1
MOST_SECONDS = {"killed": 4, "frozen": 8}


@dataclass
class ServerCluster(Server):
    """The first of its `members` is the master."""

    members: Sequence[Daemon]
    hdfs: Hdfs

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(it.pid) for it in self.members)

    def storage_cpu_seconds(self) -> float:
        return sum(cpu_seconds(it.pid) for it in self.hdfs.data_nodes)


@contextmanager
def clusters(
    rig: Rig, hbase_settings: Mapping[str, object]
) -> Iterator[tuple[ServerCluster, ServerCluster]]:
    """Each has a ZooKeeper of its own, since both would keep their clients' znodes in /hbase."""
    with ExitStack() as stack:
        folder = stack.enter_context(rig.scratch())
        hdfs = stack.enter_context(Hdfs(folder / "hdfs", is_timed=True))
        ours, theirs = (stack.enter_context(ZooKeeper(folder / f"zookeeper-{it}")) for it in "ab")
        table, nodes = cluster_table("minke", ours.address, hdfs), []
        for number in range(NODES):
            listeners = {"listen": f"127.0.0.1:{free_port()}", "thrift": ""}
            settings = {"cluster": table, "hbase": listeners}
            nodes.append(Node(rig.binary, folder / f"node-{number}", settings))
        stack.enter_context(running(nodes))
        servers = hbase_servers(folder, hdfs.root("hbase"), theirs.port, NODES, hbase_settings)
        for server in servers:
            stack.callback(server.kill)
            server.launch()
        for server in servers:
            server.wait_until_ready()
        yield (
            ServerCluster("Minke", nodes[0].pid, ours.port, folder, nodes, hdfs),
            ServerCluster("HBase", servers[0].pid, theirs.port, folder, servers, hdfs),
        )


def add_costs(row: list[str], both: Sequence[Sequence[Sample]]) -> None:
    row += [median([it.storage_cpu for it in samples], 1e6) for samples in both]


def puts(rig: Rig, pair: Sequence[Server]) -> Table:
    def phase(server: Server, level: str, threads: int, seconds: float) -> Sample:
        properties = {"durability": level, "threadcount": threads, "seconds": seconds}
        return rig.client.measure(server, "puts", "puts", **properties)

    for server in pair:
        rig.client.call(server, "create", "puts")
        # For Java's compiler: in the data nodes, in HBase and in the client.
        for level, threads in PUTS:
            phase(server, level, threads, rig.seconds * (1 if server.name == "Minke" else 4))
    headings = ["Durability, threads", "Puts a second: HBase", "Minke", "Ratio", "Target"]
    headings += ["Median, p99 in ms: HBase", "Minke", "Data nodes' CPU in µs: HBase", "Minke"]
    table = Table("hdfs-puts", headings)
    for (level, threads), target in PUTS.items():
        samples = defaultdict(list)
        for server in rig.turns(pair, MORE_RUNS):
            samples[server.name].append(phase(server, level, threads, rig.seconds))
        both, about = [samples["HBase"], samples["Minke"]], f"`{level}`, {threads}"
        theirs, ours = ([it.rate for it in runs] for runs in both)
        row = [about, median(theirs), median(ours)]
        row += [table.advantage(("Puts a second", about), ours, theirs, target), f"≥ {target}"]
        for runs in both:
            times = (
                [it.report.figures["OVERALL", key] for it in runs] for key in ("MedianMs", "P99Ms")
            )
            row.append(", ".join(map(median, times)))
        add_costs(row, both)
        table.rows.append(row)
    for server in pair:
        rig.client.call(server, "drop", "puts")
    return table


def workloads(rig: Rig, pair: Sequence[Server]) -> Table:
    data = Dataset(rig, SMALL_ROWS)
    for server in pair:
        data.fill(server)
    data.warm_up(pair)
    headings = ["Workload", "A second: HBase", "Minke", "Ratio, ≥ 2", "Server CPU in µs: HBase"]
    headings += ["Minke", "Ratio, ≥ 4", "Data nodes' CPU in µs: HBase", "Minke"]
    table = Table("hdfs-workloads", [*headings, "Client's share of the machine"])
    for case in CASES:
        samples = defaultdict(list)
        for server in rig.turns(pair, MORE_RUNS):
            samples[server.name].append(data.phase(server, case, rig.seconds))
        both, about = [samples["HBase"], samples["Minke"]], label(*case)
        theirs, ours = ([it.rate for it in runs] for runs in both)
        row = [about, median(theirs), median(ours)]
        row += [table.advantage(("Throughput on HDFS", about), ours, theirs, 2)]
        theirs, ours = ([it.server_cpu for it in runs] for runs in both)
        row += [median(theirs, 1e6), median(ours, 1e6)]
        row += [table.advantage(("Server CPU on HDFS", about), theirs, ours, 4)]
        add_costs(row, both)
        table.rows.append([*row, f"{statistics.median(it.client_share for it in both[1]):.0%}"])
    return table


def speed(rig: Rig) -> Iterator[Table]:
    with clusters(rig, {}) as pair:
        yield puts(rig, pair)
        yield workloads(rig, pair)


def outage(rig: Rig, cluster: ServerCluster, how: str) -> float:
    """The longest wait of a client when a server with regions and unflushed writes fails."""
    client, victim, table = rig.client, cluster.members[-1], "failover"
    client.call(cluster, "create", table, splits=",".join(f"user{it}" for it in range(1, 9)))
    client.measure(cluster, "puts", table, durability=LEVELS[1], threadcount=8, seconds=2)
    failure = threading.Timer(2, victim.kill if how == "killed" else victim.freeze)
    failure.start()
    report = client.call(cluster, "failover", table, seconds=20, outageseconds=OUTAGE_SECONDS)
    seconds = report.figures["OVERALL", "LongestSeconds"]
    failure.join()
    client.call(cluster, "disconnect", table)
    if seconds < OUTAGE_SECONDS:
        sys.exit(f"{cluster.name} had no outage, so its failed server had no region")
    return seconds


def failover(rig: Rig) -> Iterator[Table]:
    headings = ["The server is", "Seconds until all regions take writes: HBase", "Minke", "Target"]
    table = Table("hdfs-failover", headings)
    for how, most in MOST_SECONDS.items():
        seconds = defaultdict(list)
        # Each run has new clusters, since HBase gives a restarted server no region at first.
        for _ in range(rig.runs):
            with clusters(rig, {"zookeeper.session.timeout": SESSION_TIMEOUT_MS}) as pair:
                for cluster in pair:
                    seconds[cluster.name].append(outage(rig, cluster, how))
        theirs, ours = (
            f"{min(it):.1f} to {max(it):.1f}" for it in (seconds["HBase"], seconds["Minke"])
        )
        worst = max(seconds["Minke"])
        ours = table.judge(Verdict("Failover", how, worst, most, worst <= most), ours)
        table.rows.append([how, theirs, ours, f"≤ {most}"])
    yield table
