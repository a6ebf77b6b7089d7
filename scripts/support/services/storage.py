"""A cluster's storage in a given folder: MinIO or HDFS on free loopback ports, or plain files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.daemon import Daemon
from support.process import free_port
from support.services import JAVA
from support.services.maven import fetch_jars, hadoop_site
from support.services.s3 import BUCKET, KEY, REGION, create_bucket

NAME_SERVICE = "localhost"
HADOOP_VERSION = "3.4.1"
HADOOP_ARTIFACTS = [
    f"org.apache.hadoop:hadoop-client-minicluster:{HADOOP_VERSION}",
    "org.slf4j:slf4j-simple:1.7.36",
]


def find_minio() -> str:
    """The one on PATH, or else conda-forge's, installed under target/."""
    if found := shutil.which("minio"):
        return found
    home = ROOT / "target" / "minio"
    minio = home / "bin" / "minio"
    if not minio.exists():
        if not shutil.which("micromamba"):
            sys.exit(
                "MinIO is missing: put minio on PATH, or install micromamba to have it fetched"
            )
        print(f"Installing MinIO into {home}", file=sys.stderr)
        create = ["create", "-q", "-y", "-p", str(home), "-c", "conda-forge", "minio-server"]
        subprocess.run(["micromamba", *create], stdout=sys.stderr, check=True)
    return str(minio)


class Minio(Daemon):
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.endpoint = f"http://{self.address}"
        command = [find_minio(), "server", "--quiet", "--address", self.address]
        env = {
            "MINIO_ROOT_USER": KEY,
            "MINIO_ROOT_PASSWORD": KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }
        super().__init__(folder, [*command, "--certs-dir", "certs", "data"], env)

    def is_ready(self) -> bool:
        return create_bucket(self.address)

    def root(self, path: str, via: str | None = None) -> str:
        return f"s3://{BUCKET}/{path}"

    def options(self, via: str | None = None) -> dict[str, str]:
        """`[cluster.storage]` for a node that connects directly, or `via` a relay."""
        return {
            "endpoint": f"http://{via or self.address}",
            "access_key_id": KEY,
            "secret_access_key": KEY,
            "region": REGION,
            "allow_http": "true",
        }


class Hdfs(Daemon):
    def __init__(self, folder: Path, block_report_delay_ms: int = 0) -> None:
        jars = fetch_jars(ROOT / "target" / "hdfs", HADOOP_ARTIFACTS)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        java = [*JAVA, "-Xmx1g", "-Djava.io.tmpdir=.", "-cp", f".{os.pathsep}{jars / '*'}"]
        java += ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        source = Path(__file__).with_name("MiniHdfs.java")
        super().__init__(folder, [*java, str(source), str(self.port)], {})
        settings = {
            "dfs.replication": 2,
            # Otherwise closing a file can outrun the data nodes' reports, and is then retried
            # after 500 ms. It takes effect only with more than one replica.
            "dfs.namenode.file.close.num-committed-allowed": 1,
            "dfs.blockreport.incremental.intervalMsec": block_report_delay_ms,
            # These two bring it back quickly after a kill.
            "dfs.heartbeat.interval": 1,
            "dfs.namenode.safemode.threshold-pct": 0,
        }
        (folder / "hdfs-site.xml").write_text(hadoop_site(settings))

    def is_ready(self) -> bool:
        return "HDFS is ready" in self.output()

    def root(self, path: str, via: str | None = None) -> str:
        """All nodes need the same URL, so those that go `via` relays get a name service."""
        return f"hdfs://{NAME_SERVICE if via else self.address}/{path}"

    def options(self, via: str | None = None) -> dict[str, str]:
        if not via:
            return {}
        return {
            f"dfs.ha.namenodes.{NAME_SERVICE}": "relay",
            f"dfs.namenode.rpc-address.{NAME_SERVICE}.relay": via,
        }


class SharedDirectory:
    """Storage that needs no server."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def root(self, path: str, via: str | None = None) -> str:
        (self.folder / path).mkdir(parents=True, exist_ok=True)
        return str((self.folder / path).resolve())

    def options(self, via: str | None = None) -> dict[str, str]:
        return {}


Storage = Minio | Hdfs | SharedDirectory
