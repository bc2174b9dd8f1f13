"""Runs a command, and relays a local port to a server with a delay in each direction.

delay.py PORT HOST:PORT COMMAND...
"""

import asyncio
import contextlib
import sys

SECONDS = 0.02


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 16):
            later(SECONDS, sink.write, data)
    later(SECONDS, sink.close)


async def main(port: str, target: str, *command: str) -> int:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    await asyncio.start_server(relay, "127.0.0.1", int(port))
    return await (await asyncio.create_subprocess_exec(*command)).wait()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
