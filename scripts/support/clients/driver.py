"""Talks to the Rust clients and relays in tests/cluster."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from support.minke import build


class Failure(Exception):
    """The cluster did not do what it should."""


@dataclass
class Driver:
    requests: IO[str]
    answers: IO[str]

    def call(self, request: str, **fields: object) -> Any:  # noqa: ANN401
        """`a.b` is the request `b` of the driver's module `a`."""
        message: object = fields
        for name in reversed(request.split(".")):
            message = {name: message}
        print(json.dumps(message), file=self.requests, flush=True)
        answer = json.loads(self.answers.readline() or '{"error": "the driver has exited"}')
        if "error" in answer:
            raise Failure(answer["error"])
        return answer["ok"]

    def relay(self, target: str, delay_ms: int = 0) -> str:
        return str(self.call("relay", target=target, delay_ms=delay_ms))


def find_driver() -> str:
    """The one that MINKE_DRIVER names, or else the release build, made now."""
    return os.environ.get("MINKE_DRIVER") or build("--example", "cluster-driver")


@contextmanager
def driver_until_sigkill(program: str) -> Iterator[Driver]:
    pipe = subprocess.PIPE
    with subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin and process.stdout
        try:
            yield Driver(process.stdin, process.stdout)
        finally:
            process.kill()
