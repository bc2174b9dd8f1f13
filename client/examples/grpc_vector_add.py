"""Adds two vectors with a stock gRPC client: grpcio and stubs from the .proto files, nothing else.

    pip install grpcio protobuf
    outboard compile kernels/demo.cu -o demo.module
    PYTHONPATH=build/share/outboard/python python3 grpc_vector_add.py SOCKET demo.module

It asks the `outboard` command on PATH for the token.
"""

import argparse
import struct
import subprocess
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path

import grpc

from outboard.v1 import command_pb2 as work
from outboard.v1 import outboard_pb2 as api
from outboard.v1 import outboard_pb2_grpc

COUNT = 1000  # One Write or Read carries up to 2 MiB; more takes several.
BLOCK = 256
CHUNK = 1 << 20
MODULE = 1  # The caller picks the numbers of its modules, buffers and streams.

Metadata = tuple[tuple[str, str], ...]


def module_requests(session: str, path: Path, image: bytes) -> Iterator[api.LoadModuleRequest]:
    yield api.LoadModuleRequest(
        header={"session": session, "module": MODULE, "name": path.name, "size": len(image)}
    )
    for start in range(0, len(image), CHUNK):
        yield api.LoadModuleRequest(data=image[start : start + CHUNK])


def add(
    stub: outboard_pb2_grpc.OutboardStub, auth: Metadata, module: Path, a: bytes, b: bytes
) -> bytes:
    image = module.read_bytes()
    session = stub.OpenSession(api.OpenSessionRequest(), metadata=auth).session
    try:
        loaded = stub.LoadModule(module_requests(session.id, module, image), metadata=auth)
        if loaded.HasField("error"):
            sys.exit(f"{loaded.error.message}\n{loaded.log}")
        kernel = stub.GetKernel(
            api.GetKernelRequest(session=session.id, module=MODULE, name="vector_add"),
            metadata=auth,
        ).kernel

        # Memory comes in pages of 2 MiB, so the three arrays share one buffer.
        size = len(a)
        buffer = stub.Allocate(
            api.AllocateRequest(session=session.id, buffer=1, size=3 * size), metadata=auth
        ).buffer
        da, db, dc = (buffer.address + i * size for i in range(3))

        launch = work.Launch(
            kernel=kernel.id,
            grid=[(COUNT + BLOCK - 1) // BLOCK],
            block=[BLOCK],
            arguments=struct.pack("<QQQI", da, db, dc, COUNT),  # As in kernel.parameters.
        )
        commands = [
            work.Command(write={"to": {"address": da}, "data": a}),
            work.Command(write={"to": {"address": db}, "data": b}),
            work.Command(launch=launch),
            work.Command(read={"from": {"address": dc}, "size": size}),
        ]
        last = stub.Submit(
            api.SubmitRequest(
                session=session.id, epoch=session.epoch, stream=0, first_number=1, commands=commands
            ),
            metadata=auth,
        ).last
        return bytes(
            stub.Fetch(api.FetchRequest(session=session.id, read=last), metadata=auth).data
        )
    finally:
        stub.CloseSession(api.CloseSessionRequest(session=session.id), metadata=auth)


def main() -> None:
    parser = argparse.ArgumentParser(description="Adds two vectors over gRPC.")
    parser.add_argument("socket", help="the server's socket")
    parser.add_argument("module", type=Path, help="kernels/demo.cu, compiled for its device")
    options = parser.parse_args()

    a = array("f", range(COUNT))
    b = array("f", range(0, 2 * COUNT, 2))
    try:
        token = subprocess.check_output(
            ["outboard", "--server", options.socket, "token"], text=True
        )
        auth = (("authorization", f"Bearer {token.strip()}"),)
        with grpc.insecure_channel(f"unix:{options.socket}") as channel:
            stub = outboard_pb2_grpc.OutboardStub(channel)
            c = array("f", add(stub, auth, options.module, a.tobytes(), b.tobytes()))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    print(f"c[{COUNT - 1}] = {c[-1]:g}, and the sum of c is {sum(c):.0f}")


if __name__ == "__main__":
    main()
