"""A small client on stock grpcio, for the tests of the .proto's own promises."""

import contextlib
import itertools
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import grpc
import pytest

from outboard.v1 import command_pb2, outboard_pb2, outboard_pb2_grpc

PATIENCE_SECONDS = 60  # For what must happen.
MOMENT_SECONDS = 0.05  # For what must not.
MIB = 1 << 20


class Api:
    """Calls a method with its request's fields: api.GetSession(session=...)."""

    def __init__(self, channel: grpc.Channel, token: str) -> None:
        self.channel = channel
        self.stub = outboard_pb2_grpc.OutboardStub(channel)
        self.metadata = [("authorization", f"Bearer {token}")]

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(timeout: float = PATIENCE_SECONDS, **fields: Any) -> Any:
            request = getattr(outboard_pb2, f"{method}Request")(**fields)
            return getattr(self.stub, method)(request, metadata=self.metadata, timeout=timeout)

        return call


class Session:
    """The same within one session, and the numbering of its commands and names."""

    def __init__(self, api: Api, **options: Any) -> None:
        self.api = api
        self.opened = api.OpenSession(**options)
        self.id = self.opened.session.id
        self.epoch = 1
        self.numbers: Counter[int] = Counter()
        self.names = itertools.count(1)
        self.kernels: dict[str, Any] = {}

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda **fields: getattr(self.api, method)(session=self.id, **fields)

    def describe(self) -> Any:
        return self.GetSession().session

    def recover(self) -> Any:
        response = self.Recover(epoch=self.epoch)
        self.epoch = response.session.epoch
        self.numbers.clear()
        return response

    def allocate(self, size: int) -> int:
        return int(self.Allocate(buffer=next(self.names), size=size).buffer.address)

    def load(self, image: bytes, module: int, **header: Any) -> Any:
        """Sends the image in pieces of an odd size."""
        header = {"session": self.id, "module": module, "size": len(image), **header}
        requests = [outboard_pb2.LoadModuleRequest(header=header)]
        requests += [
            outboard_pb2.LoadModuleRequest(data=image[at : at + 5001])
            for at in range(0, len(image), 5001)
        ]
        return self.api.stub.LoadModule(
            iter(requests), metadata=self.api.metadata, timeout=PATIENCE_SECONDS
        )

    def load_kernels(self, path: Path) -> int:
        """Makes all of a module's kernels known to launch(), and returns the module's name."""
        module = next(self.names)
        response = self.load(path.read_bytes(), module)
        assert not response.HasField("error"), response
        for kernel in self.ListKernels(module=module).kernels:
            self.kernels[kernel.name] = self.GetKernel(module=module, name=kernel.symbol).kernel
        return module

    def launch(self, name: str, *integers: int, **shape: Any) -> Any:
        """The command that launches a kernel whose arguments are addresses and integers."""
        kernel = self.kernels[name]
        arguments = b""
        for parameter, value in zip(kernel.parameters, integers, strict=True):
            arguments = arguments.ljust(parameter.offset, b"\0")
            arguments += value.to_bytes(parameter.size, "little")
        fields = {"kernel": kernel.id, "grid": [1], "block": [1], "arguments": arguments}
        return command_pb2.Command(launch=fields | shape)

    def submit(self, *commands: Any, stream: int = 0, **fields: Any) -> Any:
        """Returns the mark of the last command."""
        first = self.numbers[stream] + 1
        last = self.Submit(
            epoch=self.epoch, stream=stream, first_number=first, commands=commands, **fields
        ).last
        self.numbers[stream] += sum(max(command.replay.length, 1) for command in commands)
        assert (last.stream, last.number, last.epoch) == (stream, self.numbers[stream], self.epoch)
        return last

    def run(self, *commands: Any, stream: int = 0) -> None:
        assert self.Wait(mark=self.submit(*commands, stream=stream)).done

    def fetch(self, address: int, size: int, stream: int = 0) -> bytes:
        return bytes(self.Fetch(read=self.submit(read(address, size), stream=stream)).data)

    def word(self, address: int, stream: int = 0) -> int:
        return int.from_bytes(self.fetch(address, 4, stream), "little")

    @contextlib.contextmanager
    def gate(self, stream: int) -> Iterator[None]:
        """Holds a stream with basic.cu's `hold` until the block ends, and at most ten seconds."""
        side = 1023
        flags = self.allocate(8)
        held = self.submit(self.launch("hold", flags, 0, 10 * 10**9), stream=stream)
        eventually(lambda: self.word(flags + 4, side) == 1)
        try:
            yield
        finally:
            self.run(write(flags, words(1)), stream=side)
        self.Wait(mark=held)
        assert self.word(flags + 4, side) == 2, "the gate was not opened in time"


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def write(address: int, data: bytes) -> Any:
    return command_pb2.Command(write={"to": {"address": address}, "data": data})


def read(address: int, size: int) -> Any:
    return command_pb2.Command(read={"from": {"address": address}, "size": size})


def copy(to: int, source: int, size: int, **fields: Any) -> Any:
    places = {"to": {"address": to}, "from": {"address": source}}
    return command_pb2.Command(copy={**places, "size": size, **fields})


def fill(address: int, size: int, pattern: bytes = b"\xee") -> Any:
    return command_pb2.Command(fill={"to": {"address": address}, "size": size, "pattern": pattern})


def record(event: int, timing: bool = False) -> Any:
    return command_pb2.Command(record_event={"event": event, "timing": timing})


def wait_for(event: int) -> Any:
    return command_pb2.Command(wait_event={"event": event})


def replay(sequence: int, length: int) -> Any:
    return command_pb2.Command(replay={"sequence": sequence, "length": length})


def clear_error() -> Any:
    return command_pb2.Command(clear_error={})


@contextlib.contextmanager
def fails(code: str, *facts: str) -> Iterator[Any]:
    """Expects a gRPC error with this code, whose message holds each of the facts."""
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    details = caught.value.details()
    assert caught.value.code().name == code, details
    assert all(fact in details for fact in facts), details


def eventually(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
