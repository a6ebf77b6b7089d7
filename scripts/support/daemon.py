"""A server process that can be killed, frozen and started again."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from support.process import check_listeners

START_SECONDS = 120


class Daemon:
    """As a context manager, it is started on the way in and killed on the way out."""

    # Where its clients connect.
    address: str

    def __init__(self, folder: Path, command: Sequence[str], env: Mapping[str, str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.name = folder.name
        self.folder = folder
        self.log = folder.with_name(f"{folder.name}.log")
        self.command = command
        self.env = dict(env)
        self._process: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def pid(self) -> int:
        assert self._process, "it has not been started"
        return self._process.pid

    def is_ready(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        """Returns once it serves, with the addresses and the data that it had before."""
        try:
            self.launch()
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise

    def launch(self) -> None:
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # Out of reach of Ctrl-C, so that the script can stop its servers in order.
            self._process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env={**os.environ, **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if not self.is_running() or time.monotonic() > deadline:
                raise ChildProcessError(f"{self.name} did not start:\n{self.output()[-4000:]}")
            time.sleep(0.05)
        check_listeners(self.name, self.pid)

    def output(self) -> str:
        """What it has printed since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def wait(self, seconds: float | None = None) -> int | None:
        """Gives the exit status, or None if it is still running after so long."""
        try:
            return self._process.wait(seconds) if self._process else 0
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def terminate(self, seconds: float = 60) -> int | None:
        self.signal(signal.SIGTERM)
        return self.wait(seconds)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)


class DaemonGroup(Daemon):
    """Several servers. What is done to the group is done to each of them."""

    def __init__(self, folder: Path, servers: Sequence[Daemon]) -> None:
        super().__init__(folder, [], {})
        self.members = servers

    def launch(self) -> None:
        for server in self.members:
            server.launch()

    def wait_until_ready(self) -> None:
        for server in self.members:
            server.wait_until_ready()

    def output(self) -> str:
        """That of a server which has exited comes last."""
        servers = sorted(self.members, key=lambda server: not server.is_running())
        return "".join(server.output() for server in servers)

    def is_running(self) -> bool:
        return all(server.is_running() for server in self.members)

    def signal(self, number: int) -> None:
        for server in self.members:
            server.signal(number)

    def wait(self, seconds: float | None = None) -> int | None:
        """Gives the first exit status that is not 0, if a server has one."""
        statuses = [server.wait(seconds) for server in self.members]
        return next((it for it in statuses if it), None if None in statuses else 0)
