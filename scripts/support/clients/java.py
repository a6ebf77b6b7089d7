"""Compiles and runs programs that use HBase's Java client, and starts a Minke for them."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from support import ROOT
from support.cluster import Settings, to_toml
from support.daemon import Daemon
from support.minke import Minke
from support.process import free_port
from support.services import hbase
from support.services.maven import fetch_jars, hadoop_site

SOURCES = ROOT / "tests" / "clients" / "java"
CLASSES = ROOT / "target" / "java-clients"


def jars() -> Path:
    """A directory of HBase's jars, with its MapReduce jobs, Hadoop's local runner and YCSB."""
    return hbase.fetch()


def libraries() -> list[Path]:
    # JRuby is only for HBase's shell, and bundles other versions of two of HBase's libraries.
    # Hadoop's older native Netty would break ZooKeeper's TLS.
    unwanted = ("jruby-", "netty-transport-native-epoll-4.1.77")
    return sorted(jar for jar in jars().glob("*.jar") if not jar.name.startswith(unwanted))


def old_libraries() -> list[Path]:
    """The client of HBase 1.2, in place of `libraries`."""
    return sorted(
        fetch_jars(hbase.HOME, ["org.apache.hbase:hbase-shaded-client:1.2.6"]).glob("*.jar")
    )


def class_path(parts: Sequence[Path]) -> str:
    return os.pathsep.join(map(str, parts))


def compile_sources(patterns: Sequence[str], against: Sequence[Path]) -> Path:
    """Gives the classes of the files in `SOURCES` that match, compiled unless they were before."""
    sources = sorted({path for pattern in patterns for path in SOURCES.glob(pattern)})
    digest = hashlib.sha256(b"".join([*map(bytes, against), *(it.read_bytes() for it in sources)]))
    classes = CLASSES / digest.hexdigest()[:12]
    if not classes.exists():
        CLASSES.mkdir(parents=True, exist_ok=True)
        # Renamed once whole, so that an interrupted run leaves nothing that the next would trust.
        partial = Path(tempfile.mkdtemp(prefix="partial-", dir=CLASSES))
        javac = ["javac", *(f"-J{it}" for it in hbase.QUICK_START), "-proc:none"]
        javac += ["-encoding", "UTF-8", "-cp", class_path(against), "-d", str(partial)]
        if subprocess.run([*javac, *sources], check=False).returncode != 0:
            shutil.rmtree(partial)
            sys.exit(f"{', '.join(patterns)} did not compile")
        partial.rename(classes)
    return classes


def command(
    folder: Path,
    site: Mapping[str, object],
    *patterns: str,
    is_timed: bool = False,
    is_old: bool = False,
) -> list[str]:
    """`java` and its options, to be followed by a class of HBase or of the sources that match.

    The program reads `site` as its hbase-site.xml, which is written into `folder`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "hbase-site.xml").write_text(hadoop_site(site))
    (folder / "log4j2.properties").write_text(hbase.LOGGING)
    client = old_libraries() if is_old else libraries()
    classes = [compile_sources(patterns, client)] if patterns else []
    options = [*hbase.JAVA_OPTIONS, *([] if is_timed else hbase.QUICK_START)]
    path = class_path([folder, *classes, *client])
    return ["java", *options, f"-Djava.io.tmpdir={folder}", "-cp", path]


class Standalone(Daemon):
    """A Minke that speaks HBase's protocols, on free ports unless the settings name others."""

    def __init__(self, binary: str, folder: Path, settings: Settings) -> None:
        self.binary = str(Path(binary).resolve())
        super().__init__(folder, [self.binary, "serve", "--config", "minke.toml"], {})
        own = {key: f"127.0.0.1:{free_port()}" for key in ("listen", "http")}
        ports = {key: f"127.0.0.1:{free_port()}" for key in ("listen", "zookeeper", "thrift")}
        ports |= settings.get("hbase", {})
        settings = {**own, "data": "data", **settings, "hbase": ports}
        self.address = settings["listen"]
        self.http: str = settings["http"]
        self.rpc, self.zookeeper, self.thrift = ports["listen"], ports["zookeeper"], ports["thrift"]
        (folder / "minke.toml").write_text(to_toml(settings))

    def is_ready(self) -> bool:
        return "listening on " in self.output()

    @property
    def site(self) -> dict[str, object]:
        """The settings by which a client finds it."""
        return hbase.zookeeper_at(int(self.zookeeper.rpartition(":")[2]))

    @property
    def minke(self) -> Minke:
        """For its own shell and commands."""
        return Minke(self.binary, self.address, self.pid, self.http)


@contextmanager
def standalone(binary: str, settings: Settings | None = None) -> Iterator[Standalone]:
    """An empty Minke, which is killed and deleted at the end."""
    with (
        tempfile.TemporaryDirectory(prefix="minke-") as folder,
        Standalone(binary, Path(folder) / "minke", settings or {}) as server,
    ):
        yield server
