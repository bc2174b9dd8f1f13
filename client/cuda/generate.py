"""Derives the drop-in driver's exports from the toolkit's headers.

    generate.py code INCLUDE_FOLDER COMPILER OUTPUT_FOLDER
    generate.py docs INCLUDE_FOLDER COMPILER docs/compatibility.md

A function of driver/*_api.cc named Foo implements the newest cuFoo, and each older one that has
the same parameters. FooV2 implements cuFoo_v2, and FooV1 the unsuffixed one. Per-thread-stream
names share them. A comment above it that starts with "Note:" goes into the manual.
"""

import argparse
import re
import subprocess
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "driver"

# All others fail until cuInit has succeeded.
BEFORE_INIT = {
    "cuDriverGetVersion",
    "cuGetErrorName",
    "cuGetErrorString",
    "cuGetExportTable",
    "cuGetProcAddress",
    "cuInit",
}

# cudaProfiler.h is not in every toolkit.
PROFILER = """
CUresult cuProfilerStart(void); PFN_cuProfilerStart_v4000
CUresult cuProfilerStop(void); PFN_cuProfilerStop_v4000
"""

MARKER = "<!-- client/cuda/generate.py writes the rest of this page. -->"


@dataclass
class Symbol:
    name: str
    base: str  # What cuGetProcAddress is asked for.
    revision: int  # The N of _vN.
    per_thread: bool
    parameters: list[tuple[str, str]]  # Types and names.
    version: int = 0  # From which on cuGetProcAddress gives it; 0 for never.
    implementation: str | None = None

    @property
    def types(self) -> list[str]:
        return [kind for kind, _ in self.parameters]


def preprocess(include: Path, compiler: str) -> str:
    """With this macro, the headers declare every name that the driver exports."""
    command = [compiler, "-E", "-P", "-dD", "-D__CUDA_API_VERSION_INTERNAL", "-x", "c++"]
    command += [f"-I{include}", str(include / "cudaTypedefs.h")]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout + PROFILER


def parse_parameters(text: str) -> list[tuple[str, str]]:
    parameters = []
    for declaration in [] if text.strip() in ("", "void") else text.split(","):
        match = re.fullmatch(r"(.*[\s*])(\w+)", declaration.strip(), re.DOTALL)
        if match is None:
            raise SystemExit(f"cannot read the parameter {declaration!r}")
        kind = re.sub(r"\s*\*\s*", "*", " ".join(match[1].split()))
        parameters.append((kind, match[2]))
    return parameters


def parse_symbols(header: str) -> list[Symbol]:
    symbols = {}
    for name, parameters in re.findall(r"\bCUresult\s+(cu\w+)\s*\(([^()]*)\)\s*;", header):
        match = re.fullmatch(r"(\w+?)(?:_v(\d))?(_ptds|_ptsz)?", name)
        assert match is not None
        revision, per_thread = int(match[2] or 1), match[3] is not None
        symbols[name] = Symbol(name, match[1], revision, per_thread, parse_parameters(parameters))
    return sorted(symbols.values(), key=lambda s: (s.base, s.per_thread, s.revision))


def assign_versions(symbols: list[Symbol], header: str) -> None:
    """A function's revisions and its PFN_ types come in the same order."""
    versions = defaultdict(set)
    for base, version, suffix in re.findall(r"\bPFN_(cu\w+?)_v(\d+)(_ptds|_ptsz)?\b", header):
        versions[base, bool(suffix)].add(int(version))
    families = defaultdict(list)
    for symbol in symbols:
        families[symbol.base, symbol.per_thread].append(symbol)
    for key, family in families.items():
        if len(family) != len(versions[key]):
            raise SystemExit(f"{key[0]} has {len(family)} names, but types for {versions[key]}")
        for symbol, version in zip(family, sorted(versions[key]), strict=True):
            symbol.version = version


def find_implementations() -> dict[str, str]:
    """Their notes, by name."""
    found = {}
    for source in sorted(SOURCES.glob("*_api.cc")):
        pattern = r"^((?://.*\n)*)CUresult api::(\w+)\("
        for comment, name in re.findall(pattern, source.read_text(), re.MULTILINE):
            found[name] = " ".join(comment.replace("//", " ").split()).partition("Note: ")[2]
    return found


def assign_implementations(symbols: list[Symbol], implemented: dict[str, str]) -> None:
    newest = {s.base: s for s in symbols if not s.per_thread}
    for symbol in symbols:
        name = symbol.base.removeprefix("cu")
        if f"{name}V{symbol.revision}" in implemented:
            symbol.implementation = f"{name}V{symbol.revision}"
        elif name in implemented and symbol.types == newest[symbol.base].types:
            symbol.implementation = name
    if unused := implemented.keys() - {symbol.implementation for symbol in symbols}:
        raise SystemExit(f"the headers have no function for {sorted(unused)}")


def declarations(symbols: list[Symbol]) -> str:
    types = {s.implementation: ", ".join(s.types) for s in symbols if s.implementation}
    lines = ["#pragma once", "#include <cuda.h>", "namespace outboard::cuda::api {"]
    lines += [f"CUresult {name}({parameters});" for name, parameters in types.items()]
    return "\n".join([*lines, "}", ""])


def definition(symbol: Symbol) -> str:
    start = f'extern "C" [[gnu::visibility("default")]] CUresult {symbol.name}'
    if symbol.implementation is None:
        return f'{start}({", ".join(symbol.types)}) {{ return NotSupported("{symbol.name}"); }}'
    parameters = ", ".join(f"{kind} {name}" for kind, name in symbol.parameters)
    call = f"api::{symbol.implementation}({', '.join(name for _, name in symbol.parameters)})"
    traits = f"{str(symbol.base not in BEFORE_INIT).lower()}, {str(symbol.per_thread).lower()}"
    entry = f'Enter({{"{symbol.name}", {traits}}}, [&] {{ return {call}; }})'
    if symbol.base == "cuGetExportTable":
        entry = f"(ThisThread().caller = __builtin_return_address(0), {entry})"
    return f"{start}({parameters}) {{ return {entry}; }}"


def definitions(symbols: list[Symbol], header: str) -> str:
    errors = re.findall(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+)\s*=", header, re.MULTILINE)
    lines = ['#include "client/cuda/driver/entry.h"', '#include "cuda_api.inc.h"']
    lines += ["using namespace outboard::cuda;", *map(definition, symbols)]
    lines += [
        "std::span<const Export> outboard::cuda::Exports() {",
        "static const Export all[] = {",
    ]
    lines += [
        f'{{"{s.base}", {s.version}, {str(s.per_thread).lower()}, (void*)&{s.name}}},'
        for s in symbols
    ]
    lines += ["};", "return all;", "}", "const char* outboard::cuda::NameOf(int result) {"]
    lines += ["switch (result) {", *(f'case {name}: return "{name}";' for name in errors)]
    return "\n".join([*lines, "default: return nullptr;", "}", "}", ""])


def manual(symbols: list[Symbol], implemented: dict[str, str], header: str) -> str:
    def paragraph(names: set[str]) -> str:
        return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 100)

    done = {s.base for s in symbols if s.implementation}
    notes = {s.base: implemented[s.implementation] for s in symbols if s.implementation}
    noted = {base: note for base, note in notes.items() if note}
    old = {s.name for s in symbols if s.base in done and not s.implementation}
    absent = {s.base for s in symbols} - done
    version = int(re.findall(r"#define CUDA_VERSION (\d+)", header)[0])
    parts = [
        MARKER,
        "## Each function of the driver",
        f"Of CUDA {version // 1000}.{version % 1000 // 10}'s {len(done) + len(absent)} functions, "
        f"with {len(symbols)} names in all, {len(done)} are implemented.",
        "### Implemented, with a difference",
        "\n".join(
            ["| Function | Difference |", "|---|---|"]
            + [f"| `{base}` | {note} |" for base, note in noted.items()]
        ),
        "### Implemented",
        paragraph(done - noted.keys()),
        "### Not supported",
        paragraph(absent),
        "Nor are these older forms of implemented functions, which today's `cuda.h` never calls:",
        paragraph(old),
    ]
    return "\n\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description="Derives the drop-in driver's exports.")
    parser.add_argument("what", choices=["code", "docs"])
    parser.add_argument("include", type=Path)
    parser.add_argument("compiler")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    header = preprocess(arguments.include, arguments.compiler)
    symbols = parse_symbols(header)
    assign_versions(symbols, header)
    implemented = find_implementations()
    assign_implementations(symbols, implemented)
    if arguments.what == "docs":
        start = arguments.output.read_text().partition(MARKER)[0]
        files = {arguments.output: start + manual(symbols, implemented, header)}
    else:
        files = {
            arguments.output / "cuda_api.inc.h": declarations(symbols),
            arguments.output / "cuda_exports.inc.cc": definitions(symbols, header),
        }
    for path, text in files.items():
        # A file that stays the same causes no compiling.
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


if __name__ == "__main__":
    main()
