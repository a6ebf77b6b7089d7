"""A cluster's storage in a given folder: MinIO or HDFS on free loopback ports, or plain files."""

import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT
from support.daemon import Daemon
from support.process import free_port
from support.services.hdfs import Hdfs
from support.services.s3 import BUCKET, KEY, REGION, create_bucket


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
        self.addresses = [self.address]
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
