"""A DNS server. Each file in the folder that it is given is a name, and holds its address."""

import socket
import struct
import sys
from pathlib import Path

FOUND, NO_SUCH_NAME, TYPE_A = 0x8580, 0x8583, b"\0\1"


def answer(query: bytes, names: Path) -> bytes:
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode())
        at += 1 + size
    entry = names / ".".join(labels)
    record = b""
    if entry.is_file() and query[at + 1 : at + 3] == TYPE_A:
        record = struct.pack(">HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(entry.read_text())
    flags = FOUND if entry.is_file() else NO_SUCH_NAME
    return (
        query[:2] + struct.pack(">5H", flags, 1, bool(record), 0, 0) + query[12 : at + 5] + record
    )


if __name__ == "__main__":
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("", 53))
        print(flush=True)
        while True:
            query, client = server.recvfrom(512)
            server.sendto(answer(query, Path(sys.argv[1])), client)
