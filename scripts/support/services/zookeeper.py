"""ZooKeeper on free loopback ports, as one server or as an ensemble of three."""

import os
import re
import socket
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from support import ROOT
from support.daemon import START_SECONDS, Daemon, DaemonGroup
from support.process import free_port
from support.services import JAVA
from support.services.maven import fetch_jars

DEBIAN_JARS = Path("/usr/share/java")
# The times of the zoo_sample.cfg that comes with ZooKeeper.
DEFAULTS = {"tickTime": 2000, "initLimit": 10, "syncLimit": 5}


def debian_jars() -> list[Path]:
    if not (DEBIAN_JARS / "zookeeper.jar").exists():
        sys.exit("ZooKeeper is missing: install Debian's package zookeeper")
    return [DEBIAN_JARS / "zookeeper.jar", DEBIAN_JARS / "slf4j-simple.jar"]


def maven_jars(version: str) -> list[Path]:
    # From 3.6 on, a server needs two libraries that its artifact leaves to its users.
    libraries = [
        "io.dropwizard.metrics:metrics-core:4.2.25",
        "org.xerial.snappy:snappy-java:1.1.10.5",
    ]
    artifacts = [f"org.apache.zookeeper:zookeeper:{version}", *libraries]
    return sorted(fetch_jars(ROOT / "target" / "zookeeper", artifacts).glob("*.jar"))


class ZooKeeper(Daemon):
    """One server, with its data in `folder`. It is standalone unless `settings` name peers.

    It is Debian's, or else the given version from Maven Central.
    """

    def __init__(
        self, folder: Path, settings: Mapping[str, object] | None = None, version: str | None = None
    ) -> None:
        jars = maven_jars(version) if version else debian_jars()
        java = [*JAVA, "-Xmx256m", "-XX:TieredStopAtLevel=1", "-Dzookeeper.jmx.log4j.disable=true"]
        java += ["-Dorg.slf4j.simpleLogger.showDateTime=true"]
        java += ["-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS"]
        java += ["-cp", os.pathsep.join(map(str, jars))]
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        super().__init__(folder, [*java, main, "./zoo.cfg"], {})
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        settings = {
            **DEFAULTS,
            "dataDir": folder.resolve(),
            "clientPort": self.port,
            "clientPortAddress": "127.0.0.1",
            "maxClientCnxns": 0,
            "admin.enableServer": "false",
            **(settings or {}),
        }
        (folder / "zoo.cfg").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def status(self) -> dict[str, str]:
        """Its answer to `srvr`, with keys such as `Mode` and `Zxid`. Empty unless it serves."""
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                answer = connection.makefile().read()
        except OSError:
            return {}
        return dict(re.findall(r"^([\w ]+): (.*)$", answer, re.MULTILINE))

    def is_ready(self) -> bool:
        return "Mode" in self.status()

    def logged_bytes(self) -> int:
        """The size of its transaction logs, less the zeros with which it fills them in advance."""
        logs = self.folder.glob("version-2/log.*")
        return sum(len(log.read_bytes().rstrip(b"\0")) for log in logs)


class Ensemble(DaemonGroup):
    """Three servers."""

    def __init__(self, folder: Path, version: str | None = None) -> None:
        peers = {f"server.{id_}": f"127.0.0.1:{free_port()}:{free_port()}" for id_ in (1, 2, 3)}
        self.servers = [ZooKeeper(folder / f"zookeeper-{id_}", peers, version) for id_ in (1, 2, 3)]
        super().__init__(folder, self.servers)
        for id_, server in enumerate(self.servers, 1):
            (server.folder / "myid").write_text(f"{id_}\n")
        self.address = ",".join(server.address for server in self.servers)

    def server(self, mode: str) -> ZooKeeper:
        """The "leader" or a "follower", once there is one."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            for server in self.servers:
                if server.status().get("Mode") == mode:
                    return server
            time.sleep(0.05)
        raise ChildProcessError(f"{self.name} has no {mode}:\n{self.output()[-4000:]}")
