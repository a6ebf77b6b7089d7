"""Three nodes whose every link goes through a relay, and whose wall clocks can be set."""

import sys
from pathlib import Path

from support.clients.driver import Driver
from support.cluster import Node, cluster_table
from support.process import free_port
from support.services.hdfs import Hdfs
from support.services.storage import Minio
from support.services.zookeeper import Ensemble

NAME = "faults"
# Small, so that regions flush, compact and split by themselves within seconds.
SETTINGS = {"memory": "128 MiB", "flush_size": "24 KiB", "max_file_size": "192 KiB"}


def find_libfaketime() -> Path:
    found = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    return found or sys.exit("libfaketime is missing: install Debian's package faketime")


class RiggedNode(Node):
    def __init__(
        self, binary: str, folder: Path, driver: Driver, zookeeper: Ensemble, storage: Minio | Hdfs
    ) -> None:
        listen = f"127.0.0.1:{free_port()}"
        targets = {
            "zookeeper": [server.address for server in zookeeper.servers],
            "storage": storage.addresses,
            "clients": [listen],
        }
        # A link has a relay for each server at its other end.
        self.relays = {link: [driver.relay(it) for it in ends] for link, ends in targets.items()}
        via = {link: ",".join(relays) for link, relays in self.relays.items()}
        table = cluster_table(NAME, via["zookeeper"], storage, via["storage"])
        # A cache that cannot hold every file, so that one deleted too soon is missed.
        table |= {"advertise": via["clients"], "file_cache": "512 KiB"}
        super().__init__(binary, folder, {**SETTINGS, "listen": listen, "cluster": table})
        self._clock = folder.resolve() / "clock"
        self.set_skew(0)
        self.env |= {
            "LD_PRELOAD": str(find_libfaketime()),
            "FAKETIME_TIMESTAMP_FILE": str(self._clock),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_COLOR": "1",
        }

    def set_skew(self, seconds: int) -> None:
        partial = self._clock.with_suffix(".partial")
        partial.write_text(f"{seconds:+}\n")
        partial.replace(self._clock)

    def kill(self) -> None:
        was_running = self.is_running()
        super().kill()
        if was_running:
            # libfaketime leaves these, and then fails in the next process to get the same id.
            for name in ("sem.faketime_sem", "faketime_shm"):
                Path(f"/dev/shm/{name}_{self.pid}").unlink(missing_ok=True)
