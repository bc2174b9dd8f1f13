"""PyTorch goes on after a fault or a killed worker."""

import contextlib
import http.client
import json
import threading
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


@contextlib.contextmanager
def running(server, *words, env=None):
    """Gives the process, and the lines of its stderr, which are complete once it has ended."""
    errors = []
    with server.outboard.start("exec", *words, env=env) as process:
        reader = threading.Thread(target=lambda: errors.extend(process.stderr))
        reader.start()
        try:
            yield process, errors
        finally:
            process.kill()
            reader.join()


def run_to_end(server, *words, env=None):
    """Kills the program's worker whenever it waits, and gives the number of losses."""
    losses = None
    with running(server, *words, env=env) as (process, errors):
        for line in process.stdout:
            if line == "waiting\n":
                server.kill_worker_of(process.pid)
            elif line == "done\n":
                losses = server.session_of(process.pid)["epoch"] - 1
            else:
                continue
            print(file=process.stdin, flush=True)
        code = process.wait()
    assert code == 0, "".join(errors[-40:])
    return losses


@pytest.mark.parametrize("mode", ["itself", "asked"])
def test_tensors_streams_and_handles_outlast_killed_workers(
    server, torch_python, root, driver, mode
):
    if not (root / "lib/python").is_dir():
        pytest.skip("this tree has no Python package")
    env = {"PYTHONPATH": root / "lib/python", "PYTHONDONTWRITEBYTECODE": 1}
    stand_ins = (root / "share/outboard/tests/libraries").glob("libcu*.so.*")
    libraries = list(stand_ins) if driver == "cpu" else []
    flags = ["--recover"] if mode == "itself" else []
    script = HERE / "recover_without_kernels.py"
    words = [*flags, "--", torch_python, script, mode, *libraries]
    assert run_to_end(server, *words, env=env) == 6


@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_graphs_with_side_streams_give_the_right_values_also_after_an_idle_loss(
    server, torch_python, root, driver, allocator
):
    stand_ins = (root / "share/outboard/tests/libraries").glob("libcu*.so.*")
    libraries = list(stand_ins) if driver == "cpu" else []
    words = ["--recover", "--", torch_python, HERE / "graphs_without_kernels.py", *libraries]
    assert run_to_end(server, *words, env={"PYTORCH_CUDA_ALLOC_CONF": f"backend:{allocator}"}) == 1


@pytest.mark.parametrize(("place", "count"), [("forward", 100), ("backward", 20), ("graph", 20)])
@pytest.mark.parametrize("loss", ["assert", "kill"])
def test_a_model_gives_the_same_bits_after_each_of_many_losses(
    server, program, torch_python, driver, loss, place, count
):
    if driver != "gpu":
        pytest.skip("this needs a GPU")
    if program(torch_python)("-c", "import transformers", expect=None).returncode != 0:
        pytest.skip("transformers is not installed")
    words = ["--recover", "--", torch_python, HERE / "recover_model.py", loss, place, count]
    assert run_to_end(server, *words, env={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}) == count


def test_the_example_answers_rightly_after_a_poisoned_request(server, torch_python, driver):
    """Without a GPU the model runs on the CPU, which checks only the example's own code."""
    script = HERE.parents[1] / "client/examples/inference_server.py"
    device = "cuda" if driver == "gpu" else "cpu"
    words = ["--recover", "--", torch_python, script, 0, "--device", device]
    with running(server, *words) as (process, _):
        port = int(process.stdout.readline().split()[-1])

        def ask(body):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("POST", "/", body)
                response = connection.getresponse()
                return response.status, json.load(response)

        first = ask("[5, 17, 3]")
        assert first[0] == 200
        for body, status in [("[5, 99999]", 500), ("[-1]", 500), ("{}", 400), ("[", 400)]:
            assert ask(body)[0] == status
            assert ask("[5, 17, 3]") == first
