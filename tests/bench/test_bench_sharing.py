"""The `sharing` workload, and its care of the MPS daemon, for which a script stands in."""

import json
import signal
import time
from pathlib import Path

import pytest

SHARING = ["bench", "--quick", "--only", "sharing"]


@pytest.fixture
def bench(start_server):
    """The command on a server of its own, as the workload's group lingers."""
    return start_server().outboard


class Control:
    """A stand-in for nvidia-cuda-mps-control that starts nothing, and notes what it is told."""

    def __init__(self, folder, start="true", servers="echo 77"):
        self.log = folder / "calls"
        self.log.touch()
        self.env = {"OUTBOARD_MPS_CONTROL": folder / "control"}
        (folder / "control").write_text(f"""#!/bin/sh
order=${{1:-$(cat)}}
echo "$order $CUDA_MPS_PIPE_DIRECTORY $CUDA_MPS_LOG_DIRECTORY" >>"$(dirname "$0")/calls"
case $order in -d) {start} ;; get_server_list) {servers} ;; esac
""")
        (folder / "control").chmod(0o755)

    def orders(self):
        return [line.split()[0] for line in self.log.read_text().splitlines()]

    def folder(self):
        """The one that all calls had for pipes and logs."""
        (path,) = {path for line in self.log.read_text().splitlines() for path in line.split()[1:]}
        return Path(path)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_reports_each_way_and_ends_the_daemon(bench, tmp_path, driver):
    control = Control(tmp_path)
    # Neither the caller's group nor the caller's MPS daemon is to be used.
    env = {**control.env, "OUTBOARD_GROUP": "mine", "CUDA_MPS_PIPE_DIRECTORY": tmp_path}
    sharing = json.loads(bench(*SHARING, "--json", env=env).stdout)["sharing"]
    assert control.orders() == ["-d", "get_server_list", "quit"]
    assert not control.folder().exists()

    ways = sharing["ways"]
    assert (sharing["clients"], sharing["mps_problem"]) == (8, "")
    workers = {name: way["workers"] for name, way in ways.items()}
    assert workers == {"native": 0, "mps": 0, "sessions": 8, "group": 1}
    rates = {name: way["launches_per_second"]["median"] for name, way in ways.items()}
    for name, way in ways.items():
        assert way["ratio"] == pytest.approx(rates[name] / rates["native"])
        assert 0 < way["slowest_share"]["min"] <= way["slowest_share"]["max"] <= 1
        assert driver == "gpu" or way["device_mib_per_client"] is None
    assert sharing["targets"] == {
        name: {"value": pytest.approx(value), "at_least": limit, "met": None}
        for name, value, limit in [
            ("over_native", rates["group"] / rates["native"], 15),
            ("over_mps", rates["group"] / rates["mps"], 0.95),
            ("slowest_share", ways["group"]["slowest_share"]["median"], 0.8),
        ]
    }


@pytest.mark.parametrize(
    ("behaviour", "reason", "orders"),
    [
        (None, "is not installed", []),
        ({"start": "echo not today; exit 1"}, "exited with 1: not today", ["-d"]),
        ({"servers": "echo"}, "the clients ran without it", ["-d", "get_server_list", "quit"]),
    ],
    ids=["absent", "refuses", "unused"],
)
def test_says_why_mps_has_no_figures(bench, tmp_path, behaviour, reason, orders):
    control = Control(tmp_path, **(behaviour or {}))
    if behaviour is None:
        control.env["OUTBOARD_MPS_CONTROL"].unlink()
    text = bench(*SHARING, env=control.env).stdout
    assert reason in text.split("MPS was not measured: ")[1]
    assert "under MPS" not in text
    assert "\nOne group  " in text
    assert control.orders() == orders


def test_the_daemon_ends_also_if_the_benchmark_is_killed(bench, tmp_path):
    gate = tmp_path / "gate"
    control = Control(tmp_path, servers=f"until [ -e '{gate}' ]; do sleep 0.01; done")
    with bench.start(*SHARING, env=control.env) as process:
        try:
            wait_until(lambda: "get_server_list" in control.orders() or process.poll() is not None)
            process.kill()
            assert process.wait() == -signal.SIGKILL
        finally:
            gate.touch()
        wait_until(lambda: not control.folder().exists())
    assert control.orders()[-1] == "quit"
