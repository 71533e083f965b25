"""`hosts.py ENGINE_SOCKET CERT KEY ADDRESS…` stands in for the other machines of the manual."""

import asyncio
import functools
import re
import ssl
import sys

from harness.cluster.relay import copy

ENGINE_PORTS = {443, 8000}


async def engine(path: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    answers, onward = await asyncio.open_unix_connection(path)
    await asyncio.gather(copy(reader, onward), copy(answers, writer))


async def sink(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """A bucket or a collector that takes anything. Other tests have the real ones."""
    length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
    await reader.readexactly(int(length[1]) if length else 0)
    writer.write(b'HTTP/1.1 200 OK\r\netag: "1"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n')
    writer.close()


async def main(socket: str, cert: str, key: str, *addresses: str) -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cert, key)
    for host, _, port in (address.partition(":") for address in addresses):
        serve = functools.partial(engine, socket) if int(port) in ENGINE_PORTS else sink
        await asyncio.start_server(serve, host, int(port), ssl=tls if port == "443" else None)
    print(flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
