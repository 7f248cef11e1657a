"""Columns of labels."""

import re
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stagewise.cli.problems import counted, shown
from stagewise.cli.reading.column import Column
from stagewise.cli.reading.names import tidy
from stagewise.cli.reading.numbers import split_number
from stagewise.cli.reading.words import are_codes, are_truths, truth_of

_NUMERAL = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?")


def _as_number(text: str) -> Decimal | None:
    return Decimal(text.replace(",", ".")) if _NUMERAL.fullmatch(text) else None


class LabelColumn(Column):
    """At `fit`: the labels are the texts, tidied."""

    def read(self, cells: Any) -> Any:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        return super().read(cells)

    def _find_gaps(self, texts: Sequence[str]) -> set[str]:
        has_suspects = any(map(self._gaps.among_numbers, filter(None, texts)))
        blanks = [""] * bool(self._codes.null_count)
        return self._gaps.among_labels([*texts, *blanks], self._gaps_among_numbers() if has_suspects else ())

    def _gaps_among_numbers(self) -> set[str]:
        """How the head of the file spells a missing number."""
        found: set[str] = set()
        for position in range(len(self.source.names)):
            cells = {tidy(row[position]) for row in self.source.head if position < len(row)}
            gaps = set(filter(self._gaps.among_numbers, cells))
            if gaps - {""} and cells - gaps and all(map(split_number, cells - gaps)):
                found |= gaps
        return found

    def _parse(self, texts: Sequence[str]) -> list[Any]:
        return list(texts)

    def _spread(self, values: list[Any]) -> Any:
        labels = pa.array(values, pa.string()).dictionary_encode()
        return pa.chunked_array([pa.DictionaryArray.from_arrays(labels.indices.take(self._codes), labels.dictionary)])


class KnownLabelColumn(LabelColumn):
    """After `fit`: a text is the label that the model knows, if it is only another spelling of exactly one."""

    labels: Sequence[str]
    refuses_unseen = False
    _n_unseen, _first_unseen = 0, ""

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[str], Hashable], dict[Hashable, str | None]]]:
        keys: list[Callable[[str], Hashable]] = [str, tidy, lambda text: tidy(text).casefold(), _as_number]
        indexes = []
        for key in keys + [truth_of] * (are_truths(self.labels) or set(self.labels) == {"0", "1"}):
            index: dict[Hashable, str | None] = {}
            for label in self.labels:
                found = key(label)
                index[found] = None if found in index else label  # two candidates are no match
            indexes.append((key, index | {None: None}))
        return indexes

    @cached_property
    def _known(self) -> set[str]:
        return set(self.labels)

    def _match(self, text: str) -> str | None:
        if text in self._known:
            return text
        for key, index in self._indexes:
            if (label := index.get(key(text))) is not None:
                if key is _as_number and label.startswith("0") and len(label) > len(text):
                    self._note("some codes have lost their leading zeros, and are read as the codes that have them.")
                return label
        return None

    def _find_gaps(self, texts: Sequence[str]) -> set[str]:
        gaps = {text for text in texts if self._gaps.among_numbers(text)}
        gaps = {text for text in gaps if text.casefold() in self._gaps.added or self._match(text) is None}
        if (
            "NA" in gaps
            and "na" not in self._gaps.added
            and are_codes(self.labels)
            and not (self._earlier and self._earlier.n_gaps)
        ):
            gaps.remove("NA")
        return gaps

    def _parse(self, texts: Sequence[str]) -> list[Any]:
        labels = list(map(self._match, texts))
        if unseen := [text for text, label in zip(texts, labels, strict=True) if label is None]:
            if self.refuses_unseen:
                raise self._problem(unseen[0], "is not among the labels that the model was fitted on.")
            self._n_unseen, self._first_unseen = (
                self._n_unseen + len(self._rows_of(unseen)),
                self._first_unseen or unseen[0],
            )
        return [text if label is None else label for text, label in zip(texts, labels, strict=True)]

    def finish(self) -> None:
        if self._n_unseen:
            example = shown(self._first_unseen)
            self._note(f"the model has not seen the label in {counted(self._n_unseen, 'row')}, such as {example}.")
