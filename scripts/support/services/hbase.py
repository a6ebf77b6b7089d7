"""Fetches Apache HBase with Maven, and runs it standalone on loopback."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import ROOT
from support.process import check_listeners, free_port
from support.services.maven import fetch_jars, hadoop_site

VERSION = "2.6.1"
HOME = ROOT / "target" / "hbase"
DRIVER = Path(__file__).with_name("driver.rb")
# The driver prints this line after each command.
END = "-- end of command --"
START_SECONDS = 300
AGGREGATES = "org.apache.hadoop.hbase.coprocessor.AggregateImplementation"

ARTIFACTS = [
    f"org.apache.hbase:hbase-server:{VERSION}-hadoop3",
    f"org.apache.hbase:hbase-mapreduce:{VERSION}-hadoop3",
    f"org.apache.hbase:hbase-endpoint:{VERSION}-hadoop3",
    "org.apache.hadoop:hadoop-mapreduce-client-common:3.3.5",
    "org.apache.hadoop:hadoop-mapreduce-client-jobclient:3.3.5",
    "site.ycsb:core:0.17.0",
    "org.jruby:jruby-complete:9.3.13.0",
    "org.apache.logging.log4j:log4j-core:2.17.2",
    "org.apache.logging.log4j:log4j-slf4j-impl:2.17.2",
    "org.apache.logging.log4j:log4j-1.2-api:2.17.2",
]
OPENED = "java.io java.nio sun.nio.ch java.lang java.lang.reflect jdk.internal.ref java.util"
JAVA_OPTIONS = [
    *(f"--add-opens=java.base/{it}=ALL-UNNAMED" for it in OPENED.split()),
    "--add-opens=java.base/java.util.concurrent=ALL-UNNAMED",
    "--add-exports=java.base/jdk.internal.misc=ALL-UNNAMED",
    "--add-exports=java.base/sun.net.dns=ALL-UNNAMED",
    "--add-exports=java.base/sun.net.util=ALL-UNNAMED",
    "--add-exports=java.security.jgss/sun.security.krb5=ALL-UNNAMED",
    "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dfile.encoding=UTF-8",
]
# The same memory as Minke's default, and the collector that HBase's guide advises.
TIMED = ["-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=100", "-XX:+ParallelRefProcEnabled"]
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
ON_LOOPBACK = {
    "hbase.master.hostname": "localhost",
    "hbase.master.ipc.address": "127.0.0.1",
    "hbase.master.port": 0,
    "hbase.master.info.port": -1,
    "hbase.unsafe.regionserver.hostname": "localhost",
    "hbase.regionserver.ipc.address": "127.0.0.1",
    "hbase.regionserver.port": 0,
    "hbase.regionserver.info.port": -1,
}
LOGGING = """\
appender.log.type = Console
appender.log.name = log
appender.log.target = SYSTEM_ERR
appender.log.layout.type = PatternLayout
appender.log.layout.pattern = %d %p %c{1}: %m%n
rootLogger.level = warn
rootLogger.appenderRef.log.ref = log
logger.master.name = org.apache.hadoop.hbase.master.HMaster
logger.master.level = info
"""


def fetch() -> Path:
    """Gives a directory of HBase's jars and of all that they need."""
    # Hadoop brings other logging back ends, and the settings here are for Log4j 2.
    unwanted = ["*reload4j*", "slf4j-log4j12*", "log4j-1.2.1*", "logback*"]
    return fetch_jars(HOME, ARTIFACTS, unwanted)


def zookeeper_at(port: int) -> dict[str, object]:
    """All that a client needs to be told."""
    return {"hbase.zookeeper.quorum": "127.0.0.1", "hbase.zookeeper.property.clientPort": port}


def site(folder: Path, zookeeper_port: int, is_timed: bool) -> str:
    settings = {
        **zookeeper_at(zookeeper_port),
        "hbase.cluster.distributed": "false",
        "hbase.tmp.dir": folder,
        "hbase.unsafe.stream.capability.enforce": "false",
        "hbase.wal.provider": "filesystem",
        "hbase.zookeeper.property.clientPortAddress": "127.0.0.1",
        "zookeeper.session.timeout.localHBaseCluster": 120_000,
        "hbase.zookeeper.property.tickTime": 6000,
        **ON_LOOPBACK,
        # So that a command that cannot succeed fails in moments, and a stalled scan can be left.
        "hbase.client.retries.number": 5,
        "hbase.client.pause": 20,
        "hbase.client.scanner.timeout.period": 10_000,
    }
    if not is_timed:
        settings["hbase.coprocessor.region.classes"] = AGGREGATES
    return hadoop_site(settings)


@dataclass
class HBase:
    java: list[str]
    folder: Path
    pid: int
    zookeeper_port: int

    @property
    def site(self) -> dict[str, object]:
        """The settings by which a client finds it."""
        return zookeeper_at(self.zookeeper_port)

    def shell(self, script: str) -> Iterator[str]:
        """Runs a script of one command a line, and gives what each one prints."""
        commands, log = self.folder / "commands", self.folder / "shell.log"
        commands.write_text(script, encoding="utf-8")
        shell = [*self.java, "org.jruby.Main", "--dev", "--disable-gems", str(DRIVER)]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                shell,
                env={**os.environ, "COMMANDS": str(commands), "END": END},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
                errors="backslashreplace",
            ) as process,
        ):
            try:
                printed = ""
                for line in process.stdout or []:
                    if line.rstrip() == END:
                        yield printed
                        printed = ""
                    else:
                        printed += line
                if process.wait() != 0:
                    sys.exit(f"{DRIVER.name} failed:\n{printed}{log.read_text()[-4000:]}")
            finally:
                process.kill()


@contextmanager
def hbase_until_sigkill(*, is_timed: bool = False) -> Iterator[HBase]:
    """An empty HBase. Unless it `is_timed`, Java is set to start quickly and not to run fast."""
    jars = fetch()
    with tempfile.TemporaryDirectory(prefix="run-", dir=HOME) as name:
        folder, zookeeper_port = Path(name), free_port()
        (folder / "hbase-site.xml").write_text(site(folder, zookeeper_port, is_timed))
        (folder / "log4j2.properties").write_text(LOGGING)
        # JRuby goes first, since it bundles its own versions of two of HBase's libraries.
        class_path = [folder, *jars.glob("jruby-*"), jars / "*"]
        java = ["java", *JAVA_OPTIONS, *([] if is_timed else QUICK_START)]
        java += [f"-Djava.io.tmpdir={folder}", "-cp", os.pathsep.join(map(str, class_path))]
        start = [*java, *(TIMED if is_timed else ["-Xmx4g"])]
        start += ["org.apache.hadoop.hbase.master.HMaster", "start"]
        log = folder / "server.log"
        with log.open("w") as out, subprocess.Popen(start, stdout=out, stderr=out) as server:
            try:
                deadline = time.monotonic() + START_SECONDS
                while "Master has completed initialization" not in log.read_text():
                    if server.poll() is not None or time.monotonic() > deadline:
                        sys.exit(f"HBase did not start:\n{log.read_text()[-4000:]}")
                    time.sleep(0.05)
                check_listeners("HBase", server.pid)
                yield HBase(java, folder, server.pid, zookeeper_port)
            finally:
                server.kill()
