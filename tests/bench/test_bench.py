"""`outboard bench` reports every workload on every side, and refuses wrong results.

Nothing here depends on how fast anything is.
"""

import json
import shutil
from pathlib import Path

import pytest

SIDES = ["native", "ring", "grpc"]
KINDS = {
    "launch_wait": "time",
    "launch_wait_read": "time",
    "launch_sustained": "time",
    "launch_call": "time",
    "pinned_to_device": "throughput",
    "pinned_from_device": "throughput",
    "ordinary_to_device": "throughput",
    "ordinary_from_device": "throughput",
    "allocate_free": "time",
    "idle_cpu": "amount",
    "idle_memory": "amount",
    "idle_threads": "amount",
    "idle_worker_cpu": "amount",
    "idle_server_cpu": "amount",
}


@pytest.fixture(scope="module")
def report(outboard):
    return json.loads(outboard("bench", "--quick", "--json").stdout)


@pytest.fixture(scope="module")
def metrics(report):
    return {metric["id"]: metric for metric in report["metrics"]}


def test_names_the_device_and_the_driver(report, outboard, driver):
    device = json.loads(outboard("devices", "--json").stdout)["devices"][0]
    assert report["device"] == {key: device[key] for key in ("index", "name", "architecture")}
    assert report["gpu"] == (driver == "gpu")
    assert report["quick"] is True
    assert ("cpu_driver" if driver == "cpu" else "libcuda") in report["driver"]["path"]


def test_has_every_figure_that_a_side_can_have(metrics, driver):
    assert {name: metric["kind"] for name, metric in metrics.items()} == KINDS
    assert all(list(metric["sides"]) == SIDES for metric in metrics.values())
    absent = {(m, side) for m in metrics for side in SIDES if metrics[m]["sides"][side] is None}
    expected = {("idle_worker_cpu", "native"), ("idle_server_cpu", "native")}
    if driver == "cpu":
        expected.add(("allocate_free", "native"))
    assert absent == expected


def test_a_ratio_is_the_median_over_the_native_median(metrics):
    for metric in (m for m in metrics.values() if m["kind"] != "amount"):
        native = metric["sides"]["native"]
        for side, figure in metric["sides"].items():
            if figure is None:
                continue
            assert figure["samples"] >= 3
            spread = [figure[key] for key in ("min", "p25", "median", "p75", "max")]
            assert spread == sorted(spread)
            assert spread[0] > 0
            if side == "native" or native is None:
                assert figure["ratio"] is None
            else:
                assert figure["ratio"] == pytest.approx(figure["median"] / native["median"])


def test_an_idle_client_has_one_thread(metrics):
    assert metrics["idle_threads"]["sides"]["ring"]["median"] == 1
    assert metrics["idle_threads"]["sides"]["grpc"]["median"] == 1


@pytest.mark.parametrize("side", ["ring", "grpc"])
def test_an_idle_client_is_small_and_uses_no_cpu(metrics, root, side):
    if b"__asan_init" in (root / "lib/liboutboard.so.0").read_bytes():
        pytest.skip("the sanitizer's own memory and work would be measured")
    assert metrics["idle_memory"]["sides"][side]["median"] < 12
    # In ms/s. Measuring takes a little, and a thread that spins would take 1,000.
    assert metrics["idle_cpu"]["sides"][side]["median"] < 10


def test_a_quick_run_judges_no_target(metrics):
    assert metrics["launch_wait"]["target"] == {"bound": "at most", "limit": 1.2, "met": None}
    assert {m["target"]["met"] for m in metrics.values() if m["target"]} == {None}


def test_prints_a_table_that_says_what_it_ran_on(serverless, metrics, driver):
    text = serverless("--server", "private", "bench", "--quick").stdout
    assert [m["title"] for m in metrics.values() if f"\n{m['title']}  " not in text] == []
    assert ("not GPU figures" in text) == (driver == "cpu")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("*counter += 1", "*counter += 2", "counted 2 launches, expected 1"),
        ("right += words[i] ==", "right += i > 0 && words[i] ==", "right words on the device"),
        ("words[i] = first", "words[i] = (i == 77) + first", "word 77 on the host"),
    ],
    ids=["launch", "to_device", "from_device"],
)
def test_a_wrong_result_fails_the_run(
    right, wrong, message, root, server, outboard, program, module_path, tmp_path
):
    source = (Path(__file__).parents[2] / "kernels/bench.cu").read_text()
    assert source.count(right) == 1
    (tmp_path / "bench.cu").write_text(source.replace(right, wrong))

    # A tree whose benchmark finds the spoiled kernels.
    module = tmp_path / module_path("kernels/bench").relative_to(root)
    module.parent.mkdir(parents=True)
    outboard("compile", tmp_path / "bench.cu", "-o", module)
    (tmp_path / "lib").symlink_to(root / "lib")
    (tmp_path / "bin").mkdir()
    for file in (root / "bin").glob("outboard-bench*"):
        shutil.copy(file, tmp_path / "bin")

    bench = program(tmp_path / "bin/outboard-bench")
    result = bench("--quick", env={"OUTBOARD_SERVER": server.socket}, expect=1)
    assert "wrong result" in result.stderr
    assert message in result.stderr
    assert result.stdout == ""


def test_no_server_and_no_driver_exit_with_3(serverless, start_server, tmp_path):
    assert "/nonexistent/outboard.sock" in serverless("bench", expect=3).stderr
    driverless = start_server("--driver", tmp_path / "absent.so")
    assert "absent.so" in driverless.outboard("bench", expect=3).stderr


def test_wrong_usage_is_named(outboard):
    assert '"--fast"' in outboard("bench", "--fast", expect=2).stderr
    assert '"--device"' in outboard("bench", "--device", "first", expect=2).stderr
    assert "no device 999" in outboard("bench", "--device", 999, expect=1).stderr
