"""Debian's PostgreSQL, on a free loopback port and a socket in its own folder."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from support.daemon import Daemon
from support.process import free_port

ACCESS = """
local   all admin              trust
hostssl all badge 127.0.0.1/32 cert
host    all all   127.0.0.1/32 scram-sha-256
"""


class Postgres(Daemon):
    """`folder` must be one that any user can reach, since PostgreSQL does not run as root."""

    def __init__(self, folder: Path) -> None:
        programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        if not programs:
            sys.exit("PostgreSQL is missing: install Debian's package postgresql")
        self.programs, self.port = programs[-1], free_port()
        self._as_owner: list[str] = []
        if os.geteuid() == 0:
            self._as_owner = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": folder,
            "fsync": "off",
            "ssl_cert_file": folder / "server.crt",
            "ssl_key_file": folder / "server.key",
            "ssl_ca_file": folder / "badge.crt",
        }
        command = [*self._as_owner, f"{self.programs}/postgres", "-D", "data"]
        super().__init__(folder, command + [f"--{k}={v}" for k, v in settings.items()], {})
        if self._as_owner:
            shutil.chown(folder, "postgres")
        self._run(f"{self.programs}/initdb", "-NU", "admin", "-E", "UTF8", "--no-locale", "data")
        (folder / "data" / "pg_hba.conf").write_text(ACCESS)
        for name in ("server", "badge", "other"):
            request = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
            request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
            request += ["-addext", "subjectAltName=DNS:localhost"]
            self._run(*request, "-keyout", f"{name}.key", "-out", f"{name}.crt")

    def _run(self, *command: str) -> None:
        subprocess.run(
            [*self._as_owner, *command], cwd=self.folder, check=True, capture_output=True
        )

    def is_ready(self) -> bool:
        return "ready to accept connections" in self.output()

    def kill(self) -> None:
        # Unlike SIGKILL, this ends its children too.
        self.signal(signal.SIGQUIT)
        self.wait()

    def psql(self, *commands: str) -> str:
        """What they print, as a superuser."""
        psql = [f"{self.programs}/psql", "-XAtq", "-h", str(self.folder), "-p", str(self.port)]
        psql += ["-U", "admin", "-d", "postgres", "-v", "ON_ERROR_STOP=1"]
        return subprocess.check_output([*psql, *(f"--command={it}" for it in commands)], text=True)
