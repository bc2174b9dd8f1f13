"""Where an array's items lie. Strides are in bytes, and never negative."""

import io
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from outboard._errors import InvalidArgument

Shape = SupportsIndex | Iterable[SupportsIndex]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def span(self) -> int:
        """The bytes from the start of the first item to the end of the last."""
        last = sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else last + self.dtype.itemsize

    @property
    def contiguous(self) -> bool:
        expected = self.dtype.itemsize
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True


def sizes(shape: Shape) -> tuple[int, ...]:
    if isinstance(shape, Iterable):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    found = np.dtype(dtype)
    if found.hasobject or found.itemsize == 0:
        raise InvalidArgument(f"a device cannot hold items of the type {found}")
    native = found.newbyteorder("=")  # `isnative` does not look into a field that is an array.
    return found if found == native else native


def dense(shape: Shape, dtype: DTypeLike) -> Layout:
    item = device_dtype(dtype)
    all_sizes = sizes(shape) + item.shape
    item = item.base
    strides, step = [], item.itemsize
    for size in all_sizes[::-1]:
        strides.append(step)
        step *= max(size, 1)
    if min(all_sizes, default=0) < 0 or step >= 2**63:
        raise InvalidArgument(f"an array cannot have the shape {all_sizes}")
    return Layout(all_sizes, tuple(strides[::-1]), item)


def select(layout: Layout, key: object) -> tuple[int, Layout]:
    """The offset and layout of a view, by NumPy's rules for integers, slices and `...`."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gap = next((i for i, each in enumerate(keys) if each is ...), len(keys))
    rest = len(layout.shape) - len(keys) + (gap < len(keys))
    if rest < 0:
        raise IndexError(f"too many indices for an array of the shape {layout.shape}")
    keys[gap : gap + 1] = [slice(None)] * rest

    offset, shape, strides = 0, [], []
    for each, size, stride in zip(keys, layout.shape, layout.strides, strict=True):
        if isinstance(each, slice) and (chosen := range(size)[each]).step > 0:
            offset += chosen.start * stride
            shape.append(len(chosen))
            strides.append(chosen.step * stride)
        elif isinstance(each, int | np.integer) and not isinstance(each, bool):
            if not -size <= each < size:
                raise IndexError(f"index {each} is outside an axis of size {size}")
            offset += int(each) % size * stride
        else:
            raise IndexError(f"a device array takes integers and rising slices, not {each!r}")
    return 0 if 0 in shape else offset, Layout(tuple(shape), tuple(strides), layout.dtype)


class Rows(NamedTuple):
    """One pitched copy. Each side is an address, a pitch and the rows of a slice."""

    target: tuple[int, int, int]
    source: tuple[int, int, int]
    extent: tuple[int, int, int]  # The bytes of a row, rows and slices.


def plan_copy(to_start: int, target: Layout, of_start: int, source: Layout) -> Iterator[Rows]:
    """As few copies as the strides allow, between layouts of one shape."""
    axes = [(target.dtype.itemsize, 1, 1)]  # Innermost first: a size and both strides.
    for size, to, of in reversed(
        list(zip(target.shape, target.strides, source.strides, strict=True))
    ):
        inner, inner_to, inner_of = axes[-1]
        if (to, of) == (inner * inner_to, inner * inner_of):
            axes[-1] = (inner * size, inner_to, inner_of)
        elif size != 1:
            axes.append((size, to, of))

    width = axes.pop(0)[0]
    rows, to_pitch, of_pitch = axes.pop(0) if axes else (1, width, width)
    slices, to_rows, of_rows = 1, rows, rows
    if axes and axes[0][1] % to_pitch == 0 and axes[0][2] % of_pitch == 0:
        slices, to, of = axes.pop(0)
        to_rows, of_rows = to // to_pitch, of // of_pitch
    for index in np.ndindex(*(size for size, _, _ in axes)):
        to = to_start + sum(i * axis[1] for i, axis in zip(index, axes, strict=True))
        of = of_start + sum(i * axis[2] for i, axis in zip(index, axes, strict=True))
        yield Rows((to, to_pitch, to_rows), (of, of_pitch, of_rows), (width, rows, slices))


def to_header(layout: Layout) -> bytes:
    """The header of a .npy file, which is how a published array tells its type and shape."""
    header = io.BytesIO()
    fields = {"descr": np.lib.format.dtype_to_descr(layout.dtype), "shape": layout.shape}
    np.lib.format.write_array_header_2_0(header, {**fields, "fortran_order": False})
    return header.getvalue()


def from_header(metadata: bytes, size: int) -> Layout:
    """Plain bytes, unless `metadata` is a header that fits."""
    header = io.BytesIO(metadata)
    try:
        if np.lib.format.read_magic(header) == (2, 0):
            shape, fortran, dtype = np.lib.format.read_array_header_2_0(header)
            layout = dense(shape, dtype)
            if not fortran and dtype == device_dtype(dtype) and layout.nbytes == size:
                return layout
    except Exception:  # It is anybody's text, and NumPy's parser fails in many ways.
        pass
    return dense(size, np.uint8)
