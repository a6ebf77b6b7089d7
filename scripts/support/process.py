"""Servers that a script starts, and stops however it ends."""

import os
import random
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from support import ROOT

_ports_given: set[int] = set()


def free_port() -> int:
    """One below those that outgoing connections take, so it stays free while its server is down."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def is_listening(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with suppress(OSError), socket.create_connection((host, int(port)), timeout=1):
        return True
    return False


def check_listeners(name: str, pid: int) -> None:
    """Stops the script if a setting has let a server listen beyond loopback."""
    if not shutil.which("ss"):
        return
    for line in subprocess.check_output(["ss", "-ltnpH"], text=True).splitlines():
        address = line.split()[3]
        if f"pid={pid}," in line and not address.startswith(("127.", "[::1]")):
            sys.exit(f"{name} listens on {address}, which is not loopback")


def run_in(
    folder: Path, command: Sequence[str], env: Mapping[str, str] | None = None, answer: str = ""
) -> str:
    """Gives a program's output. What it prints as errors is shown only if it fails."""
    env = {**os.environ, **(env or {})}
    done = subprocess.run(
        command, cwd=folder, env=env, input=answer, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise ChildProcessError(f"{shlex.join(command)} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def cpu_seconds(pid: int) -> float:
    """What all threads of a process have used. It needs Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def proc_number(pid: int, file: str, name: str) -> int:
    """The number after `name:` in a file of the process under /proc, in that file's unit."""
    return int(Path(f"/proc/{pid}/{file}").read_text().partition(f"\n{name}:")[2].split()[0])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder on the project's disk, since /tmp may be memory."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=ROOT / "target") as folder:
        yield Path(folder)


def until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"it never came true that {what}")
        time.sleep(0.2)


def run_main(main: Callable[[], int]) -> NoReturn:
    """Turns a signal into an exception, so that servers are stopped on the way out."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        sys.exit(main())
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"{sys.argv[0]}: {error}")
