"""A hot counter, scans, size on disk, start and idle memory, on Minke and HBase."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from support.bench_hbase.results import Table, median
from support.bench_hbase.rig import Minke, Rig, Server
from support.flights import KEY_FIELDS, fetch_flights
from support.process import proc_number

HEADINGS = ["Measure", "HBase", "Minke", "Ratio", "Target"]
CLIENTS = 64
CELLS = 6_352_149
# Each scan's filter, and the rows that pass it.
SCANS = {
    "Full": ("", 336_776),
    "Filtered": ("SingleColumnValueFilter('f', 'dest', =, 'binary:SFO')", 13_331),
}
ENCODINGS = ["ROW_INDEX_V1", "NONE", "PREFIX", "DIFF", "FAST_DIFF"]
IDLE_SECONDS = 5
MEMORY = {"VmRSS": "Resident MiB when idle", "RssAnon": "The same, without mapped program files"}

Runs = Sequence[float]


def compare(
    table: Table,
    measure: str,
    ours: Runs,
    theirs: Runs,
    target: float | None,
    *,
    is_cost: bool = False,
) -> None:
    larger, smaller = (theirs, ours) if is_cost else (ours, theirs)
    ratio = table.advantage((measure, ""), larger, smaller, target)
    table.rows.append(
        [measure, median(theirs), median(ours), ratio, f"≥ {target}" if target else ""]
    )


def counter(rig: Rig) -> Iterator[Table]:
    client, (minke, _), table = rig.client, rig.pair, Table("counter", HEADINGS)
    counting = {"threadcount": CLIENTS, "durability": "FSYNC_WAL", "seconds": rig.seconds}
    for server in rig.pair:
        client.call(server, "create", "counter")
        # Unless the workloads came first, Java has yet to compile HBase's whole path of a write.
        warming = 2 * rig.seconds if server is minke or rig.is_warm else 60
        client.measure(server, "count", "counter", **{**counting, "seconds": warming})
    from_java = defaultdict(list)
    for server in rig.turns(rig.pair):
        from_java[server.name].append(client.measure(server, "count", "counter", **counting).rate)
    ours, theirs = from_java["Minke"], from_java["HBase"]
    own = [minke.scenario("count", "counter", CLIENTS, rig.seconds / 2) for _ in range(rig.runs)]
    rates = [it["operations"] / it["seconds"] for it in own]
    compare(table, "Increments a second, each one's own client", rates, theirs, 10)
    compare(table, "The same, both from Java", ours, theirs, None)
    for server in rig.pair:
        client.call(server, "drop", "counter")
    yield table


def million_cells_a_second(scan: str, rows: float, cells: float, seconds: float) -> float:
    if rows != SCANS[scan][1] or (scan == "Full" and cells != CELLS):
        sys.exit(f"the {scan.lower()} scan found {rows:.0f} rows and {cells:.0f} cells")
    return CELLS / seconds / 1e6


def flights(rig: Rig) -> Iterator[Table]:
    client, (minke, hbase), table = rig.client, rig.pair, Table("flights", HEADINGS)

    def from_java(server: Server, scan: str) -> float:
        figures = client.call(server, "scan", "flights", filter=SCANS[scan][0]).figures
        found = (figures["OVERALL", it] for it in ("Operations", "Cells", "Seconds"))
        return million_cells_a_second(scan, *found)

    def from_rust(scan: str) -> float:
        found = minke.scenario("scan", "flights", *filter(None, SCANS[scan][:1]))
        return million_cells_a_second(scan, found["operations"], found["cells"], found["seconds"])

    def encode(encoding: str) -> float:
        """Gives HBase's mebibytes. The file that the compaction replaced may still be there."""
        client.call(hbase, "alter", "flights", encoding=encoding)
        client.call(hbase, "compact", "flights")
        hbase.wait_until_quiet()
        files = [it.stat() for it in hbase.data.glob("default/flights/*/f/[!.]*")]
        return max(files, key=lambda it: it.st_mtime).st_size / 2**20

    for server in rig.pair:
        client.call(server, "create", "flights", encoding=ENCODINGS[-1])
        client.call(server, "flights", "flights", csv=fetch_flights(), key=KEY_FIELDS)
    client.call(minke, "compact", "flights")
    sizes: dict[str, float] = {}
    speeds: dict[str, float] = {}
    for encoding in ENCODINGS[-1:] if rig.is_quick else ENCODINGS:
        sizes[encoding] = encode(encoding)
        # The first lets Java compile what they all use.
        for scan in ["Filtered"] if speeds else 2 * list(SCANS):
            from_java(hbase, scan)
        speeds[encoding] = from_java(hbase, "Full") * from_java(hbase, "Filtered")
    fastest, smallest = max(speeds, key=speeds.__getitem__), min(sizes, key=sizes.__getitem__)
    if fastest != ENCODINGS[-1]:
        encode(fastest)

    for scan in SCANS:
        rates = defaultdict(list)
        for server in rig.pair:
            from_java(server, scan)
        for server in rig.turns(rig.pair):
            rates[server.name].append(from_java(server, scan))
            if isinstance(server, Minke):
                rates["own"].append(from_rust(scan))
        measure = f"{scan} scan, million cells a second (HBase with `{fastest}`)"
        compare(table, f"{measure}, each one's own client", rates["own"], rates["HBase"], 5)
        compare(table, "The same, both from Java", rates["Minke"], rates["HBase"], None)
    size = minke.metric("minke_family_store_file_bytes", "flights") / 2**20
    compare(
        table, f"MiB on disk (HBase with `{smallest}`)", [size], [sizes[smallest]], 1, is_cost=True
    )
    for server in rig.pair:
        client.call(server, "drop", "flights")
    yield table


def start(rig: Rig) -> Iterator[Table]:
    client, table = rig.client, Table("start", HEADINGS)
    seconds, memory = defaultdict(list), defaultdict(list)

    def write(server: Server) -> None:
        client.call(server, "create", "first")
        client.call(server, "put", "first")

    # So that neither waits for the client to load its classes.
    with rig.minke() as minke:
        write(minke)
        client.call(minke, "disconnect", "first")
    for _ in range(rig.runs):
        for launch in (rig.minke, rig.hbase):
            started = time.perf_counter()
            with launch() as server:
                write(server)
                seconds[server.name].append(time.perf_counter() - started)
                time.sleep(IDLE_SECONDS)
                for kind in MEMORY:
                    memory[kind, server.name].append(proc_number(server.pid, "status", kind) / 1024)
                client.call(server, "disconnect", "first")
    compare(
        table,
        "Seconds from start to first write",
        seconds["Minke"],
        seconds["HBase"],
        20,
        is_cost=True,
    )
    for kind, measure in MEMORY.items():
        compare(table, measure, memory[kind, "Minke"], memory[kind, "HBase"], 20, is_cost=True)
    yield table
