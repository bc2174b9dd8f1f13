"""The programs of client/examples. Each adds i and 2i for i below 1,000."""

import os
import sys
from pathlib import Path

import pytest

GRPC_EXAMPLE = Path(__file__).resolve().parents[2] / "client/examples/grpc_vector_add.py"


def result_line(vector):
    return f"{vector}[999] = 2997, and the sum of {vector} is {3 * sum(range(1000))}\n"


@pytest.fixture
def demo(module_path):
    return module_path("kernels/demo")


@pytest.fixture
def client_env(server, transport):
    return {"OUTBOARD_SERVER": server.socket, "OUTBOARD_TRANSPORT": transport}


def test_c_example_adds(program, demo, client_env):
    assert program("outboard-example-c")(demo, env=client_env).stdout == result_line("c")


def test_c_example_reports_a_missing_driver(program, demo, driverless):
    env = {"OUTBOARD_SERVER": driverless.socket}
    assert "libcuda.so.1" in program("outboard-example-c")(demo, env=env, expect=1).stderr


def test_cpp_example_adds(program, demo, client_env):
    result = program("outboard-example-cpp")(demo, env=client_env)
    assert result.stdout == "through Outboard: " + result_line("y")


def test_cpp_example_falls_back_with_no_server(program, demo):
    result = program("outboard-example-cpp")(demo)
    assert result.stdout == "on the host: " + result_line("y")
    assert "UNAVAILABLE" in result.stderr


def test_cpp_example_falls_back_when_its_worker_is_lost(program, outboard, client_env):
    Path("trap.cu").write_text(
        'extern "C" __global__ void vector_add(float*, float*, float*, unsigned) { __trap(); }'
    )
    outboard("compile", "trap.cu", "-o", "trap.module")
    result = program("outboard-example-cpp")("trap.module", env=client_env)
    assert result.stdout == "on the host: " + result_line("y")
    assert "ABORTED" in result.stderr


@pytest.fixture
def stock_client(program, root):
    env = {
        "PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(sys.path),  # The stubs, and grpcio wherever it is.
    }
    return lambda *args, **more: program(sys.executable)(GRPC_EXAMPLE, *args, env=env, **more)


def test_a_stock_grpc_client_adds(stock_client, server, demo):
    assert stock_client(server.socket, demo).stdout == result_line("c")


def test_a_stock_grpc_client_reports_a_missing_driver(stock_client, driverless, demo):
    assert "UNAVAILABLE" in stock_client(driverless.socket, demo, expect=1).stderr
