"""Runs clang-tidy on the translation units that have not passed in their present form.

usage: tidy.py BUILD [FILE...]

A pass is remembered under a hash of all that decides it: clang-tidy's version, the configuration,
the compiler's flags, and the contents of the source and of every header that it includes. Paths
count from the repository's root, so a fresh clone finds the passes of another.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "outboard/clang-tidy")
KEEP_SECONDS = 30 * 24 * 3600

# deploy/setup installs one of the two. The compiler's own warnings are GCC's to give.
PROGRAM = "clang-tidy-22" if shutil.which("clang-tidy-22") else "clang-tidy-19"
TIDY = [PROGRAM, "--quiet", "--extra-arg=-w"]


@dataclass(frozen=True)
class Unit:
    source: Path
    folder: Path
    command: list[str]  # Without its output.


def load_units(build: Path) -> list[Unit]:
    """Our own sources, each once, the largest first so that no long run comes last."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.is_relative_to(ROOT) and not source.is_relative_to(build):
            command = shlex.split(entry["command"])
            output = command.index("-o")
            del command[output : output + 2]
            units.setdefault(source, Unit(source, Path(entry["directory"]), command))
    return sorted(units.values(), key=lambda unit: -unit.source.stat().st_size)


def inputs_of(unit: Unit) -> list[Path] | None:
    """The source and its headers, or None if the compiler cannot tell."""
    result = subprocess.run(
        [*unit.command, "-M"], cwd=unit.folder, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        return None
    names = re.findall(r"(?:\\.|[^\s\\])+", result.stdout)[1:]
    return [unit.folder / re.sub(r"\\(.)", r"\1", name) for name in names]


@functools.cache
def digest_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else ""


@functools.cache
def tool_version() -> str:
    # Later lines can name the host's processor.
    return subprocess.check_output([PROGRAM, "--version"], text=True).strip().splitlines()[0]


def key_of(unit: Unit, inputs: list[Path], build: Path) -> str:
    folders = {folder for file in inputs for folder in file.parents if folder.is_relative_to(ROOT)}
    files = inputs + [folder / ".clang-tidy" for folder in folders]
    facts = [tool_version(), *TIDY, *unit.command]
    text = "\n".join(facts + sorted(f"{digest_of(f)} {f.name}" for f in files if digest_of(f)))
    portable = text.replace(str(build), "BUILD").replace(str(ROOT), "ROOT")
    return hashlib.sha256(portable.encode()).hexdigest()


def check(unit: Unit, build: Path) -> str:
    """Returns "unchanged", "clean" or "faulty", and prints what clang-tidy finds."""
    inputs = inputs_of(unit)
    mark = PASSES / key_of(unit, inputs, build) if inputs else None
    if mark and mark.exists():
        mark.touch()
        return "unchanged"

    start = time.monotonic()
    result = subprocess.run(
        [*TIDY, unit.source, "--", *(a for a in unit.command[1:] if Path(a) != unit.source)],
        cwd=unit.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    line = f"clang-tidy {unit.source.relative_to(ROOT)} ({time.monotonic() - start:.0f} s)\n"
    if result.returncode != 0:
        # Name a header by its own path, not by the link in its layer's folder.
        line += re.sub(re.escape(str(build)) + r"/layers/\w+/", "", result.stdout)
    print(line, end="", flush=True)
    if result.returncode != 0:
        return "faulty"
    if mark:
        mark.touch()
    return "clean"


def select(units: list[Unit], files: list[Path]) -> list[Unit]:
    """The units among `files`, and for each header that none of those includes, one that does."""
    chosen = [unit for unit in units if unit.source in files]
    headers = {file for file in files if file.suffix == ".h"}
    for unit in chosen + [unit for unit in reversed(units) if unit not in chosen]:
        if not headers:
            break
        if covered := headers & {file.resolve() for file in inputs_of(unit) or []}:
            headers -= covered
            if unit not in chosen:
                chosen.append(unit)
    return chosen


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build, *files = (Path(argument).resolve() for argument in sys.argv[1:])
    units = load_units(build)
    if files:
        for unbuilt in {f for f in files if f.suffix in (".c", ".cc")} - {u.source for u in units}:
            print(f"clang-tidy skips {unbuilt}, which {build} does not compile")
        units = select(units, files)

    PASSES.mkdir(parents=True, exist_ok=True)
    for mark in PASSES.iterdir():
        if mark.stat().st_mtime < time.time() - KEEP_SECONDS:
            mark.unlink(missing_ok=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda unit: check(unit, build), units))
    counts = (f"{outcomes.count(word)} {word}" for word in ("unchanged", "clean", "faulty"))
    print("clang-tidy:", ", ".join(counts))
    return 1 if "faulty" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
