"""Turning tables into codes on the card, with the CPU's own `code_tile` on tiles of one row."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stagewise.cuda.blocks import BLOCK, thread_share
from stagewise.cuda.columns import CardCodes, Column, empty_codes, place_columns, read_code
from stagewise.cuda.compiler import card_kernel, on_card
from stagewise.cuda.driver import Card
from stagewise.cuda.primitives import private_span
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BinLearner
from stagewise.data.coding import Coder, Source, Tile, code_tile, describe_source, make_coder
from stagewise.data.table import Table
from stagewise.runtime.memory import Elsewhere, Span, Struct, UInt8, UInt16

_STAGED_BYTES = 1 << 28  # of a host table that are on the card at a time
_code_tile = on_card(code_tile.function)
_one_value, _one_code, _one_tile = private_span(float, 1), private_span(UInt16, 1), private_span(Tile, 1)


class _Output(Struct):
    columns: Span[Column]
    as_bytes: Span[UInt8]
    as_words: Span[UInt16]
    stride: int


class _Coding(Struct):
    coder: Coder
    sources: Span[Source]
    n_rows: int
    output: _Output
    first_row: int  # in the output
    expected_starts: Span[int]  # by column; empty if no value is checked
    expected: Span[float]
    met_unexpected: Span[UInt8]


class _Taking(Struct):
    memory: Span[UInt16]
    stride: int
    rows: Span[int]
    output: _Output


@on_card
def _write_code(output: _Output, index: int, row: int, code: int) -> None:
    column = output.columns[index]
    start = column.first_stride * output.stride
    if column.is_wide:
        output.as_words[(start >> 1) + row] = code
    else:
        output.as_bytes[start + row] = code


@card_kernel(BLOCK)
def code_rows(job: _Coding) -> None:
    tile = _one_tile()[0]
    tile.coder, tile.sources, tile.values, tile.codes = job.coder, job.sources, _one_value(), _one_code()
    for row in thread_share(job.n_rows):
        for index in range(len(job.sources)):
            _code_tile(tile, index, row, 1)
            code = tile.codes[0]
            _write_code(job.output, index, job.first_row + row, code)
            start = job.expected_starts[index] if len(job.expected_starts) else -1
            if start >= 0 and code and tile.values[0] != job.expected[start + code]:
                job.met_unexpected[index] = 1


@card_kernel(BLOCK)
def take_rows(job: _Taking) -> None:
    for row in thread_share(len(job.rows)):
        for index in range(len(job.output.columns)):
            column = job.output.columns[index]
            code = read_code(job.memory, column.first_stride * job.stride, column.is_wide, job.rows[row])
            _write_code(job.output, index, row, code)


def _output(card: Card, codes: CardCodes) -> Elsewhere:
    as_bytes = codes.memory._replace(dtype=np.dtype(np.uint8))
    output = _Output(columns=codes.columns, as_bytes=as_bytes, as_words=codes.memory, stride=codes.stride)
    return card.mirror(output)


class CardCoder:
    """Writes the codes of tables under one set of bins."""

    def __init__(self, card: Card, bins: Sequence[ColumnBins], codes: CardCodes) -> None:
        self._card, self._sources = card, card.empty(len(bins), Source.dtype)
        self.job = _Coding(coder=card.mirror(make_coder(bins)), sources=self._sources, output=_output(card, codes))

    def code(self, table: Table, first_row: int) -> None:
        for start, n_rows, sources in _stage(self._card, table):
            self._card.write(np.array(sources, Source.dtype), self._sources.address)
            self.job.assign(n_rows=n_rows, first_row=first_row + start)
            self._card.launch(code_rows, self.job)


def _stage(card: Card, table: Table) -> Iterator[tuple[int, int, list[tuple[int, int, int]]]]:
    """Bring the table to the card a stretch at a time. Yield its first row, its length and its columns' sources."""
    values: Any = table.values
    if table.is_on_card:
        interface = values.__cuda_array_interface__
        if interface.get("stream"):
            card.wait(interface["stream"])
        yield 0, table.n_rows, _block_sources(interface["data"][0], values.strides, values.shape[1], values.dtype)
        return
    if not isinstance(values, list) and abs(values.strides[0]) <= abs(values.strides[1]):
        values = list(values.T)
    parts = values if isinstance(values, list) else [values]
    row_bytes = [part[:1].nbytes for part in parts]
    # A multiple of 8 rows keeps every part aligned.
    n_staged = -(-min(table.n_rows, _STAGED_BYTES // sum(row_bytes) + 1) // 8) * 8
    staging = card.empty(n_staged * sum(row_bytes), np.uint8)
    for start in range(0, table.n_rows, n_staged):
        address, sources = staging.address, []
        for part, n_bytes in zip(parts, row_bytes, strict=True):
            stretch = part[start : start + n_staged]
            card.write(stretch, address)
            sources += _block_sources(address, (n_bytes, part.itemsize), n_bytes // part.itemsize, part.dtype)
            address += n_staged * n_bytes
        yield start, len(stretch), sources
    card.release(staging)


def _block_sources(
    address: int, strides: tuple[int, int], n_columns: int, dtype: np.dtype
) -> list[tuple[int, int, int]]:
    return [describe_source(address + index * strides[1], strides[0], dtype) for index in range(n_columns)]


def learn_and_code(card: Card, learner: BinLearner, tables: Sequence[Table]) -> CardCodes:
    """Settle the learner's bins on the first table, and code the rows of all the tables, one after the other."""
    codes = empty_codes(card, place_columns(learner.bins), sum(table.n_rows for table in tables))
    coder, met_unexpected = CardCoder(card, learner.bins, codes), np.zeros(len(learner.bins), np.uint8)
    flags = card.upload(met_unexpected)
    starts, expected = map(card.upload, learner.expected_values())
    coder.job.assign(expected_starts=starts, expected=expected, met_unexpected=flags)
    coder.code(tables[0], 0)
    unsampled = np.flatnonzero(card.download(flags.address, met_unexpected)).tolist()
    learner.relearn(unsampled)
    coder, first_row = CardCoder(card, learner.bins, codes), 0
    for index, table in enumerate(tables):
        if index or unsampled:
            coder.code(table, first_row)
        first_row += table.n_rows
    return codes


def take(card: Card, codes: CardCodes, rows: np.ndarray) -> CardCodes:
    """The codes of these rows, in place of all of them."""
    taken, numbers = empty_codes(card, codes.columns, len(rows)), card.upload(rows.astype(np.int64, copy=False))
    card.launch(take_rows, _Taking(memory=codes.memory, stride=codes.stride, rows=numbers, output=_output(card, taken)))
    card.release(numbers)
    card.release(codes.memory)
    return taken
