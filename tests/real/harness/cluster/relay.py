"""`relay.py FROM TO` passes connections on. Each is a port on this network, or a socket's path."""

import asyncio
import contextlib
import sys


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()


async def relay(source: str, target: str) -> None:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if target.isdigit():
            answers, onward = await asyncio.open_connection("127.0.0.1", int(target))
        else:
            answers, onward = await asyncio.open_unix_connection(target)
        await asyncio.gather(copy(reader, onward), copy(answers, writer))

    if source.isdigit():
        server = await asyncio.start_server(serve, "0.0.0.0", int(source))
    else:
        server = await asyncio.start_unix_server(serve, source)
    print(flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay(*sys.argv[1:]))
