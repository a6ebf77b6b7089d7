"""HDFS on free loopback ports, with a process for each of its servers so that each can fail."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from support import ROOT
from support.daemon import START_SECONDS, Daemon
from support.process import free_port, is_listening, run_in
from support.services import JAVA
from support.services.maven import fetch_jars, hadoop_site
from support.services.prometheus import fetch
from support.services.zookeeper import ZooKeeper

NAME_SERVICE = "whales"
VERSION = "3.4.1"
ARTIFACTS = [f"org.apache.hadoop:hadoop-{it}:{VERSION}" for it in ("hdfs", "hdfs-client", "common")]
LOGGING = """\
log4j.rootLogger=WARN,log
log4j.appender.log=org.apache.log4j.ConsoleAppender
log4j.appender.log.target=System.err
log4j.appender.log.layout=org.apache.log4j.PatternLayout
log4j.appender.log.layout.ConversionPattern=%d{ABSOLUTE} %p %c{1}: %m%n
"""
NAME_NODE = "server.namenode.NameNode"
DATA_NODES = 3
# Hadoop's defaults stand, but for these. They only shorten the start and the restart of a server.
QUICK_STARTS = {"dfs.namenode.safemode.extension": 0, "ipc.client.connect.retry.interval": 200}
# By default a frozen name node stays active for 45 s, and is then asked to yield for 10 s more.
QUICK_FAILOVER = {
    "ha.health-monitor.rpc-timeout.ms": 2000,
    "ha.failover-controller.graceful-fence.rpc-timeout.ms": 500,
    "ha.failover-controller.graceful-fence.connection.retries": 0,
    "ipc.client.rpc-timeout.ms": 3000,
    "dfs.ha.tail-edits.rolledits.timeout": 3,
    # A standby that has restarted would stay in safe mode until the next roll, in two minutes.
    "dfs.ha.tail-edits.in-progress": "true",
    "dfs.ha.tail-edits.period": "1s",
}

HadoopSettings = Mapping[str, object]


def loopback() -> str:
    return f"127.0.0.1:{free_port()}"


class HadoopServer(Daemon):
    """`main` is its class below org.apache.hadoop.hdfs. It is ready once `address` is bound."""

    def __init__(
        self, folder: Path, java: Sequence[str], main: str, address: str, settings: HadoopSettings
    ) -> None:
        super().__init__(folder, [*java, f"org.apache.hadoop.hdfs.{main}"], {})
        self.address = address
        settings = {"hadoop.tmp.dir": folder.resolve() / "data", **settings}
        (folder / "core-site.xml").write_text(hadoop_site(settings))
        (folder / "hdfs-site.xml").write_text(hadoop_site(settings))
        (folder / "log4j.properties").write_text(LOGGING)
        # Hadoop's jars lack its web pages, and its servers only need the folders to exist.
        for page in ("hdfs", "datanode", "journal", "static"):
            (folder / "webapps" / page).mkdir(parents=True, exist_ok=True)

    def is_ready(self) -> bool:
        return is_listening(self.address)

    def prepare(self, *arguments: str) -> None:
        """Runs its program once with these arguments, as for formatting."""
        run_in(self.folder, [*self.command, *arguments])


class NameNode(HadoopServer):
    http: str

    def state(self) -> dict[str, Any]:
        """What it says of itself, or nothing while it does not answer."""
        with suppress(OSError, ValueError, IndexError):
            query = "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystem"
            figures = json.loads(fetch(self.http, query))["beans"][0]
            return {**figures, **json.loads(fetch(self.http, query + "State"))["beans"][0]}
        return {}

    def is_active(self) -> bool:
        state = self.state()
        return (state.get("tag.HAState"), state.get("FSState")) == ("active", "Operational")


class Hdfs:
    """Three data nodes and a name node. As a context manager, it is started and killed.

    If it `is_highly_available`, it has two name nodes, each with a failover controller, and a
    journal node and a ZooKeeper for them. Unless it `is_timed`, Java is set to start quickly.
    """

    def __init__(
        self,
        folder: Path,
        settings: HadoopSettings | None = None,
        *,
        is_highly_available: bool = False,
        is_timed: bool = False,
        java_options: Sequence[str] = (),
    ) -> None:
        jars = fetch_jars(ROOT / "target" / "hdfs", ARTIFACTS, ["logback*"])
        self.java = [*JAVA, "-Xmx512m", "-Djava.io.tmpdir=.", "-cp", f".{os.pathsep}{jars / '*'}"]
        self.java += [*java_options, *([] if is_timed else ["-XX:TieredStopAtLevel=1"])]
        self.folder, self._stack = folder, ExitStack()
        ids = ["a", "b"] if is_highly_available else ["a"]
        # The name nodes' addresses.
        self.addresses, pages = [loopback() for _ in ids], [loopback() for _ in ids]
        self.controllers: list[HadoopServer] = []
        self.helpers: list[Daemon] = []

        shared: dict[str, object] = {**QUICK_STARTS, **(settings or {})}
        if is_highly_available:
            shared |= self._add_high_availability(ids, pages)
        else:
            shared |= {"dfs.namenode.http-address": pages[0]}
        self.authority = NAME_SERVICE if is_highly_available else self.addresses[0]
        shared |= {"fs.defaultFS": f"hdfs://{self.authority}"}
        # What a client has in its HADOOP_CONF_DIR.
        self.conf_dir = folder / "conf"
        self.conf_dir.mkdir(parents=True, exist_ok=True)
        for file in ("core-site.xml", "hdfs-site.xml"):
            (self.conf_dir / file).write_text(hadoop_site(shared))

        self.name_nodes: list[NameNode] = []
        for node, address, page in zip(ids, self.addresses, pages, strict=True):
            own = {**shared, "dfs.ha.namenode.id": node} if is_highly_available else shared
            name_node = NameNode(folder / f"name-node-{node}", self.java, NAME_NODE, address, own)
            name_node.http = page
            self.name_nodes.append(name_node)
            if is_highly_available:
                main, port = "tools.DFSZKFailoverController", free_port()
                own, home = {**own, "dfs.ha.zkfc.port": port}, folder / f"controller-{node}"
                self.controllers += [HadoopServer(home, self.java, main, f"127.0.0.1:{port}", own)]
        self.data_nodes = [self._data_node(number + 1, shared) for number in range(DATA_NODES)]

    def _add_high_availability(self, ids: Sequence[str], pages: Sequence[str]) -> HadoopSettings:
        zookeeper, journal = ZooKeeper(self.folder / "zookeeper"), loopback()
        own = {"rpc-address": journal, "http-address": loopback()}
        own |= {"edits.dir": str(self.folder.resolve() / "journal-node" / "edits")}
        own = {f"dfs.journalnode.{key}": value for key, value in own.items()}
        home, main = self.folder / "journal-node", "qjournal.server.JournalNode"
        self.helpers += [zookeeper, HadoopServer(home, self.java, main, journal, own)]
        settings: dict[str, object] = {
            "dfs.nameservices": NAME_SERVICE,
            f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(ids),
            f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
            "dfs.namenode.shared.edits.dir": f"qjournal://{journal}/{NAME_SERVICE}",
            "dfs.ha.automatic-failover.enabled": "true",
            # The journal fences the old name node.
            "dfs.ha.fencing.methods": "shell(true)",
            "ha.zookeeper.quorum": zookeeper.address,
        }
        for node, address, page in zip(ids, self.addresses, pages, strict=True):
            settings[f"dfs.namenode.rpc-address.{NAME_SERVICE}.{node}"] = address
            settings[f"dfs.namenode.http-address.{NAME_SERVICE}.{node}"] = page
        return settings | QUICK_FAILOVER

    def _data_node(self, number: int, shared: HadoopSettings) -> HadoopServer:
        own = {f"dfs.datanode.{key}address": loopback() for key in ("", "http.", "ipc.")}
        settings = {**shared, **own, "dfs.datanode.hostname": "127.0.0.1"}
        folder, main = self.folder / f"data-node-{number}", "server.datanode.DataNode"
        return HadoopServer(folder, self.java, main, own["dfs.datanode.address"], settings)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for helper in self.helpers:
                stack.enter_context(helper)
            first, *others = self.name_nodes
            first.prepare("-format", "-nonInteractive")
            for controller in self.controllers[:1]:
                controller.prepare("-formatZK", "-nonInteractive")
            stack.enter_context(first)
            for name_node in others:
                name_node.prepare("-bootstrapStandby", "-nonInteractive")
            rest = [*others, *self.controllers, *self.data_nodes]
            for server in rest:
                stack.callback(server.kill)
                server.launch()
            for server in rest:
                server.wait_until_ready()
            self.wait_until_whole()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def active_name_node(self) -> NameNode:
        """Waits for one. No name node may be frozen."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            if active := next((it for it in self.name_nodes if it.is_active()), None):
                return active
            time.sleep(0.1)
        raise ChildProcessError(f"no name node is active:\n{self.name_nodes[0].output()[-4000:]}")

    def wait_until_whole(self) -> None:
        """Waits until a name node is active, and each has the report of every data node."""
        deadline = time.monotonic() + START_SECONDS
        self.active_name_node()
        for name_node in self.name_nodes:
            while (state := name_node.state()).get("NumLiveDataNodes") != DATA_NODES or (
                not state["CapacityTotal"] or state["FSState"] != "Operational"
            ):
                if time.monotonic() > deadline:
                    raise ChildProcessError(f"{name_node.name} lacks data nodes: {state}")
                time.sleep(0.1)

    def restart_exited(self) -> None:
        """Returns with HDFS whole. A name node exits when it wakes to find itself replaced."""
        deadline = time.monotonic() + START_SECONDS
        roles = ["active", "standby"][: len(self.name_nodes)]
        while sorted(it.state().get("tag.HAState", "") for it in self.name_nodes) != roles:
            if time.monotonic() > deadline:
                raise ChildProcessError("the name nodes do not agree on which is active")
            for server in [*self.name_nodes, *self.controllers]:
                if not server.is_running():
                    server.start()
            time.sleep(0.1)
        self.wait_until_whole()

    def run_tool(self, main: str, *arguments: str, answer: str = "") -> str:
        """Runs a class below org.apache.hadoop, as the command `hdfs` does, for its output."""
        command = [*self.java, f"org.apache.hadoop.{main}", *arguments]
        return run_in(self.conf_dir, command, answer=answer)

    def root(self, path: str, via: str | None = None) -> str:
        """All nodes need the same URL, so those that go `via` relays get a name service."""
        return f"hdfs://{NAME_SERVICE if via else self.authority}/{path}"

    def options(self, via: str | None = None) -> dict[str, str]:
        """`[cluster.storage]` for a node that connects directly, or `via` a relay to each."""
        if not via and self.authority != NAME_SERVICE:
            return {}
        nodes = dict(zip("ab", via.split(",") if via else self.addresses, strict=False))
        options = {f"dfs.namenode.rpc-address.{NAME_SERVICE}.{k}": v for k, v in nodes.items()}
        return {f"dfs.ha.namenodes.{NAME_SERVICE}": ",".join(nodes), **options}
