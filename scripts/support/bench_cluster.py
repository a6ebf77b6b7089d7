"""A new cluster for each measurement, and the form in which results are printed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from support.clients.driver import Driver, Failure, driver_until_sigkill
from support.cluster import Cluster, Node, cluster_table, running, three_nodes
from support.process import scratch_folder
from support.services.hdfs import Hdfs
from support.services.storage import Minio, SharedDirectory, Storage
from support.services.zookeeper import ZooKeeper

MIB = 1 << 20


@dataclass
class Figure:
    name: str
    result: str
    target: str = ""
    is_met: bool = True

    def __str__(self) -> str:
        verdict = ("ok" if self.is_met else "MISSED") if self.target else ""
        return f"{self.name:<58}{self.result:>22}  {self.target:<16}{verdict}".rstrip()


@dataclass
class Rig:
    cluster: Cluster
    driver: Driver
    storage: Storage
    relay: str | None

    def call(self, request: str, **fields: object) -> Any:  # noqa: ANN401
        return self.driver.call(f"measure.{request}", **fields)

    def members(self) -> list[dict[str, Any]]:
        return list(self.driver.call("members", seeds=self.cluster.seeds))

    def member(self, node: Node) -> dict[str, Any]:
        return next(it for it in self.members() if it["address"] == node.address)

    def node(self, *, is_master: bool) -> Node:
        member = next(it for it in self.members() if it["is_master"] == is_master)
        return self.cluster.node_at(member["address"])

    def longest_pause(self) -> float:
        """The slowest request of the load since this was last asked. None may have failed."""
        sample = self.call("sample_load")
        if sample["failed"]:
            raise Failure(f"{sample['failed']} request(s) failed: {sample['first_failure']}")
        return float(max(sample["longest_put_seconds"], sample["longest_get_seconds"]))


@dataclass
class Bench:
    binary: str
    program: str
    # Divides sizes and counts, for a run that only shows that the measurements work.
    shrink: int

    @contextmanager
    def rig(
        self, kind: str = "MinIO", delay_ms: int | None = None, **settings: object
    ) -> Iterator[Rig]:
        """With `delay_ms`, even 0, the nodes reach MinIO through a relay."""
        with ExitStack() as stack:
            folder = stack.enter_context(scratch_folder())
            zookeeper = stack.enter_context(ZooKeeper(folder / "zookeeper"))
            driver = stack.enter_context(driver_until_sigkill(self.program))
            storage: Storage = SharedDirectory(folder / "shared")
            relay = None
            if kind == "HDFS":
                storage = stack.enter_context(Hdfs(folder / "hdfs"))
            elif kind == "MinIO":
                storage = stack.enter_context(Minio(folder / "minio"))
                relay = None if delay_ms is None else driver.relay(storage.address, delay_ms)
            table = cluster_table("bench", zookeeper.address, storage, relay)
            nodes = three_nodes(self.binary, folder, {**settings, "cluster": table})
            rig = Rig(stack.enter_context(running(nodes)), driver, storage, relay)
            try:
                rig.call("connect", seeds=rig.cluster.seeds)
                yield rig
            except Failure as failure:
                logs = (f"\n{node.log.name} ends:\n{node.output()[-1500:]}" for node in nodes)
                raise Failure(f"{failure}{''.join(logs)}") from failure
