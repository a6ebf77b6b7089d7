"""A real Prometheus with the settings of grafana/, on a free loopback port."""

import json
import shutil
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support import ROOT
from support.daemon import Daemon
from support.process import free_port

GRAFANA = ROOT / "grafana"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(address: str, path: str) -> str:
    with _direct.open(f"http://{address}{path}", timeout=30) as response:
        return str(response.read().decode())


class Prometheus(Daemon):
    """It scrapes its targets every second. `over_tls` is one more, with its authority's file."""

    def __init__(self, folder: Path, targets: Sequence[str], over_tls: tuple[str, Path]) -> None:
        if not shutil.which("prometheus"):
            sys.exit("Prometheus is missing: install Debian's package prometheus")
        self.address = f"127.0.0.1:{free_port()}"
        flags = [f"--web.listen-address={self.address}", "--storage.tsdb.path=data"]
        super().__init__(folder, ["prometheus", "--config.file=prometheus.yml", *flags], {})
        settings = (GRAFANA / "prometheus.yml").read_text().replace(": 15s", ": 1s")
        settings = settings.replace('["127.0.0.1:7441"]', json.dumps(targets))
        assert targets[0] in settings
        job = {
            "job_name": "minke-tls",
            "scheme": "https",
            "tls_config": {"ca_file": str(over_tls[1])},
            "static_configs": [{"targets": [over_tls[0]]}],
        }
        settings += f"  - {json.dumps(job)}\n"
        (folder / "prometheus.yml").write_text(settings)
        shutil.copy(GRAFANA / "alerts.yml", folder)

    def is_ready(self) -> bool:
        return "Server is ready to receive web requests" in self.output()

    def ask(self, endpoint: str, **parameters: object) -> Any:  # noqa: ANN401
        path = f"/api/v1/{endpoint}?{urllib.parse.urlencode(parameters)}"
        try:
            return json.loads(fetch(self.address, path))["data"]
        except urllib.error.HTTPError as error:
            sys.exit(f"Prometheus refuses {parameters}: {error.read().decode()}")

    def now(self, query: str) -> list[float]:
        return [float(it["value"][1]) for it in self.ask("query", query=query)["result"]]

    def since(self, start: float, query: str) -> list[float]:
        """Every value of every series, a second apart."""
        found = self.ask("query_range", query=query, start=start, end=time.time(), step=1)
        return [float(value) for series in found["result"] for _, value in series["values"]]
