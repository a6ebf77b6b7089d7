"""Debian's ZooKeeper, on a free loopback port with its data in a given folder."""

import os
import socket
import sys
from pathlib import Path

from support.daemon import Daemon
from support.process import free_port
from support.services import JAVA

DEBIAN_JARS = Path("/usr/share/java")


class ZooKeeper(Daemon):
    def __init__(self, folder: Path) -> None:
        jars = [DEBIAN_JARS / "zookeeper.jar", DEBIAN_JARS / "slf4j-simple.jar"]
        if not jars[0].exists():
            sys.exit("ZooKeeper is missing: install Debian's package zookeeper")
        java = [*JAVA, "-Xmx256m", "-XX:TieredStopAtLevel=1", "-Dzookeeper.jmx.log4j.disable=true"]
        java += ["-Dorg.slf4j.simpleLogger.showDateTime=true"]
        java += ["-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS"]
        java += ["-cp", os.pathsep.join(map(str, jars))]
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        super().__init__(folder, [*java, main, "./zoo.cfg"], {})
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        settings = {
            "tickTime": 2000,
            "dataDir": folder.resolve(),
            "clientPort": self.port,
            "clientPortAddress": "127.0.0.1",
            "maxClientCnxns": 0,
            "admin.enableServer": "false",
        }
        (folder / "zoo.cfg").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def is_ready(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                return connection.recv(100).startswith(b"Zookeeper version")
        except OSError:
            return False
