"""Nodes of a Minke cluster on loopback."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from support.daemon import Daemon
from support.process import free_port
from support.services.storage import Storage

# What a configuration file holds.
Settings = Mapping[str, Any]


def to_toml(settings: Settings, name: str = "") -> str:
    tables = {key: value for key, value in settings.items() if isinstance(value, Mapping)}
    values = (f'"{key}" = {json.dumps(it)}\n' for key, it in settings.items() if key not in tables)
    nested = (f"\n[{name}{key}]\n{to_toml(it, f'{name}{key}.')}" for key, it in tables.items())
    return "".join([*values, *nested])


def cluster_table(
    name: str, zookeeper: str, storage: Storage, via: str | None = None
) -> dict[str, Any]:
    """`[cluster]`. Clusters of different names can share ZooKeeper and storage."""
    root, options = storage.root(name, via), storage.options(via)
    return {"zookeeper": f"{zookeeper}/{name}", "root": root, "storage": options}


class Node(Daemon):
    """It listens on free ports, unless the settings name others."""

    def __init__(self, binary: str, folder: Path, settings: Settings) -> None:
        super().__init__(
            folder, [str(Path(binary).resolve()), "serve", "--config", "node.toml"], {}
        )
        ports = {key: f"127.0.0.1:{free_port()}" for key in ("listen", "http")}
        settings = {**ports, **settings, "data": "cache"}
        self.listen: str = settings["listen"]
        self.http: str = settings["http"]
        self.address = settings["cluster"].get("advertise", self.listen)
        (folder / "node.toml").write_text(to_toml(settings))

    def is_ready(self) -> bool:
        return "listening on " in self.output()


class Cluster:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.seeds = ",".join(node.address for node in nodes)

    def node_at(self, address: str) -> Node:
        return next(node for node in self.nodes if node.address == address)


@contextmanager
def running(nodes: Sequence[Node]) -> Iterator[Cluster]:
    """Starts them in order, so that the first is master, and kills them at the end."""
    with ExitStack() as stack:
        yield Cluster([stack.enter_context(node) for node in nodes])


def three_nodes(binary: str, folder: Path, settings: Settings) -> list[Node]:
    return [Node(binary, folder / f"node-{number}", settings) for number in (1, 2, 3)]
