"""The shapes of data and of load that must not slow Minke down. HBase takes no part."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support.bench_hbase.results import Table, number
from support.bench_hbase.rig import Rig
from support.process import proc_number

HEADINGS = ["Measure", "Minke", "Target"]
MILLION, MIB = 1_000_000, 1 << 20
SMALL_BUDGET = 64 * MIB
SOAK_ROWS, SOAK_SECONDS, TTL_SECONDS = 2 * MILLION, 1800, 180
# What "no growth" allows from the middle third of the soak to the last, for noise.
MOST_GROWTH = 1.25


def wide(rig: Rig) -> Iterator[Table]:
    table = Table("wide", HEADINGS)
    with rig.scratch() as folder:
        with rig.minke_in(folder, {}) as minke:
            minke.scenario("load-wide", MILLION)
            size = minke.metric("minke_family_store_file_bytes", "wide")
            gets = minke.scenario("get-wide", MILLION)
            minke.daemon.terminate()
        small = {"memory": f"{SMALL_BUDGET // MIB} MiB", "max_cell_size": "1 MiB"}
        with rig.minke_in(folder, small) as minke:
            idle = proc_number(minke.pid, "status", "VmRSS") << 10
            client = minke.scenario("scan-wide", MILLION)["client_peak"]
            server = (proc_number(minke.pid, "status", "VmHWM") << 10) - idle
    # As for a large budget, the buffers of single requests and the allocator come on top.
    most = SMALL_BUDGET * 5 // 4
    for measure, peak in [
        (f"Reading a row of {size / MIB:.0f} MiB in pieces: the server's memory grows by", server),
        ("The client's whole memory", client),
    ]:
        table.add_limit(measure, f"{number(peak / MIB)} MiB", peak, most, f"≤ {most // MIB} MiB")
    ratio = gets["wide"] / gets["narrow"]
    text = f"{number(gets['wide'] * 1e6)} µs over {number(gets['narrow'] * 1e6)}: {ratio:.2f}"
    table.add_limit("A get of one column, over that from a row of ten", text, ratio, 1.1, "≤ 1.1")
    yield table


def deletes(rig: Rig) -> Iterator[Table]:
    table = Table("deletes", HEADINGS)
    with rig.minke() as minke:
        it = minke.scenario("deletes", MILLION)
    before, first, after = (number(it[name] * 1e3) for name in ("before", "first", "after"))
    table.rows.append(["A scan of 1,000 rows, before the deletes", f"{before} ms", ""])
    table.rows.append(["Straight after them", f"{first} ms", ""])
    measure = f"After {number(it['slow_for'])} s of such scans"
    table.add_limit(measure, f"{after} ms", it["after"] / it["before"], 2, "≤ twice that before")
    yield table


def soak(rig: Rig) -> Iterator[Table]:
    with rig.minke() as minke:
        command = minke.scenario_command("soak", SOAK_ROWS, SOAK_SECONDS, TTL_SECONDS)
        intervals = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            for line in client.stdout or []:
                gauges = {
                    "memory": proc_number(minke.pid, "status", "VmRSS") / 1024,
                    "files": len(list(Path(f"/proc/{minke.pid}/fd").iterdir())),
                    "log": minke.metric("minke_log_bytes") / MIB,
                    "series": minke.metric("minke_family_store_file_bytes", "series") / MIB,
                }
                intervals.append(json.loads(line) | gauges)
        if client.returncode != 0:
            raise subprocess.CalledProcessError(client.returncode, command)
        # `write_bytes` would count a whole folio of the page cache for each small write to the log.
        written = proc_number(minke.pid, "io", "wchar")

    table, count = Table("soak", HEADINGS), len(intervals)
    thirds = [intervals[count * at // 3 : count * (at + 1) // 3] for at in range(3)]
    rates = (sum(it["puts"] for it in third) / (SOAK_SECONDS / 3) for third in thirds)
    table.rows.append(["Puts a second, in each third", "; ".join(map(number, rates)), ""])
    peak = max(it["memory"] for it in intervals)
    table.add_limit("Most resident MiB", number(peak), peak, 1280, "≤ 1.25 of the budget")
    longest = max(it["longest_put"] for it in intervals)
    table.add_limit("The slowest put", f"{number(longest * 1e3)} ms", longest, 1, "≤ 1 s")
    trends = {
        "Most resident MiB": [max(it["memory"] for it in third) for third in thirds],
        "Most open files": [max(it["files"] for it in third) for third in thirds],
        "Most MiB of log": [max(it["log"] for it in third) for third in thirds],
        "Most MiB of the time series": [max(it["series"] for it in third) for third in thirds],
        "Median ms to read its last minute": [
            statistics.median(it["read"] * 1e3 for it in third if it["read"]) for third in thirds
        ],
    }
    for measure, values in trends.items():
        text, growth = "; ".join(map(number, values)), values[2] / values[1]
        target = f"The last ≤ {MOST_GROWTH} of the second"
        table.add_limit(f"{measure}, in each third", text, growth, MOST_GROWTH, target)
    amplification = written / sum(it["bytes"] for it in intervals)
    table.rows.append(
        ["Bytes written to files for each byte of values", f"{amplification:.1f}", ""]
    )
    yield table
