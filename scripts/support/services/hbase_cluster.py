"""Apache HBase as it is deployed: a master and region servers, on HDFS and a ZooKeeper."""

import os
from collections.abc import Mapping
from pathlib import Path

from support.daemon import Daemon
from support.process import free_port
from support.services import hbase
from support.services.maven import hadoop_site

LOGGING = f"""{hbase.LOGGING}\
logger.server.name = org.apache.hadoop.hbase.regionserver.HRegionServer
logger.server.level = info
"""
# Each kind's class below org.apache.hadoop.hbase, and what it logs once it serves.
KINDS = {
    "master": ("master.HMaster", "Master has completed initialization"),
    "regionserver": ("regionserver.HRegionServer", "Serving as"),
}


class HBaseServer(Daemon):
    def __init__(self, folder: Path, kind: str, settings: Mapping[str, object]) -> None:
        main, self._ready_line = KINDS[kind]
        class_path = os.pathsep.join([".", str(hbase.fetch() / "*")])
        java = ["java", *hbase.JAVA_OPTIONS, *hbase.TIMED, "-Djava.io.tmpdir=.", "-cp", class_path]
        super().__init__(folder, [*java, f"org.apache.hadoop.hbase.{main}", "start"], {})
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        own = {"hbase.tmp.dir": folder.resolve(), f"hbase.{kind}.port": port}
        (folder / "hbase-site.xml").write_text(hadoop_site({**settings, **own}))
        (folder / "log4j2.properties").write_text(LOGGING)

    def is_ready(self) -> bool:
        return self._ready_line in self.output()


def hbase_servers(
    folder: Path, root: str, zookeeper_port: int, count: int, settings: Mapping[str, object]
) -> list[HBaseServer]:
    """A master and `count` region servers. None is ready until both kinds have been launched."""
    shared = {
        **hbase.zookeeper_at(zookeeper_port),
        **hbase.ON_LOOPBACK,
        "hbase.cluster.distributed": "true",
        "hbase.rootdir": root,
        "hbase.master.wait.on.regionservers.mintostart": count,
        **settings,
    }
    kinds = ["master", *["regionserver"] * count]
    return [HBaseServer(folder / f"{it}-{number}", it, shared) for number, it in enumerate(kinds)]
