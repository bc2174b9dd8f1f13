"""Runs @triton.jit functions. With its target named, Triton's compiler needs no driver.

add = outboard.triton.jit(gpu, add_kernel)
add[n // 256](x, y, out, n, BLOCK=256, num_warps=4)
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

from outboard._arguments import dimensions
from outboard._array import DeviceArray
from outboard._errors import ArgumentError, CompileError, InvalidArgument, Unsupported
from outboard._layout import Shape
from outboard._session import Session
from outboard._stream import Stream

__all__ = ["Binary", "Function", "Kernel", "compile", "jit"]

_WARP_SIZE = 32
_ALIGNMENT = 16  # What Triton's specializations assume.

# Triton's names, by NumPy's and ml_dtypes'.
_TYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)},
    "bool": "u1",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
}
_IN_C = {
    **{ours: f"{name}_t" for name, ours in _TYPES.items() if "int" in name},
    **{"i1": "bool", "u1": "bool", "fp16": "half", "fp32": "float", "fp64": "double"},
}


@dataclass(frozen=True)
class Binary:
    """A compiled function. It is plain data, so another process can make it."""

    name: str
    cubin: bytes
    parameters: dict[str, str]
    """The types of those that are not constants, such as "*fp32" or "i32"."""
    aligned: list[str]
    """The addresses and integers that must be multiples of 16."""
    warps: int
    shared_bytes: int
    blocks_per_program: int
    cooperative: bool
    scratch_bytes: list[int]
    """For each block, behind each of the pointers that Triton adds to the parameters."""


def _check_plain(function: Any) -> None:
    if not isinstance(function, triton.JITFunction):
        raise Unsupported(
            f"a {type(function).__name__} is not a plain @triton.jit function; for one with "
            "@autotune or @heuristics, pass its .fn and choose the constants yourself"
        )


def compile(
    function: Any,
    architecture: str,
    parameters: Mapping[str, str],
    constants: Mapping[str, object] | None = None,
    *,
    aligned: Collection[str] = (),
    **options: object,
) -> Binary:
    """Compiles in this process, for a Device.architecture. `options` are such as num_warps."""
    _check_plain(function)
    if not architecture.startswith("sm_"):
        raise Unsupported(f"Triton compiles for NVIDIA's GPUs, and not for {architecture!r}")
    names, constants = function.arg_names, dict(constants or {})
    if sorted([*parameters, *constants]) != sorted(names) or not set(aligned) <= set(parameters):
        raise InvalidArgument(
            f"each of {names} needs either a type or a constant, and only the former is aligned"
        )
    target = GPUTarget("cuda", int(architecture.removeprefix("sm_")), _WARP_SIZE)
    backend = make_backend(target)
    if unknown := options.keys() - vars(backend.parse_options(options)).keys():
        raise InvalidArgument(f"{sorted(unknown)} are no parameters, and no options of Triton's")
    source = ASTSource(
        function,
        {name: parameters.get(name, "constexpr") for name in names},
        constants,
        {(names.index(name),): backend.parse_attr("D") for name in aligned},
    )
    try:
        compiled = triton.compile(source, target, options)
    except Exception as cause:  # Its stages raise whatever they like.
        error = CompileError(f"{function.__name__!r} does not compile:\n{cause}")
        error.log = str(cause)
        raise error from cause
    facts = compiled.metadata
    return Binary(
        name=facts.name,
        cubin=compiled.asm["cubin"],
        parameters={name: parameters[name] for name in names if name in parameters},
        aligned=sorted(aligned),
        warps=facts.num_warps,
        shared_bytes=facts.shared,
        blocks_per_program=facts.num_ctas,
        cooperative=facts.launch_cooperative_grid,
        scratch_bytes=[facts.global_scratch_size, facts.profile_scratch_size],
    )


def _is_aligned(value: object) -> bool:
    if isinstance(value, np.ndarray):
        value = value.ctypes.data
    number = value.address if isinstance(value, DeviceArray) else value
    return isinstance(number, int | np.integer) and int(number) % _ALIGNMENT == 0


def _grid_and_stream(key: Any) -> tuple[Any, Stream | None]:
    if isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], Stream | None):
        return key
    return key, None


class Kernel:
    """A loaded Binary: kernel[grid](arguments...) or kernel[grid, stream](...), less constants."""

    def __init__(self, session: Session, binary: Binary) -> None:
        self.session = session
        self.binary = binary
        declared = [
            _IN_C.get(kind.lstrip("*k"), "opaque") + "*" * kind.startswith("*")
            for kind in binary.parameters.values()
        ] + ["void*"] * len(binary.scratch_bytes)
        module = session.load(binary.cubin, name=binary.name)
        self._kernel = module.kernel(binary.name, ", ".join(declared))

    def __getitem__(self, key: object) -> Callable[..., None]:
        return lambda *arguments: self._launch(*_grid_and_stream(key), arguments)

    def _launch(self, grid: Shape, stream: Stream | None, arguments: tuple[object, ...]) -> None:
        binary = self.binary
        if len(arguments) != len(binary.parameters):
            raise ArgumentError(
                f"{binary.name!r} takes {binary.parameters}, not {len(arguments)} arguments"
            )
        for name, value in zip(binary.parameters, arguments, strict=True):
            if name in binary.aligned and not _is_aligned(value):
                raise ArgumentError(f"{binary.name!r} needs a multiple of 16 as {name}")
        x, y, z = dimensions("grid", grid)
        blocks = (x * binary.blocks_per_program, y, z)
        on = stream or self.session.default_stream
        scratch = [
            self.session.empty(size * math.prod(blocks), np.uint8, stream=on) if size else None
            for size in binary.scratch_bytes
        ]
        self._kernel.configure(
            blocks,
            binary.warps * _WARP_SIZE,
            stream,
            binary.shared_bytes,
            cluster=binary.blocks_per_program if binary.blocks_per_program > 1 else None,
            cooperative=binary.cooperative,
        )(*arguments, *scratch)


def _type_of(name: str, value: object) -> str:
    """By Triton's own rules."""
    if isinstance(value, DeviceArray | np.ndarray | np.generic) and value.dtype.name in _TYPES:
        return "*" * (not isinstance(value, np.generic)) + _TYPES[value.dtype.name]
    if isinstance(value, bool | float):
        return "u1" if isinstance(value, bool) else "fp32"
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    raise ArgumentError(f"{name} is {value!r}, and not a number or an array of numbers")


class Function:
    """Called as Triton's functions are, and compiled for each new kind of arguments."""

    def __init__(self, session: Session, function: Any) -> None:
        _check_plain(function)
        self.session = session
        self._function = function
        self._kernels: dict[object, Kernel] = {}

    def __getitem__(self, key: object) -> Callable[..., None]:
        return lambda *values, **named: self._launch(*_grid_and_stream(key), values, named)

    def _launch(
        self, grid: Any, stream: Stream | None, values: tuple[object, ...], named: dict[str, object]
    ) -> None:
        function = self._function
        options = {name: named.pop(name) for name in sorted(named.keys() - set(function.arg_names))}
        try:
            bound = function.signature.bind(*values, **named)
        except TypeError as error:
            raise ArgumentError(f"{function.__name__!r}: {error}") from None
        bound.apply_defaults()

        types, constants, aligned = {}, {}, []
        for parameter, (name, value) in zip(function.params, bound.arguments.items(), strict=True):
            special = not parameter.do_not_specialize
            is_one = type(value) is int and value == 1 and not parameter.annotation_type
            if parameter.is_constexpr or value is None or (special and is_one):
                constants[name] = value
                continue
            types[name] = kind = parameter.annotation_type or _type_of(name, value)
            special &= kind[0] in "*iu" and kind[1:] != "1"
            if special and not parameter.do_not_specialize_on_alignment and _is_aligned(value):
                aligned.append(name)

        # Python takes 1, 1.0 and True for one key.
        fixed = tuple((name, type(value), value) for name, value in constants.items())
        key = (tuple(types.items()), fixed, tuple(aligned), repr(options))
        if key not in self._kernels:
            architecture = self.session.device.architecture
            binary = compile(function, architecture, types, constants, aligned=aligned, **options)
            self._kernels[key] = Kernel(self.session, binary)
        programs = grid(bound.arguments) if callable(grid) else grid
        self._kernels[key]._launch(programs, stream, tuple(bound.arguments[n] for n in types))


def jit(session: Session, function: Any) -> Function:
    """A @triton.jit function on this session: function[grid](...) or [grid, stream](...)."""
    return Function(session, function)
