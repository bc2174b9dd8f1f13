"""What deriving the driver's exports and the runtime's have in common."""

import re
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Symbol:
    name: str
    base: str  # Without suffixes.
    revision: int  # The N of _vN.
    per_thread: bool
    parameters: list[tuple[str, str]]  # Types and names.
    version: int = 0  # From which on cuGetProcAddress gives it; 0 for never.
    implementation: str | None = None

    @property
    def types(self) -> list[str]:
        return [kind for kind, _ in self.parameters]


@dataclass
class Library:
    files: dict[str, str]  # Generated code, by its name.
    manual: str


def preprocess(compiler: str, header: Path, *options: str) -> str:
    command = [compiler, "-E", "-P", "-dD", *options, f"-I{header.parent}", str(header)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parse_parameters(text: str) -> list[tuple[str, str]]:
    parameters = []
    for declaration in [] if text.strip() in ("", "void") else text.split(","):
        match = re.fullmatch(r"(.*[\s*])(\w+)", declaration.strip(), re.DOTALL)
        if match is None:
            raise SystemExit(f"cannot read the parameter {declaration!r}")
        kind = re.sub(r"\s*\*\s*", "*", " ".join(match[1].split()))
        parameters.append((kind, match[2]))
    return parameters


def parse_symbols(header: str, result: str) -> list[Symbol]:
    symbols = {}
    for name, parameters in re.findall(rf"\b{result}\s+(cu\w+)\s*\(([^()]*)\)\s*;", header):
        match = re.fullmatch(r"(\w+?)(?:_v(\d))?(_ptds|_ptsz)?", name)
        assert match is not None
        revision, per_thread = int(match[2] or 1), match[3] is not None
        symbols[name] = Symbol(name, match[1], revision, per_thread, parse_parameters(parameters))
    return sorted(symbols.values(), key=lambda s: (s.base, s.per_thread, s.revision))


def find_implementations(folder: str) -> dict[str, str]:
    """Their notes, by name."""
    found = {}
    for source in sorted(Path(__file__).resolve().with_name(folder).glob("*_api.cc")):
        pattern = r"^((?://.*\n)*)\w+ api::(\w+)\("
        for comment, name in re.findall(pattern, source.read_text(), re.MULTILINE):
            found[name] = " ".join(comment.replace("//", " ").split()).partition("Note: ")[2]
    return found


def assign_implementations(symbols: list[Symbol], implemented: dict[str, str], prefix: str) -> None:
    newest = {s.base: s for s in symbols if not s.per_thread}
    for symbol in symbols:
        name = symbol.base.removeprefix(prefix)
        if f"{name}V{symbol.revision}" in implemented:
            symbol.implementation = f"{name}V{symbol.revision}"
        elif name in implemented and symbol.types == newest[symbol.base].types:
            symbol.implementation = name
    if unused := implemented.keys() - {symbol.implementation for symbol in symbols}:
        raise SystemExit(f"the headers have no function for {sorted(unused)}")


def declarations(symbols: list[Symbol], header: str, namespace: str, result: str) -> str:
    types = {s.implementation: ", ".join(s.types) for s in symbols if s.implementation}
    lines = ["#pragma once", f"#include {header}", f"namespace {namespace}::api {{"]
    lines += [f"{result} {name}({parameters});" for name, parameters in types.items()]
    return "\n".join([*lines, "}", ""])


def name_of(namespace: str, errors: list[str]) -> str:
    """Defines NameOf, which gives an error's name, or null."""
    cases = "".join(f'case {name}: return "{name}";\n' for name in dict.fromkeys(errors))
    switch = f"switch (error) {{\n{cases}default: return nullptr;\n}}"
    return f"const char* {namespace}::NameOf(int error) {{\n{switch}\n}}\n"


def paragraph(names: set[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 100)


def manual(of: str, symbols: list[Symbol], implemented: dict[str, str], version: int) -> list[str]:
    done = {s.base for s in symbols if s.implementation}
    notes = {s.base: implemented[s.implementation] for s in symbols if s.implementation}
    noted = {base: note for base, note in notes.items() if note}
    absent = {s.base for s in symbols} - done
    return [
        f"## Each function of the {of}",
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
    ]
