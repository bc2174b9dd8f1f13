"""Under `exec`, a file with NVIDIA's static runtime gets Outboard's runtime, or a clear refusal."""

import os
import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
MAIN, WORK = HERE / "static_runtime/main.c", HERE / "static_runtime/work.c"
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("cuda_runtime_api", "stdio", "stdlib"))
REFUSED = "cudaErrorNotSupported"


@pytest.fixture(scope="module")
def build(link, static_runtime):
    def build(output, *arguments, source="", archive=static_runtime):
        return link(output, *arguments, archive, "-lstdc++", source=HEADERS + source)

    return build


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("static")


@pytest.fixture(scope="module")
def main(build, folder):
    return build(folder / "main", MAIN, WORK)


@pytest.fixture(scope="module")
def library(build, folder):
    return build(folder / "libwork.so", "-shared", WORK)


@pytest.fixture(scope="module")
def opener(link, folder):
    return link(folder / "opener", MAIN)


@pytest.fixture(scope="module")
def run(outboard, module_path, _plain_build):
    def run(*command, env=None, **options):
        env = {"MODULE": module_path("tests/scenarios"), **(env or {})}
        return outboard("exec", "--", *command, env=env, **options)

    return run


def output_of(result):
    assert result.stderr == ""
    return result.stdout.split()


def assert_refused(result):
    assert (result.stdout.split(), result.stderr.count("-cudart shared")) == ([REFUSED], 1)


def changed(original, path, *options):
    subprocess.check_call(["objcopy", *options, original, path])
    return path


@pytest.mark.parametrize(
    "options",
    [
        ["-pie"],
        ["-no-pie", "-fno-pic"],
        ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"],
        ["-O2", "-ffunction-sections", "-Wl,--gc-sections,--strip-debug,-z,now"],
    ],
    ids=" ".join,
)
def test_a_program_runs_its_kernel(options, build, run, tmp_path):
    assert output_of(run(build(tmp_path / "main", *options, MAIN, WORK))) == ["33"]


def test_a_default_nvcc_build_works_before_and_after_main(run, nvcc, static_runtime, tmp_path):
    nvcc("-L", static_runtime.parent, HERE / "programs/lifetime.cu", "-o", tmp_path / "main")
    result = run(tmp_path / "main", env={"ALLOCATE": 1})
    assert result.stdout == "before: cudaSuccess\nmain\nafter: 7, cudaSuccess\n"
    assert result.stderr == ""


def test_a_linked_library_runs_its_kernel(library, link, run, tmp_path):
    assert output_of(run(link(tmp_path / "main", MAIN, library))) == ["33"]


def test_a_library_can_be_loaded_and_unloaded_again_and_again(opener, main, library, run):
    assert output_of(run(opener, library, library)) == 2 * ["33"]
    assert output_of(run(main, library, library)) == 3 * ["33"]


def test_a_child_is_redirected_however_it_is_started(main, run):
    script = 'cd "${0%/*}" && ./main && PATH=$PWD main && /lib64/ld-linux-x86-64.so.2 ./main'
    assert output_of(run("sh", "-c", script, main)) == 3 * ["33"]


def test_static_and_shared_objects_have_one_runtime(build, link, run, drop_in, tmp_path):
    source = "void Fail(void) { cudaSetDevice(-1); }"
    static = build(tmp_path / "libfail.so", "-shared", source=source)
    source = "void Fail(void); int main() { Fail(); puts(cudaGetErrorName(cudaGetLastError())); }"
    shared = link(
        tmp_path / "main", static, drop_in.with_name("libcudart.so.13"), source=HEADERS + source
    )
    assert output_of(run(shared)) == ["cudaErrorInvalidDevice"]


def test_threads_can_race_to_make_the_first_call(build, run, tmp_path):
    source = """
        #include <pthread.h>
        pthread_barrier_t start;
        void* Ask(void* unused) {
          pthread_barrier_wait(&start);
          struct cudaChannelFormatDesc format = cudaCreateChannelDesc(1, 2, 3, 4, 2);
          printf("%d%d%d%d%d,%d\\n", format.x, format.y, format.z, format.w, format.f, cudaFree(0));
          return unused;
        }
        int main() {
          pthread_t threads[8];
          pthread_barrier_init(&start, NULL, 8);
          for (int i = 0; i < 8; ++i) pthread_create(&threads[i], NULL, Ask, NULL);
          for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
        }"""
    assert output_of(run(build(tmp_path / "main", source=source))) == 8 * ["12342,0"]


def test_an_exit_handler_from_before_the_first_call_can_make_calls(build, run, tmp_path):
    source = """
        void* memory;
        void End(void) {
          void* more;
          printf("%d ", cudaMalloc(&more, 64 << 20));
          printf("%d ", cudaMemset(memory, 0, 8));
          printf("%d ", cudaFree(memory));
          printf("%d", cudaDeviceReset());
        }
        int main() { atexit(End); return cudaMalloc(&memory, 8); }"""
    assert output_of(run(build(tmp_path / "main", source=source))) == 4 * ["0"]


def test_the_code_is_read_only_afterwards(build, run, tmp_path):
    source = """int main() {
          FILE* maps = fopen("/proc/self/maps", "r");
          for (int c; (c = getc(maps)) != EOF;) putchar(c);
          return cudaFree(0);
        }"""
    main = build(tmp_path / "main", source=source)
    modes = {line.split()[1] for line in run(main).stdout.splitlines() if str(main) in line}
    assert modes == {"r--p", "r-xp", "rw-p"}


def test_the_shortest_function_is_redirected(build, run, tmp_path):
    source = 'int __cudaGetProcAddress(); int main() { printf("%d", __cudaGetProcAddress()); }'
    result = run(build(tmp_path / "main", source=source))
    assert result.stdout == "801"
    assert result.stderr == "outboard: __cudaGetProcAddress is not supported\n"


def test_a_function_of_a_later_toolkit_refuses_and_names_itself_once(
    build, run, outboard, static_runtime, tmp_path
):
    listing = subprocess.check_output(["nm", "-n", "--defined-only", static_runtime], text=True)
    names = [line.split()[2] for line in listing.splitlines() if " T " in line]
    last = max(index for index, name in enumerate(names) if name.startswith("cuda"))
    private = next(name for name in reversed(names[:last]) if name.startswith("libcudart_static_"))
    archive = changed(static_runtime, tmp_path / "later.a", f"--redefine-sym={private}=cudaLater")
    source = """int cudaLater(void);
        int main() {
          for (int i = 0; i < 2; ++i) {
            printf("%d ", cudaLater());
            printf("%d ", cudaGetLastError());
          }
          printf("%d", cudaFree(0));
        }"""
    main = build(tmp_path / "main", source=source, archive=archive)
    result = run(main)
    assert result.stdout == "801 801 801 801 0"
    assert result.stderr == "outboard: cudaLater is not supported\n"
    assert "    cudaLater\n" in outboard("exec", "--check", "--", main, expect=1).stdout


OBSTACLES = {
    "the file is stripped": ["--strip-all"],
    "lacks some of CUDA 13's functions": ["--strip-symbol=cudaMemset"],
    "older than CUDA 13": ["--redefine-sym=cudaMemGetMemPool=cudaThreadSynchronize"],
    "does not match the code": ["--add-symbol=cudaFree=.text:0,function"],
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_no_function_is_redirected_unless_all_can_be(reason, main, run, tmp_path):
    copy = changed(main, tmp_path / "main", *OBSTACLES[reason])
    assert_refused(run(copy))
    assert reason in run(copy, env={"OUTBOARD_VERBOSE": 1}).stderr.splitlines()[0]


@pytest.mark.parametrize("reason", OBSTACLES)
def test_the_check_gives_the_same_reason(reason, main, serverless, tmp_path):
    copy = changed(main, tmp_path / "main", *OBSTACLES[reason])
    assert reason in serverless("exec", "--check", "--", copy, expect=1).stdout


def test_a_stripped_library_does_not_hold_up_the_others(main, library, run, tmp_path):
    stripped = changed(library, tmp_path / "libstripped.so", "--strip-all")
    result = run(main, stripped, library)
    assert result.stdout.split() == ["33", REFUSED, "33"]
    assert '"libstripped.so"' in result.stderr


def test_nvidias_libraries_are_left_alone(build, opener, library, run, tmp_path):
    by_soname = build(tmp_path / "libother.so", "-shared", "-Wl,-soname,libnccl.so.2", WORK)
    by_file = shutil.copy(library, tmp_path / "libnvjpeg.36e11081.so.13")
    users_own = shutil.copy(library, tmp_path / "libnccl_helpers.so")
    assert run(opener, by_soname, by_file, users_own).stdout.split() == [REFUSED, REFUSED, "33"]


def test_a_process_that_may_not_change_its_code_is_refused(main, run):
    script = """if True:
        import ctypes, os, sys
        if ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0:  # PR_SET_MDWE
            os.execv(sys.argv[1], sys.argv[1:])
        sys.exit(77)"""
    result = run(sys.executable, "-c", script, main, expect=None, env={"OUTBOARD_VERBOSE": 1})
    if result.returncode == 77:
        pytest.skip("this kernel cannot forbid writable code")
    assert (result.returncode, result.stdout.split()) == (0, [REFUSED])
    assert "may not change its code" in result.stderr


def test_calls_fail_if_our_runtime_cannot_be_loaded(main, program, drop_in, module_path, tmp_path):
    module = shutil.copy(drop_in.with_name("loader.so"), tmp_path)
    (tmp_path / "libcudart.so.13").write_text("no library")
    result = program(main)(env={"LD_AUDIT": module, "MODULE": module_path("tests/scenarios")})
    assert result.stdout == "cudaErrorSharedObjectInitFailed\n"
    assert result.stderr.count("cannot load Outboard's CUDA runtime") == 1


def damaged_copies(original, path):
    """Damages only the parts that the dynamic loader does not read, so each copy still starts."""
    data = original.read_bytes()
    (sections,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    headers = [sections + 64 * index for index in range(count)]
    symbols = next(at for at in headers if struct.unpack_from("<I", data, at + 4) == (2,))
    start, size, names = struct.unpack_from("<QQI", data, symbols + 24)
    malloc = data.index(b"\0cudaMalloc\0", start + size) + 1
    malloc -= struct.unpack_from("<Q", data, headers[names] + 24)[0]
    entry = next(
        at
        for at in range(start, start + size, 24)
        if data[at : at + 4] == struct.pack("<I", malloc)
    )
    inside_function = struct.unpack_from("<Q", data, entry + 8)[0] + 16
    offsets_and_sizes = [40, symbols + 24, symbols + 32, headers[names] + 24, headers[names] + 32]
    damages = [
        (at, struct.pack("<Q", value)) for at in offsets_and_sizes for value in (1, 2**64 - 8)
    ]
    damages += [(entry + 8, struct.pack("<Q", value)) for value in (0, inside_function, 2**64 - 4)]
    damages += [(60, b"\xff\xff"), (symbols + 40, b"\xff" * 4), (entry, b"\xff" * 4)]
    damages += [(start, random.Random(0).randbytes(size))]
    shutil.copy(original, path)
    for at, value in damages:
        path.write_bytes(data[:at] + value + data[at + len(value) :])
        yield path
    path.write_bytes(data[: start + size // 2])
    yield path
    path.write_bytes(data[: symbols + 32] + struct.pack("<Q", 2**36) + data[symbols + 40 :])
    os.truncate(path, 2**37)
    yield path
    path.unlink()


def test_a_damaged_file_is_refused(main, run, tmp_path):
    for copy in damaged_copies(main, tmp_path / "main"):
        assert_refused(run(copy))


def test_the_check_reports_a_damaged_file(main, serverless, tmp_path):
    for copy in damaged_copies(main, tmp_path / "main"):
        report = serverless("exec", "--check", "--", copy, expect=1).stdout
        assert "cannot be redirected" in report or "missing or damaged" in report


def test_a_huge_file_is_redirected(main, run, tmp_path):
    copy = Path(shutil.copy(main, tmp_path))
    os.truncate(copy, 2**37)
    assert output_of(run(copy)) == ["33"]
    copy.unlink()
