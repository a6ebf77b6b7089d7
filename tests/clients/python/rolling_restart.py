"""happybase's part of scripts/check/rolling-restart: PREFIXES ADDRESS..."""

import itertools
import json
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

import happybase
from thriftpy2.transport import TTransportException

PREFIXES, *ADDRESSES = sys.argv[1:]
T = TypeVar("T")
is_over = threading.Event()


class Worker(threading.Thread):
    """Alone on its row, so that it knows what each of its calls must return."""

    def __init__(self, row: str, first_node: int) -> None:
        super().__init__(daemon=True)
        self.row, self.rounds, self.failure = row, 0, ""
        self.nodes = itertools.islice(itertools.cycle(ADDRESSES), first_node, None)
        self.table: happybase.Table | None = None

    def call(self, request: Callable[[happybase.Table], T]) -> T:
        """Sends it again if the connection closes. An error that the server gives is a failure."""
        while True:
            try:
                if not self.table:
                    host, port = next(self.nodes).split(":")
                    self.table = happybase.Connection(host, int(port)).table("t")
                return request(self.table)
            except (TTransportException, OSError):
                self.table = None
                time.sleep(0.01)

    def run_round(self) -> None:
        row, count = self.row.encode(), self.rounds + 1
        cell = {b"f:v": str(count).encode()}
        counted = self.call(lambda table: table.counter_inc(row, b"f:n"))
        self.call(lambda table: table.counter_inc(b"shared", b"f:n"))
        self.call(lambda table: table.put(row, cell))
        got = self.call(lambda table: table.row(row, [b"f:v"]))
        scanned = self.call(lambda table: dict(table.scan(columns=[b"f:v"], batch_size=8)))
        answers = (counted, got, scanned.get(row))
        assert answers == (count, cell, cell), f"round {count} gave {answers}"

    def run(self) -> None:
        try:
            while not is_over.is_set():
                self.run_round()
                self.rounds += 1
        except Exception as error:
            self.failure = f"{self.row}: {error!r}"


def main() -> None:
    workers = [Worker(f"{prefix}-thrift", number) for number, prefix in enumerate(PREFIXES)]
    for worker in workers:
        worker.start()
    for line in sys.stdin:
        if line.strip() == "stop":
            is_over.set()
            for worker in workers:
                worker.join()
        failures = [worker.failure for worker in workers if worker.failure]
        rounds = {worker.row: worker.rounds for worker in workers}
        print(json.dumps({"error": failures[0]} if failures else {"ok": rounds}), flush=True)


if __name__ == "__main__":
    main()
