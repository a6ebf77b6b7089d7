"""Finds and runs the Minke binary."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from support import ROOT


def build_all(*targets: str) -> dict[str, str]:
    """Makes release builds, and gives the path of each program by its name."""
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *targets]
    built = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return {it["target"]["name"]: it["executable"] for it in built if it.get("executable")}


def build(kind: str, name: str) -> str:
    return build_all(kind, name)[name]


def find_binary() -> str:
    """The one that MINKE names, or else the release build, made now."""
    return os.environ.get("MINKE") or build("--bin", "minke")


@dataclass
class Minke:
    binary: str
    address: str
    pid: int
    http: str = ""

    def command(self, *words: str) -> list[str]:
        """A command line that uses this server."""
        return [self.binary, *words, "--connect", self.address]

    def shell(self, script: str) -> list[dict[str, Any]]:
        """The objects that the shell prints."""
        command = self.command("shell", "--format", "json")
        printed = subprocess.check_output(command, input=script, text=True)
        return [json.loads(line) for line in printed.splitlines()]

    def ask(self, script: str, member: str) -> Any:  # noqa: ANN401
        """The first that the shell prints of this member."""
        return next(it[member] for it in self.shell(script) if member in it)


@contextmanager
def minke_until_sigkill(binary: str, data: str) -> Iterator[Minke]:
    serve = [binary, "serve", "--data", data, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = (line for line in server.stdout or [] if line.startswith("listening on "))
            line = next(ready, None) or sys.exit("the server did not start")
            http = next(iter(server.stdout or [])).split()[2]
            yield Minke(binary, line.split()[2], server.pid, http)
        finally:
            server.kill()
