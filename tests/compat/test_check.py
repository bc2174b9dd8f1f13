"""`outboard exec --check` lists what a program needs and Outboard lacks. It needs no server."""

import pytest

ALL_THERE = "Outboard has all that the program and its libraries import.\n"
RUNTIME = "Outboard's libcudart.so.13 does not support:"
REDIRECTED = "Its static runtime will be redirected. Its code was searched for calls."


def calling(*functions, name="main"):
    declarations = "".join(f"int {function}();" for function in functions)
    calls = "".join(f"{function}();" for function in functions)
    return f"{declarations} int {name}() {{ {calls} return 0; }}"


def defining(*functions):
    return "".join(f"int {function}() {{ return 0; }}" for function in functions)


@pytest.fixture
def check(serverless):
    """Gives the report as {file: {sentence: [function, ...]}}."""

    def check(*command, expect=1, **options):
        report = {}
        result = serverless("exec", "--check", "--", *command, expect=expect, **options)
        assert (ALL_THERE in result.stdout) == (expect == 0)
        for line in result.stdout.replace(ALL_THERE, "").splitlines()[:-1]:
            if not line.startswith(" "):
                sentences = report[line.rpartition("/")[2]] = {}
            elif not line.startswith("    "):
                functions = sentences[line.strip()] = []
            else:
                functions.append(line.strip())
        return report

    return check


@pytest.fixture
def stand_in(link, tmp_path):
    """Builds a library with the name of one of NVIDIA's."""
    return lambda soname, *functions: link(
        tmp_path / soname,
        *("-shared", f"-Wl,-soname,{soname}"),
        source=defining(*functions),
    )


def test_passes_a_program_in_path_that_needs_nothing(check):
    assert check("true", "--an-argument", expect=0) == {}


def test_runs_nothing(check, link, tmp_path):
    source = '#include <stdio.h>\n__attribute__((constructor)) void F() { fopen("ran", "w"); }'
    library = link(tmp_path / "libown.so", "-shared", source=source)
    main = link(tmp_path / "main", library, source=source + calling())
    assert check(main, cwd=tmp_path, expect=0) == {}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("soname", "present", "absent"),
    [
        ("libcudart.so.13", "cudaMemcpyAsync_ptsz", "cudaGraphicsUnregisterResource"),
        ("libcuda.so.1", "cuMemAlloc_v2", "cuGraphicsUnregisterResource"),
        ("libcublas.so.13", "cublasSgemm_v2", "cublasAlloc"),
        ("libnvidia-ml.so.1", "nvmlInit_v2", "nvmlComputeInstanceDestroy"),
    ],
)
def test_lists_only_the_functions_that_are_refused(
    soname, present, absent, check, link, stand_in, tmp_path
):
    library = stand_in(soname, present, absent, "cuOfALaterToolkit")
    assert check(link(tmp_path / "good", library, source=calling(present)), expect=0) == {}
    main = link(tmp_path / "main", library, source=calling(present, absent, "cuOfALaterToolkit"))
    assert check(main)["main"] == {
        f"Outboard's {soname} does not support:": [absent],
        "No library defines:": ["cuOfALaterToolkit"],
    }


def test_follows_the_programs_libraries_as_the_loader_does(check, link, stand_in, tmp_path):
    theirs = stand_in("libnccl.so.2", "ncclAllReduce", "getpid")
    old = stand_in("libcudart.so.12", "cudaMalloc")
    own = link(
        tmp_path / "libown.so",
        *("-shared", "-Wl,-soname,libown.so,-rpath,$ORIGIN", theirs, old),
        source=calling("ncclAllReduce", "getpid", "cudaMalloc", name="Own"),
    )
    main = link(tmp_path / "main", own, "-Wl,-rpath,$ORIGIN", source=calling("Own"))
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/main").symlink_to(main)
    wanted = {
        "Outboard does not forward NCCL (libnccl.so.2):": ["ncclAllReduce"],
        "Outboard does not have this version of the CUDA runtime (libcudart.so.12):": [
            "cudaMalloc"
        ],
    }
    assert check(tmp_path / "elsewhere/main") == check(own) == {"libown.so": wanted}
    own.unlink()
    assert check(main) == {"main": {"These libraries are not found:": ["libown.so"]}}


@pytest.mark.parametrize("options", [["-pie"], ["-no-pie", "-O2"], ["-shared"]], ids=" ".join)
def test_finds_the_calls_into_a_static_runtime(options, check, link, static_runtime, tmp_path):
    def build(*functions):
        source = calling(*functions)
        return link(tmp_path / "main", *options, static_runtime, "-lstdc++", source=source)

    assert check(build("cudaMalloc"), expect=0) == {"main": {REDIRECTED: []}}
    absent = "cudaGraphicsUnregisterResource"
    assert check(build("cudaMalloc", absent)) == {"main": {REDIRECTED: [], RUNTIME: [absent]}}


def test_says_why_it_cannot_check_a_file(serverless, link, tmp_path):
    (tmp_path / "script").write_text("#!/bin/sh\n")
    whole = link(tmp_path / "whole", source=calling())
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:100])
    link(tmp_path / "static", "-static", source=calling())
    link(tmp_path / "audited", "-Wl,--audit,libaudit-me.so", source=calling())
    for name, reason in {
        "no-such": "not in PATH",
        "./no-such": "No such file",
        "./script": "for a script",
        "./": "not a 64-bit ELF file",
        "./cut": "cannot read file data",
        "./static": "-static",
        "./audited": "audit module",
    }.items():
        result = serverless("exec", "--check", "--", name, cwd=tmp_path, expect=1)
        assert (result.stdout, reason in result.stderr) == ("", True), result.stderr
