"""Runs YCSB's core workloads through HBase's Java client, on Minke or on HBase."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from support.clients import java

# The keys that cut YCSB's rows into four regions.
SPLITS = ["user3", "user5", "user7"]
CREATE_TABLE = f"create 'usertable', 'family', SPLITS => {SPLITS}"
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


def settings_of(workload: str) -> dict[str, object]:
    shares = {f"{kind}proportion": WORKLOADS[workload].get(kind, 0) for kind in KINDS}
    keys = {"requestdistribution": "latest" if workload == "D" else "zipfian"}
    return {**shares, **keys, "maxscanlength": 100}


@dataclass
class Report:
    """YCSB's figures, by names such as ("READ", "Return=OK")."""

    figures: dict[tuple[str, str], float]
    log: str

    def succeeded(self, operation: str) -> int:
        return int(self.figures.get((operation, "Return=OK"), 0))

    @classmethod
    def parse(cls, printed: str, log: str) -> Self:
        lines = (line.split(", ") for line in printed.splitlines() if line.startswith("["))
        return cls({(it[0].strip("[]"), it[1]): float(it[2]) for it in lines if len(it) == 3}, log)

    @property
    def errors(self) -> dict[tuple[str, str], float]:
        returns = {key: it for key, it in self.figures.items() if key[1].startswith("Return=")}
        return {key: it for key, it in returns.items() if key[1] != "Return=OK"}


class Ycsb:
    """`properties` are YCSB's own, such as `recordcount`, and those of YcsbBinding.java."""

    def __init__(
        self, folder: Path, site: Mapping[str, object], properties: Mapping[str, object]
    ) -> None:
        self.java = java.command(folder, site, "YcsbBinding.java")
        self.properties = {"workload": "site.ycsb.workloads.CoreWorkload", **properties}

    def load(self) -> Report:
        return self._run("-load", {})

    def run(self, workload: str, **properties: object) -> Report:
        return self._run("-t", {**settings_of(workload), **properties})

    def _run(self, phase: str, properties: Mapping[str, object]) -> Report:
        command = [*self.java, "site.ycsb.Client", phase, "-db", "YcsbBinding"]
        for name, value in {**self.properties, **properties}.items():
            command += ["-p", f"{name}={value}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return Report.parse(done.stdout, done.stdout + done.stderr)
