"""Puts and gets of one cell, f:q, in HBase's RPC and in Thrift, with no library."""

import re
import socket
import struct


class Refused(Exception):
    """The server answered with an exception."""


class Client:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=120)
        self.replies = self.socket.makefile("rb")

    def exchange(self, request: bytes) -> bytes:
        """Both protocols put the length of a message before it."""
        self.socket.sendall(sized(request))
        return self.replies.read(struct.unpack(">I", self.replies.read(4))[0])

    def put(self, row: bytes, value: bytes) -> None:
        raise NotImplementedError

    def get(self, row: bytes) -> bytes:
        """The encoded reply."""
        raise NotImplementedError


def sized(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


class Thrift(Client):
    """The binary protocol, framed."""

    def __init__(self, address: str, table: str) -> None:
        super().__init__(address)
        self.table = self.text(1, table.encode())

    @staticmethod
    def text(number: int, data: bytes) -> bytes:
        return struct.pack(">BH", 11, number) + sized(data)

    def call(self, name: bytes, arguments: bytes) -> bytes:
        header = b"\x80\x01\x00\x01" + sized(name) + bytes(4)
        reply = self.exchange(header + self.table + arguments + b"\0")[len(header) :]
        # Field 0 is the result, and any other an exception.
        if reply[1:3] not in (b"", b"\0\0"):
            raise Refused(reply.decode(errors="replace"))
        return reply

    def first_region(self) -> bytes:
        regions = self.call(b"getTableRegions", b"")
        return next(re.finditer(rb"\w+,,\d+\.[0-9a-f]{32}\.", regions)).group()

    def put(self, row: bytes, value: bytes) -> None:
        list_of_one = struct.pack(">BHBI", 15, 2, 12, 1)
        mutation = self.text(2, b"f:q") + self.text(3, value) + b"\0"
        self.call(b"mutateRows", list_of_one + self.text(1, row) + list_of_one + mutation + b"\0")

    def get(self, row: bytes) -> bytes:
        return self.call(b"getRowWithColumns", self.text(2, row))


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def delimited(data: bytes) -> bytes:
    return varint(len(data)) + data


def field(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + delimited(value)


class Rpc(Client):
    """For one region, with cells in blocks as the Java client sends them."""

    def __init__(self, address: str, region: bytes) -> None:
        super().__init__(address)
        self.region = field(1, field(1, 1) + field(2, region))
        codec = field(3, b"org.apache.hadoop.hbase.codec.KeyValueCodec")
        self.socket.sendall(b"HBas\x00\x50" + sized(field(2, b"ClientService") + codec))

    def call(self, method: bytes, argument: bytes, cells: bytes = b"") -> bytes:
        header = field(1, 1) + field(3, method) + field(4, 1) + field(5, field(1, len(cells)))
        reply = self.exchange(delimited(header) + delimited(self.region + argument) + cells)
        # Only an exception makes the header this long.
        if reply[0] > 16:
            raise Refused(reply.decode(errors="replace"))
        return reply

    def put(self, row: bytes, value: bytes) -> None:
        key = struct.pack(">H", len(row)) + row + b"\x01fq" + struct.pack(">qB", 2**63 - 1, 4)
        cell = sized(struct.pack(">II", len(key), len(value)) + key + value)
        self.call(b"Mutate", field(2, field(1, row) + field(2, 2) + field(8, 1)), cell)

    def get(self, row: bytes) -> bytes:
        return self.call(b"Get", field(2, field(1, row)))
