"""Plain memory for kernels: structs with named fields, and spans of numbers, cells or structs.

A kernel sees a struct as one pointer and a span as a pointer and a length. There is no reference
count and no wrap-around of negative indices, which keeps hot loops lean and compilation short. Every
integer is read as an int64 and every real as a float64, so a helper is compiled for one signature.

Python owns the memory: a `Struct` keeps alive the arrays and structs that its fields point to.
With `NUMBA_BOUNDSCHECK=1`, an index outside its span stops the process.
"""

import ctypes
import functools
import math
import struct
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, NamedTuple, TypeVar, get_args, get_origin, overload

import numpy as np

Int8 = Annotated[int, np.int8]
UInt8 = Annotated[int, np.uint8]
UInt16 = Annotated[int, np.uint16]
Int32 = Annotated[int, np.int32]

CACHE_LINE = 64

Element = TypeVar("Element")
_write_word, _write_span = struct.Struct("q").pack_into, struct.Struct("2q").pack_into


class Span(Generic[Element]):
    """A run of elements: a contiguous array in Python; indexed, sliced and measured in kernels."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, index: int) -> Element: ...
        @overload
        def __getitem__(self, index: slice) -> "Span[Element]": ...
        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: int, value: Element) -> None: ...
        def __len__(self) -> int: ...


class Pair:
    """Two int64 that add and subtract as one vector; in Python, a last axis of length 2."""

    if TYPE_CHECKING:

        def __init__(self, first: int, second: int) -> None: ...
        def __add__(self, other: "Pair") -> "Pair": ...
        def __sub__(self, other: "Pair") -> "Pair": ...
        def __getitem__(self, lane: int) -> int: ...


class Struct:
    """Named fields that Python and kernels share. Fields that are not given are zero or empty.

    A field is a number, a `Span`, a pointer to another struct, or `Annotated[Span[...], length]`
    for a short run stored in place. An integer field may be given a kernel, and holds its address.
    """

    dtype: ClassVar[np.dtype]
    kinds: ClassVar[dict[str, Any]]
    _words: ClassVar[dict[str, int]]  # the offset of each int64 field
    _spans: ClassVar[dict[str, tuple[int, np.dtype]]]  # the offset of each span, and how its elements lie

    def __init_subclass__(cls, *, own_cache_line: bool = False) -> None:
        """`own_cache_line` keeps threads that write neighbouring array elements out of each other's way."""
        cls.kinds = dict(cls.__annotations__)
        packed = np.dtype([(name, storage(kind)) for name, kind in cls.kinds.items()], align=True)
        padding = -packed.itemsize % CACHE_LINE if own_cache_line else 0
        names = list(cls.kinds)
        formats, offsets = zip(*(packed.fields[name] for name in names), strict=True)  # type: ignore[index]
        layout = {
            "names": names,
            "formats": formats,
            "offsets": offsets,
            "itemsize": packed.itemsize + padding,
        }
        cls.dtype = np.dtype(layout)  # type: ignore[call-overload]
        places = list(zip(names, cls.kinds.values(), offsets, strict=True))
        cls._words = {name: offset for name, kind, offset in places if kind is int}
        cls._spans = {name: (at, _element(kind)) for name, kind, at in places if get_origin(kind) is Span}

    def __init__(self, **fields: Any) -> None:
        raw = zeros(self.dtype.itemsize, np.uint8)
        memory = np.ndarray(1, self.dtype, raw)
        vars(self).update(_bytes=raw.data, _memory=memory, record=memory[0], address=address_of_array(raw))
        self.assign(**fields)

    def assign(self, **fields: Any) -> None:
        """Every round sets dozens of integers and spans, so those go round NumPy's slower look-up of a field."""
        for name, value in fields.items():
            if type(value) is int and name in self._words:
                _write_word(self._bytes, self._words[name], value)
            elif name in self._spans:
                offset, element = self._spans[name]
                _write_span(self._bytes, offset, *_describe(value, element))
                vars(self)[name] = value
            else:
                self._memory[name] = getattr(value, "address", value)
                if is_struct(self.kinds[name]):
                    vars(self)[name] = value

    def __setattr__(self, name: str, value: Any) -> None:
        self.assign(**{name: value})

    def __getattr__(self, name: str) -> Any:
        return self._memory[name].item()  # ten times as quick as through the record


def zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line."""
    dtype = np.dtype(dtype)
    n_bytes = dtype.itemsize * int(math.prod(shape) if isinstance(shape, tuple) else shape)
    memory = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of_array(memory) % CACHE_LINE)


class Structs(list[Any]):
    """Structs that hold pointers, copied side by side for a `Span` field and kept alive with it."""

    def __init__(self, members: list[Any]) -> None:
        super().__init__(members)
        self.array = zeros(len(members), members[0].dtype)
        for index, member in enumerate(members):
            self.array[index] = member.record


class Elsewhere(NamedTuple):
    """An array, or a struct, in memory that Python cannot read: a card's."""

    address: int
    dtype: np.dtype
    nbytes: int

    def part(self, start: int, length: int) -> "Elsewhere":
        return Elsewhere(self.address + start * self.dtype.itemsize, self.dtype, length * self.dtype.itemsize)


def _element(span: Any) -> np.dtype:
    [element] = get_args(span)
    return element.dtype if is_struct(element) else storage(element)


def _describe(value: Any, element: np.dtype) -> tuple[int, int]:
    array, is_elsewhere = value.array if isinstance(value, Structs) else value, isinstance(value, Elsewhere)
    if array.dtype != element.base or not (is_elsewhere or (flags := array.flags).c_contiguous):
        raise TypeError(f"a span of {element} needs a contiguous array of that type, not {array.dtype}")
    if is_elsewhere:
        return value.address, array.nbytes // element.itemsize
    is_plain = flags.writeable and array.size and element.names is None  # a buffer of structs is slow to describe
    return address_of_array(array) if is_plain else array.ctypes.data, array.nbytes // element.itemsize


def is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def is_in_place(kind: Any) -> bool:
    return get_origin(kind) is Annotated and get_origin(get_args(kind)[0]) is Span


@functools.cache
def storage(kind: Any) -> np.dtype:
    """How a field of this kind lies in memory."""
    if is_in_place(kind):
        span, length = get_args(kind)
        return np.dtype((storage(get_args(span)[0]), (length,)))
    if get_origin(kind) is Annotated:
        return np.dtype(get_args(kind)[1])
    if get_origin(kind) is Span or kind is Pair:
        return np.dtype((np.int64, (2,)))
    return np.dtype(np.int64 if kind is int or is_struct(kind) else kind)


def address_of_array(array: np.ndarray) -> int:
    """The address of a writable C-ordered array, in a third of the time that `array.ctypes` takes."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0  # type: ignore[arg-type]
