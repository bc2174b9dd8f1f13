"""`outboard exec` as a command. tests/compat has what the programs then find."""

import signal

import pytest


def test_passes_arguments_on_untouched(outboard):
    words = ["--help", "--", "-x", "", "a b", "[1,2]", "exec", "--server", "é"]
    assert outboard("exec", "--", "printf", "<%s>", *words).stdout == "".join(
        f"<{w}>" for w in words
    )


def test_exits_as_the_program_does(outboard):
    outboard("exec", "--", "sh", "-c", "exit 77", expect=77)
    outboard("exec", "--", "sh", "-c", "kill -SEGV $$", expect=-signal.SIGSEGV)


def test_signals_reach_the_program(outboard):
    script = "trap 'exit 5' TERM; echo ready; while :; do sleep 0.05; done"
    with outboard.start("exec", "--", "sh", "-c", script) as process:
        assert process.stdout.readline() == "ready\n"
        process.terminate()
        assert process.wait() == 5


def test_puts_the_drop_in_ahead_of_other_libraries(outboard, root):
    for before, after in (None, ""), ("", ""), ("/a:/b", ":/a:/b"):
        result = outboard(
            "exec", "--", "printenv", "LD_LIBRARY_PATH", env={"LD_LIBRARY_PATH": before}
        )
        assert result.stdout == f"{root}/lib/outboard{after}\n"


def test_a_relative_socket_outlasts_a_change_of_folder(outboard, server):
    result = outboard(
        *("--server", server.socket.name, "exec", "--", "printenv", "OUTBOARD_SERVER"),
        cwd=server.socket.parent,
    )
    assert result.stdout == f"{server.socket}\n"


@pytest.mark.parametrize(
    ("variable", "before", "after"),
    [
        ("OUTBOARD_SERVER", "a, gpu.test:7420,/b,private", "{}/a,gpu.test:7420,/b,private"),
        ("OUTBOARD_SERVER", "odd,name:1", "{}/odd,name:1"),
        ("OUTBOARD_TLS", "certificates", "{}/certificates"),
        ("OUTBOARD_DRIVER", "driver.so", "{}/driver.so"),
        ("OUTBOARD_DRIVER", "cpu", "cpu"),
    ],
)
def test_so_do_other_relative_paths(serverless, tmp_path, variable, before, after):
    for name in "odd,name:1", "driver.so", "cpu":
        (tmp_path / name).touch()
    result = serverless("exec", "--", "printenv", variable, env={variable: before}, cwd=tmp_path)
    assert result.stdout == after.format(tmp_path) + "\n"


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096", 4096), ("512M", 2**29), ("1.5 GiB", 3 * 2**29), ("8gb", 8 * 10**9), ("7b", 7)],
)
def test_reads_sizes_as_people_write_them(outboard, text, size):
    result = outboard("exec", "--memory-limit", text, "--", "printenv", "OUTBOARD_MEMORY_LIMIT")
    assert int(result.stdout) == size


@pytest.mark.parametrize(
    ("words", "fact"),
    [
        ([], "needs a program"),
        (["--"], "needs a program"),
        (["echo", "--verbose"], "put -- before"),
        (["echo", "a", "--", "b"], "put -- before"),
        (["--time-limit", "inf", "--", "true"], "86400"),
        (["--time-limit", "", "--", "true"], "--time-limit"),
        (["--memory-limit", "0", "--", "true"], "--memory-limit"),
        (["--memory-limit", "8 lots", "--", "true"], "8GiB"),
        (["--time-limit", "0.001", "--", "true"], "0.01"),
        (["--priority", "top", "--", "true"], "--priority"),
    ],
)
def test_refuses_wrong_usage(outboard, words, fact):
    assert fact in outboard("exec", *words, expect=2).stderr


def test_names_a_program_that_cannot_run(outboard):
    assert "cannot run no-such\\x1b" in outboard("exec", "--", "no-such\x1b", expect=1).stderr
