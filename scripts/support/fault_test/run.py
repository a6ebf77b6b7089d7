"""Carries out the faults of a plan, and heals them."""

import heapq
import random
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass

from support.clients.driver import Driver, Failure
from support.daemon import START_SECONDS, Daemon
from support.fault_test.plan import Fault
from support.fault_test.rig import RiggedNode

STOP_SECONDS = 90
# A fault is a generator of the seconds to wait before its next step.
Steps = Iterator[float]


@dataclass
class Episode:
    faults: list[Fault]
    targets: dict[str, Daemon]
    driver: Driver
    rng: random.Random

    def run(self) -> None:
        """Returns with every fault healed and every process serving."""
        started = time.monotonic()
        steps = [self._steps(fault) for fault in self.faults]
        due = sorted((started + fault.start, index) for index, fault in enumerate(self.faults))
        while due:
            at, index = heapq.heappop(due)
            time.sleep(max(0, at - time.monotonic()))
            if (seconds := next(steps[index], None)) is not None:
                heapq.heappush(due, (time.monotonic() + seconds, index))
        for fault in sorted(self.faults, key=self._is_on_node):
            if fault.action in ("kill", "terminate"):
                self._await_start(self.targets[fault.target])

    def describe(self, fault: Fault) -> str:
        details = [self.targets[fault.target].name] if self._is_on_node(fault) else []
        details += [fault.manner.replace("_", " ")] if fault.links else []
        details += [f"{fault.skew:+} s"] if fault.action == "skew" else []
        details += [f"at {fault.start:.1f} s"] if fault.start else []
        details += [f"for {fault.seconds:.1f} s"] if fault.seconds else []
        return f"{fault.kind} ({', '.join(details)})" if details else fault.kind

    def _is_on_node(self, fault: Fault) -> bool:
        return isinstance(self.targets.get(fault.target), RiggedNode)

    def _await_start(self, process: Daemon) -> None:
        # A node rightly refuses to start while ZooKeeper or storage is down, and HDFS is down for a
        # while after its servers have started.
        has_outage = any(it.target and not self._is_on_node(it) for it in self.faults)
        may_refuse = has_outage and isinstance(process, RiggedNode)
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                return process.wait_until_ready()
            except ChildProcessError:
                if process.is_running() or not may_refuse or time.monotonic() > deadline:
                    raise
            time.sleep(0.5)
            process.launch()

    def _steps(self, fault: Fault) -> Steps:
        if fault.action in ("reshape", "kill") and fault.manner:
            self.driver.call("faults.reshape", kind=fault.manner)
            yield self.rng.uniform(0, 0.15)
        match fault.action, self.targets.get(fault.target):
            case "reshape", _:
                pass
            case "skew", RiggedNode() as node:
                node.set_skew(fault.skew)
                yield 1  # For which libfaketime keeps the old setting.
            case "partition", RiggedNode() as node:
                yield from self._partition(node, fault)
            case "freeze", Daemon() as process:
                process.freeze()
                yield fault.seconds
                process.thaw()
            case "kill", Daemon() as process:
                check_running(process)
                process.kill()
                yield fault.seconds
                process.launch()
            case "terminate", Daemon() as process:
                yield from self._terminate(process)
                yield fault.seconds
                process.launch()
            case _:
                raise ValueError(fault)

    def _partition(self, node: RiggedNode, fault: Fault) -> Steps:
        for link in fault.links:
            self._set_link(node, link, fault.manner)
        yield fault.seconds
        # One at a time, so that late writes may reach storage before the node learns anything.
        for link in self.rng.sample(fault.links, len(fault.links)):
            self._set_link(node, link, "pass")
            yield self.rng.uniform(0, 0.4)

    def _set_link(self, node: RiggedNode, link: str, mode: str) -> None:
        for relay in node.relays[link]:
            self.driver.call("set_relay", address=relay, mode=mode)

    def _terminate(self, process: Daemon) -> Steps:
        check_running(process)
        process.signal(signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS
        while process.is_running():
            if time.monotonic() > deadline:
                raise Failure(f"{process.name} still runs {STOP_SECONDS} s after SIGTERM")
            yield 0.05
        # Another fault can keep it from handing its regions over, which it then reports.
        is_alone = sum(it.action not in ("reshape", "skew") for it in self.faults) == 1
        if (status := process.wait()) not in ((0,) if is_alone else (0, 1)):
            raise Failure(f"{process.name} exited with status {status} after SIGTERM")


def check_running(process: Daemon) -> None:
    if not process.is_running():
        last = process.output().strip().rpartition("\n")[2]
        raise Failure(f"{process.name} exited by itself with status {process.wait(0)}: {last}")
