"""Runs YCSB's core workloads through HBase's Java client, on Minke or on HBase."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import java

# The family, and the keys that cut YCSB's rows into four regions.
CREATE_TABLE = "create 'usertable', 'family', SPLITS => ['user3', 'user5', 'user7']"
KINDS = ["read", "update", "insert", "scan", "readmodifywrite"]
# The share of each kind of operation, in the order that YCSB recommends: those that insert last.
WORKLOADS: dict[str, dict[str, float]] = {
    "A": {"read": 0.5, "update": 0.5},
    "B": {"read": 0.95, "update": 0.05},
    "C": {"read": 1},
    "F": {"read": 0.5, "readmodifywrite": 0.5},
    "D": {"read": 0.95, "insert": 0.05},
    "E": {"scan": 0.95, "insert": 0.05},
}


@dataclass
class Report:
    """YCSB's figures, by names such as ("READ", "Return=OK")."""

    figures: dict[tuple[str, str], float]
    log: str

    def succeeded(self, operation: str) -> int:
        return int(self.figures.get((operation, "Return=OK"), 0))

    @property
    def errors(self) -> dict[tuple[str, str], float]:
        returns = {key: it for key, it in self.figures.items() if key[1].startswith("Return=")}
        return {key: it for key, it in returns.items() if key[1] != "Return=OK"}


class Ycsb:
    """`properties` are YCSB's own, such as `recordcount`, and those of YcsbBinding.java."""

    def __init__(
        self,
        folder: Path,
        site: Mapping[str, object],
        properties: Mapping[str, object],
        *,
        is_timed: bool = False,
    ) -> None:
        self.java = java.command(folder, site, "YcsbBinding.java", is_timed=is_timed)
        self.properties = {"workload": "site.ycsb.workloads.CoreWorkload", **properties}

    def load(self) -> Report:
        return self._run("-load", {})

    def run(self, workload: str, **properties: object) -> Report:
        shares = {f"{kind}proportion": WORKLOADS[workload].get(kind, 0) for kind in KINDS}
        keys = {"requestdistribution": "latest" if workload == "D" else "zipfian"}
        return self._run("-t", {**shares, **keys, "maxscanlength": 100, **properties})

    def _run(self, phase: str, properties: Mapping[str, object]) -> Report:
        command = [*self.java, "site.ycsb.Client", phase, "-db", "YcsbBinding"]
        for name, value in {**self.properties, **properties}.items():
            command += ["-p", f"{name}={value}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        lines = (line.split(", ") for line in done.stdout.splitlines() if line.startswith("["))
        figures = {(it[0].strip("[]"), it[1]): float(it[2]) for it in lines if len(it) == 3}
        return Report(figures, done.stdout + done.stderr)
