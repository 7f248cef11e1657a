"""Where a fit's rows lie: in memory, in their files, or on a cluster."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from stagewise.cli import settings
from stagewise.cli.options import Recipe, Scale
from stagewise.cli.problems import UsageProblem
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.records import Parquet
from stagewise.cli.reading.unloaded import Streamed
from stagewise.cli.surveying import Seen, survey

_MOST_CELLS_LOADED = 1 << 27  # a gibibyte as numbers, and a fit in memory takes about twice that
_SIZE = re.compile(r"(\d[\d_]{0,30}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)


class Place:
    """Columns are read here, and streamed if they are many or if there is a `budget`."""

    def __init__(self, budget: int | None, obstacle: str) -> None:
        self.budget, self._obstacle = budget, obstacle
        self._demand = "--memory-budget" if budget else ""

    def streams(self, data: Data, n_columns: int) -> bool:
        others = [source for source in data.sources if not isinstance(source, Parquet)]
        if self._demand and others:
            raise UsageProblem(f"{self._demand} needs Parquet files, and {others[0].name} is not one.")
        if self._demand or others:
            return not others
        is_large = sum(source.n_rows for source in parquet_sources(data)) * n_columns > _MOST_CELLS_LOADED
        if is_large and self._obstacle:
            data.desk.note(f"{data.name} is loaded whole, since {self._obstacle} needs the table in memory.")
        return is_large and not self._obstacle

    def survey(self, data: Data, names: Sequence[str], labels: Collection[str], n_rows: int) -> Iterator[Seen]:
        return survey(data, names, labels, n_rows)

    def table(self, data: Data, columns: Sequence[Seen], is_kept: np.ndarray) -> Any:
        schema = pa.schema([(each.name, each.type) for each in columns])
        readers = {each.name: each.readers for each in columns}
        return Streamed(parquet_sources(data), schema, readers, is_kept, data.desk.n_threads)

    def describe(self) -> str:
        return "streamed from disk"

    def fit_settings(self, are_rows_apart: bool) -> dict[str, Any]:
        """For a streamed fit. A loss that compares rows needs all their codes in memory, which is still far less."""
        return {"memory_budget": self.budget or (None if are_rows_apart else 1 << 62)}


def parquet_sources(data: Data) -> list[Parquet]:
    return cast(list[Parquet], data.sources)


@contextlib.contextmanager
def chosen(scale: Scale, recipe: Recipe, given: dict[str, Any]) -> Iterator[Place]:
    """Takes any memory_budget out of `given`, since only the fit of the whole table may have it."""
    if scale.memory_budget is not None and "memory_budget" in given:
        raise UsageProblem("memory_budget is given twice.")
    size, obstacle = given.pop("memory_budget", scale.memory_budget), settings.needs_memory(recipe, given)
    if size is not None and scale.scheduler is not None:
        raise UsageProblem("--memory-budget would be ignored with --scheduler, where the workers hold the rows.")
    for name, value in {"--memory-budget": size, "--scheduler": scale.scheduler}.items():
        if value is not None and obstacle:
            raise UsageProblem(f"{obstacle} needs the table in memory, so it cannot be used with {name}.")
    if scale.scheduler is None:
        yield Place(None if size is None else _read_size(size), obstacle)
    else:
        from stagewise.cli.scheduling import connected

        with connected(scale.scheduler) as cluster:
            yield cluster


def _read_size(text: str) -> int:
    if found := _SIZE.fullmatch(text.strip()):
        unit = (1024 if found[3] else 1000) ** " kmgt".index((found[2] or " ").lower())
        if size := int(float(found[1].replace("_", "")) * unit):
            return size
    raise UsageProblem(f"--memory-budget takes a size, such as 500MB or 2GiB, not {text!r}.")
