"""Every call of happybase, in each transport and protocol. scripts/check/other-clients runs it."""

import os
import struct
import time
import unittest
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import happybase  # type: ignore[import-not-found]

# isort: split
# Importing happybase makes this module.
import Hbase_thrift as thrift  # type: ignore[import-not-found]
from thriftpy2.thrift import TApplicationException  # type: ignore[import-not-found]

HOST, PORT = os.environ["MINKE_THRIFT"].split(":")
FOREVER = 2**31 - 1


class BufferedBinary(unittest.TestCase):
    transport = "buffered"
    protocol = "binary"

    def options(self) -> dict[str, Any]:
        return {
            "host": HOST,
            "port": int(PORT),
            "timeout": 120_000,
            "transport": self.transport,
            "protocol": self.protocol,
            "table_prefix": f"{type(self).__name__}.{self._testMethodName}",
        }

    def connect(self, **options: str) -> Any:  # noqa: ANN401
        connection = happybase.Connection(**self.options(), **options)
        self.addCleanup(connection.close)
        return connection

    def setUp(self) -> None:
        self.connection = self.connect()
        self.connection.create_table("t", {"f": {"max_versions": 5}, "g": {}})
        self.table = self.connection.table("t")

    @contextmanager
    def refused(self, kind: type[Exception], cause: str) -> Iterator[None]:
        with self.assertRaises(kind) as caught:
            yield
        message = caught.exception.message  # type: ignore[attr-defined]
        self.assertIn(cause, message.decode() if isinstance(message, bytes) else message)

    def fill(self) -> None:
        with self.table.batch(timestamp=10) as batch:
            for key in (b"a1", b"a2", b"b1", b"b2", b"c1"):
                batch.put(key, {b"f:x": key, b"f:y": b"y", b"g:z": b"z"})
        self.table.put(b"b1", {b"f:x": b"new"}, timestamp=20)

    def keys(self, **options: object) -> str:
        return " ".join(key.decode() for key, _ in self.table.scan(**options))

    def test_life_of_a_table(self) -> None:
        connection = self.connection
        connection.create_table("u", {"f": None})
        self.assertEqual(connection.tables(), [b"t", b"u"])
        with self.refused(thrift.AlreadyExists, "_u"):
            connection.create_table("u", {"f": None})

        self.table.put(b"r", {b"f:q": b"v"})
        self.assertIs(connection.is_table_enabled("t"), True)
        with self.refused(thrift.IOError, "disable"):
            connection.delete_table("t")
        connection.disable_table("t")
        self.assertIs(connection.is_table_enabled("t"), False)
        with self.refused(thrift.IOError, "disabled"):
            self.table.row(b"r")
        connection.enable_table("t")
        connection.compact_table("t")
        connection.compact_table("t", major=True)
        self.assertEqual(self.table.row(b"r"), {b"f:q": b"v"})

        connection.delete_table("t", disable=True)
        self.assertEqual(connection.tables(), [b"u"])
        self.assertEqual(self.table.regions(), [])
        for call in (connection.compact_table, connection.enable_table, connection.delete_table):
            with self.refused(thrift.IOError, "_t"):
                call("t")

    def test_families_and_regions(self) -> None:
        settings = {
            "max_versions": 7,
            "compression": b"SNAPPY",
            "in_memory": True,
            "bloom_filter_type": b"ROWCOL",
            "time_to_live": 3600,
        }
        defaults = {
            "max_versions": 3,
            "compression": b"NONE",
            "in_memory": False,
            "bloom_filter_type": b"NONE",
            "time_to_live": FOREVER,
        }
        fixed = {
            "block_cache_enabled": True,
            "bloom_filter_nb_hashes": 0,
            "bloom_filter_vector_size": 0,
        }
        self.connection.create_table("u", {"set": settings, "plain:": {}})
        table = self.connection.table("u")
        self.assertEqual(
            table.families(),
            {
                b"set": {"name": b"set:", **settings, **fixed},
                b"plain": {"name": b"plain:", **defaults, **fixed},
            },
        )
        now = int(time.time() * 1000)
        table.put(b"r", {b"set:old": b"", b"plain:old": b""}, timestamp=now - 3_700_000)
        self.assertEqual(table.row(b"r"), {b"plain:old": b""})

        (region,) = table.regions()
        self.assertEqual((region["start_key"], region["end_key"]), (b"", b""))
        self.assertTrue(region["name"].startswith(b"%s,,%d." % (table.name, region["id"])))
        self.assertEqual((region["server_name"], region["version"]), (HOST.encode(), 1))
        self.assertGreater(region["port"], 0)

        with self.refused(thrift.IllegalArgument, "BOGUS"):
            self.connection.create_table("v", {"f": {"bloom_filter_type": "BOGUS"}})

    def test_several_regions(self) -> None:
        self.table = self.connection.table("ns:split", use_prefix=False)
        ranges = [(it["start_key"], it["end_key"]) for it in self.table.regions()]
        self.assertEqual(ranges, [(b"", b"b"), (b"b", b"c"), (b"c", b"")])
        keys, mark = [b"c", b"a", b"b"], {b"f:q": type(self).__name__.encode()}
        with self.table.batch() as batch:
            for key in keys:
                batch.put(key, mark)
        self.assertEqual(self.table.rows(keys), [(key, mark) for key in keys])
        self.assertEqual((self.keys(), self.keys(reverse=True)), ("a b c", "c b a"))

    def test_large_batches_and_scans(self) -> None:
        keys, value = [b"%02d" % number for number in range(12)], bytes(1 << 20)
        with self.table.batch() as batch:
            for key in keys:
                batch.put(key, {b"g:q": value})
        rows = [(key, row[b"g:q"] == value) for key, row in self.table.scan()]
        self.assertEqual(rows, [(key, True) for key in keys])
        client = self.connection.client
        scanner = client.scannerOpen(self.table.name, b"", None, {})
        self.assertEqual([len(client.scannerGetList(scanner, 100)) for _ in range(3)], [8, 4, 0])

    def test_rows(self) -> None:
        self.fill()
        row, rows = self.table.row, self.table.rows
        self.assertEqual(row(b"b1"), {b"f:x": b"new", b"f:y": b"y", b"g:z": b"z"})
        self.assertEqual(row(b"b1", [b"g", b"f:y"]), {b"f:y": b"y", b"g:z": b"z"})
        self.assertEqual(row(b"b1", [b"f:x"], include_timestamp=True), {b"f:x": (b"new", 20)})
        self.assertEqual(row(b"b1", [b"f:x"], timestamp=21), {b"f:x": b"new"})
        self.assertEqual(row(b"b1", [b"f:x"], timestamp=20), {b"f:x": b"b1"})
        self.assertEqual(row(b"b1", timestamp=10), {})
        self.assertEqual(row(b"absent"), {})
        self.assertEqual(
            rows([b"c1", b"absent", b"b1"], [b"f:x"]),
            [(b"c1", {b"f:x": b"c1"}), (b"b1", {b"f:x": b"new"})],
        )
        self.assertEqual(
            rows([b"b1"], timestamp=20, include_timestamp=True),
            [(b"b1", {b"f:x": (b"b1", 10), b"f:y": (b"y", 10), b"g:z": (b"z", 10)})],
        )

    def test_any_bytes(self) -> None:
        every = bytes(range(256))
        data = {b"f:" + every: every, b"f:": b"", b"f:a:b": "é".encode()}
        self.table.put(every, data)
        self.assertEqual(self.table.row(every), data)
        self.assertEqual(self.table.row(every, [b"f:"]), {b"f:": b""})
        self.assertEqual(list(self.table.scan()), [(every, data)])

    def test_versions(self) -> None:
        for timestamp in (1, 2, 3, 4, 5, 2**62):
            self.table.put(b"r", {b"f:q": b"%d" % timestamp}, timestamp=timestamp)
        cells, newest = self.table.cells, b"%d" % 2**62
        self.assertEqual(cells(b"r", b"f:q"), [newest, b"5", b"4", b"3", b"2"])
        self.assertEqual(cells(b"r", b"f", 2, include_timestamp=True), [(newest, 2**62), (b"5", 5)])
        self.assertEqual(cells(b"r", b"f:q", versions=2, timestamp=5), [b"4", b"3"])
        self.assertEqual(cells(b"r", b"f:other"), [])

    def test_deletes(self) -> None:
        self.fill()
        self.table.delete(b"a1")
        self.table.delete(b"a2", [b"f:x", b"g"], wal=False)
        self.table.delete(b"b1", [b"f:x"], timestamp=19)
        self.table.delete(b"b2", timestamp=10)
        self.table.delete(b"c1", timestamp=9)
        self.assertEqual(self.keys(), "a2 b1 c1")
        self.assertEqual(self.table.row(b"a2"), {b"f:y": b"y"})
        self.assertEqual(self.table.cells(b"b1", b"f:x"), [b"new"])
        self.table.delete(b"b1", [b"f:x"])
        self.assertEqual(self.table.cells(b"b1", b"f:x"), [])

    def test_batches(self) -> None:
        keys = [b"%04d" % number for number in range(300)]
        with self.table.batch(batch_size=128, wal=False) as batch:
            for key in keys:
                batch.put(key, {b"f:q": key})
        expected = [(key, {b"f:q": key}) for key in keys]
        # A failed assertEqual of such lists would take minutes to describe them.
        self.assertTrue(list(self.table.scan(batch_size=70)) == expected)
        self.assertTrue(self.table.rows(keys[::-1]) == expected[::-1])

        # A batch applies in its order.
        with self.table.batch() as batch:
            batch.delete(b"r")
            batch.put(b"r", {b"f:gone": b"1", b"f:kept": b"2"})
            batch.delete(b"r", [b"f:gone"])
        self.assertEqual(self.table.row(b"r"), {b"f:kept": b"2"})

        with self.refused(thrift.IllegalArgument, "family:qualifier"), self.table.batch() as batch:
            batch.put(b"good", {b"f:q": b"v"})
            batch.put(b"bad", {b"f": b"v"})
        self.assertEqual(self.table.row(b"good"), {})

    def test_counters(self) -> None:
        table = self.table
        self.assertEqual(table.counter_get(b"r", b"f:n"), 0)
        self.assertEqual(table.counter_inc(b"r", b"f:n", 2**40), 2**40)
        table.counter_set(b"r", b"f:n", 5)
        self.assertEqual(table.counter_dec(b"r", b"f:n", 7), -2)
        self.assertEqual(table.row(b"r"), {b"f:n": struct.pack(">q", -2)})
        table.put(b"r", {b"f:text": b"abc"})
        with self.refused(thrift.IOError, "f:text"):
            table.counter_inc(b"r", b"f:text")

        pool = happybase.ConnectionPool(4, **self.options())

        def increment(_: int) -> int:
            with pool.connection() as connection:
                return int(connection.table("t").counter_inc(b"shared", b"f:n"))

        with ThreadPoolExecutor(4) as threads:
            self.assertEqual(sorted(threads.map(increment, range(40))), list(range(1, 41)))

    def test_scans(self) -> None:
        self.fill()
        scan = self.table.scan
        self.assertEqual(self.keys(batch_size=2), "a1 a2 b1 b2 c1")
        self.assertEqual(self.keys(row_start=b"a2", row_stop=b"b2"), "a2 b1")
        self.assertEqual(self.keys(row_start=b"a2", row_stop=b"a2"), "a2")
        self.assertEqual(self.keys(row_prefix=b"b"), "b1 b2")
        self.assertEqual(self.keys(limit=3, batch_size=2), "a1 a2 b1")
        self.assertEqual(self.keys(reverse=True), "c1 b2 b1 a2 a1")
        self.assertEqual(self.keys(reverse=True, row_start=b"b2", row_stop=b"a2"), "b2 b1")
        self.assertEqual(self.keys(reverse=True, row_prefix=b"b"), "b2 b1")
        self.assertEqual(self.keys(timestamp=10), "")
        self.assertEqual(
            list(scan(row_prefix=b"b1", columns=[b"f:x"], timestamp=20, include_timestamp=True)),
            [(b"b1", {b"f:x": (b"b1", 10)})],
        )
        self.assertEqual(
            list(scan(row_prefix=b"c", scan_batching=2)),
            [(b"c1", {b"f:x": b"c1", b"f:y": b"y"}), (b"c1", {b"g:z": b"z"})],
        )
        ((_, row),) = scan(row_prefix=b"c", sorted_columns=True)
        self.assertEqual(list(row.items()), [(b"f:x", b"c1"), (b"f:y", b"y"), (b"g:z", b"z")])

    def test_scans_of_hbase_0_90(self) -> None:
        self.fill()
        self.table = self.connect(compat="0.90").table("t")
        self.assertEqual(self.keys(row_start=b"b"), "b1 b2 c1")
        self.assertEqual(self.keys(row_start=b"a2", row_stop=b"c"), "a2 b1 b2")
        for stop in (None, b"b2"):
            for timestamp, value in ((None, b"new"), (20, b"b1")):
                rows = self.table.scan(b"b", stop, columns=[b"f:x"], timestamp=timestamp, limit=1)
                self.assertEqual(list(rows), [(b"b1", {b"f:x": value})])

    def test_filters(self) -> None:
        self.fill()
        for text, keys in {
            "PrefixFilter('a') OR RowFilter(>=, 'binary:c')": "a1 a2 c1",
            "SingleColumnValueFilter('f', 'x', =, 'substring:EW')": "b1",
            "ValueFilter(=, 'regexstring:^.2$') AND PageFilter(1)": "a2",
        }.items():
            self.assertEqual(self.keys(filter=text), keys, text)
        rows = self.table.scan(filter="KeyOnlyFilter() AND FirstKeyOnlyFilter()", limit=1)
        self.assertEqual(list(rows), [(b"a1", {b"f:x": b""})])
        with self.refused(thrift.IOError, "NoSuchFilter"):
            self.keys(filter="NoSuchFilter()")

    def test_scanners(self) -> None:
        self.fill()
        client, name = self.connection.client, self.table.name
        scanners = [client.scannerOpen(name, b"", None, {}) for _ in range(256)]
        with self.refused(thrift.IOError, "at most 256 open scanners"):
            client.scannerOpen(name, b"", None, {})
        self.assertEqual([it.row for it in client.scannerGetList(scanners[0], 2)], [b"a1", b"a2"])
        self.assertEqual([it.row for it in client.scannerGetList(scanners[1], 1)], [b"a1"])
        client.scannerClose(scanners[0])
        with self.refused(thrift.IllegalArgument, "no scanner"):
            client.scannerGetList(scanners[0], 1)

        # A scan that has failed never looks finished.
        failing = client.scannerOpen(name, b"", [b"absent"], {})
        for _ in range(2):
            with self.refused(thrift.IOError, "absent"):
                client.scannerGetList(failing, 1)

    def test_refusals(self) -> None:
        client, name = self.connection.client, self.table.name
        with self.refused(thrift.IOError, "absent"):
            self.table.put(b"r", {b"absent:q": b"v"})
        with self.refused(thrift.IOError, "absent"):
            self.connection.table("absent").row(b"r")
        with self.refused(thrift.IllegalArgument, "empty"):
            self.table.put(b"", {b"f:q": b"v"})
        with self.refused(thrift.IllegalArgument, "negative"):
            self.table.put(b"r", {b"f:q": b"v"}, timestamp=-1)
        with self.refused(thrift.IOError, "attributes"):
            client.getRowWithColumns(name, b"r", None, {b"VISIBILITY": b"secret"})
        with self.refused(TApplicationException, "getRowOrBefore"):
            client.getRowOrBefore(name, b"r", b"f")
        self.assertEqual(self.keys(), "")


class FramedBinary(BufferedBinary):
    transport = "framed"


class BufferedCompact(BufferedBinary):
    protocol = "compact"


class FramedCompact(BufferedBinary):
    transport = "framed"
    protocol = "compact"
