"""Codes on the card, column by column, and how a split routes a row."""

from typing import NamedTuple

import numpy as np

from stagewise.cuda.compiler import on_card
from stagewise.cuda.driver import Card
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.memory import Elsewhere, Int32, Span, Struct, UInt16

_ALIGNMENT = 32


class Column(Struct):
    """A column of byte codes takes one stride of memory, and a wide one two."""

    first_stride: Int32
    is_wide: bool


class CardCodes(NamedTuple):
    columns: np.ndarray
    memory: Elsewhere
    stride: int  # bytes
    n_rows: int


def place_columns(bins: tuple[ColumnBins, ...]) -> np.ndarray:
    columns = np.zeros(len(bins), Column.dtype)
    is_wide = columns["is_wide"] = np.array([column.n_codes > BYTE_CODES for column in bins])
    columns["first_stride"] = np.cumsum(1 + is_wide) - 1 - is_wide
    return columns


def empty_codes(card: Card, columns: np.ndarray, n_rows: int) -> CardCodes:
    stride = -(-n_rows // _ALIGNMENT) * _ALIGNMENT
    n_strides = len(columns) + int(columns["is_wide"].sum())
    return CardCodes(columns, card.empty(n_strides * stride // 2, np.uint16), stride, n_rows)


@on_card
def read_code(memory: Span[UInt16], start: int, is_wide: bool, row: int) -> int:
    """`start` is the column's first byte. There is no branch, so a thread can have many of these in flight."""
    byte = start + (row << is_wide)
    return (memory[byte >> 1] >> (8 * (byte & 1))) & (0xFFFF if is_wide else 0xFF)


@on_card
def goes_left(code: int, cut: int, zero_left: bool, levels: Span[UInt16], n_levels: int) -> bool:
    """The rule of `trees.state.Split`."""
    is_left = n_levels == 0 and code <= cut
    for place in range(n_levels):
        is_left |= levels[place] == code
    return is_left if code else zero_left
