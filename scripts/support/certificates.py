"""Makes certificates with OpenSSL. Each lasts two days."""

import subprocess
from pathlib import Path

# Options for a certificate that the one named `ca` signs, and for that of a server on loopback.
SIGNED = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
FOR_LOOPBACK = [*SIGNED, "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]


def make_certificate(folder: Path, name: str, user: str, *options: str) -> None:
    """Writes NAME.pem and NAME.key, and the two together as NAME.both.pem, which Java wants."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2".split()
    new += ["-subj", f"/CN={user}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    subprocess.run([*new, *options], cwd=folder, capture_output=True, check=True)
    parts = [(folder / f"{name}.{kind}").read_text() for kind in ("key", "pem")]
    (folder / f"{name}.both.pem").write_text("".join(parts))
