"""A fit on a Dask cluster, whose workers read the Parquet files themselves."""

import asyncio
import contextlib
import os
import zlib
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import stagewise
from stagewise.cli import allow_pandas
from stagewise.cli.placing import Place, parquet_sources
from stagewise.cli.problems import DataProblem, Problem, UsageProblem, counted, say
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.data import Data
from stagewise.cli.reading.source import Desk, pass_on_interrupt
from stagewise.cli.reading.unloaded import Piece, Streamed, Unloaded
from stagewise.cli.surveying import Seen, survey

_SECONDS_TO_CONNECT, _SECONDS_FOR_WORKERS, _SECONDS_TO_REACH_WORKERS = 10, 60, 2
_MOST_CELLS, _PIECES_A_WORKER = 1 << 24, 4
_FOOTER_BYTES = 1 << 16


@contextlib.contextmanager
def connected(address: str) -> Iterator["Cluster"]:
    allow_pandas()
    try:
        import dask.dataframe
        from distributed import Client
    except ImportError as error:
        raise UsageProblem(
            f'--scheduler needs the extra "dask" ({error}). In a clone, run: pip install ".[dask]"'
        ) from None
    if not address.strip():
        raise UsageProblem("--scheduler takes an address, such as tcp://10.0.0.5:8786.")
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise UsageProblem(f"--scheduler: no Dask scheduler answers at {address}. {error}") from None
    with client, dask.config.set({"dataframe.convert-string": False}):
        try:
            yield Cluster(client, address)
        except RuntimeError as error:  # as the library reports workers that keep dying
            pass_on_interrupt(error)
            raise Problem(f"The cluster at {address} failed: {error}") from None


class Cluster(Place):
    def __init__(self, client: Any, address: str) -> None:
        super().__init__(None, "")
        self._client, self._address, self._demand = client, address, "--scheduler"

    def streams(self, data: Data, n_columns: int) -> bool:
        super().streams(data, n_columns)
        for source in parquet_sources(data):
            if source.file != Path(source.name):
                raise UsageProblem(f"--scheduler needs plain Parquet files, and {source.name} is packed or piped.")
        self._paths = [str(source.file.absolute()) for source in parquet_sources(data)]
        self._await_workers()
        self._check_workers()
        self._client.direct_to_workers = self._reaches_workers()  # which halves the hops of every round
        return True

    def _await_workers(self) -> None:
        if not self._client.nthreads():
            say(f"Waiting for a worker at {self._address}.")
            try:
                self._client.wait_for_workers(1, _SECONDS_FOR_WORKERS)
            except TimeoutError:
                raise UsageProblem(f"--scheduler: the cluster at {self._address} has no workers.") from None
        self._workers = list(self._client.nthreads())

    def _check_workers(self) -> None:
        version, marks = _view(self._paths)
        try:
            views = self._client.run(_view, self._paths)
        except (ImportError, AttributeError) as error:
            raise UsageProblem(f"--scheduler: every worker needs stagewise {version} installed ({error}).") from None
        for worker, (own_version, own_marks) in views.items():
            if own_version != version:
                raise UsageProblem(f"--scheduler: the worker {worker} has stagewise {own_version}, not {version}.")
            for path, mark, own in zip(self._paths, marks, own_marks, strict=True):
                if own != mark:
                    fault = "cannot read" if own is None else "has another file at"
                    raise DataProblem(
                        f"The worker {worker} {fault} {path}. Every worker needs the same files at the same paths."
                    )

    def _reaches_workers(self) -> bool:
        """Behind a gateway or a tunnel, only the scheduler can."""

        async def greet() -> bool:
            greetings = asyncio.gather(*(self._client.rpc(worker).identity() for worker in self._workers))
            return all(
                each["type"] == "Worker" for each in await asyncio.wait_for(greetings, _SECONDS_TO_REACH_WORKERS)
            )

        try:
            return bool(self._client.sync(greet))
        except OSError:
            return False

    def survey(self, data: Data, names: Sequence[str], labels: Collection[str], n_rows: int) -> Iterator[Seen]:
        size = -(-len(names) // len(self._workers)) or 1
        groups = [names[first : first + size] for first in range(0, len(names), size)]
        jobs = [partial(_survey, self._paths, data.choices, group, labels, n_rows) for group in groups]
        for columns, notes in self.perform(jobs):
            for note in notes:
                data.desk.note(note.removeprefix("Note: "))
            yield from columns

    def perform(self, jobs: Sequence[Any]) -> list[Any]:
        from stagewise.cluster.tasks import explaining_losses, releasing

        with releasing() as futures, explaining_losses():
            futures += [self._client.submit(job, pure=False) for job in jobs]
            return self._client.gather(futures)

    def table(self, data: Data, columns: Sequence[Seen], is_kept: np.ndarray) -> Any:
        return _OnWorkers(super().table(data, columns, is_kept), is_kept, self, len(self._workers))

    def describe(self) -> str:
        return f"on {counted(len(self._workers), 'worker')} of {self._address}"

    def fit_settings(self, are_rows_apart: bool) -> dict[str, Any]:
        return {}


class _OnWorkers(Unloaded):
    def __init__(self, files: Streamed, is_kept: np.ndarray, cluster: Cluster, n_workers: int) -> None:
        super().__init__(files.schema, is_kept)
        self._files, self._cluster = files, cluster
        self._most_rows = min(_MOST_CELLS // self.num_columns, len(is_kept) // (_PIECES_A_WORKER * n_workers)) + 1

    def _pieces(self, names: Sequence[str]) -> Iterator[Piece]:
        return self._files.keeping(self._is_kept).pieces(names, self._most_rows)

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return iter(self._cluster.perform([piece.table for piece in self._pieces(names)]))

    def for_fit(self) -> Any:
        import dask.dataframe

        parts = [dask.delayed(partial(_read_frame, piece), pure=False)() for piece in self._pieces(self.schema.names)]
        return dask.dataframe.from_delayed(parts, meta=_as_frame(self.schema.empty_table()), verify_meta=False)


def _as_frame(table: pa.Table) -> Any:
    """In Arrow's types, since NumPy's would round the huge integers of a column with gaps."""
    import pandas as pd

    return table.to_pandas(types_mapper=lambda kind: None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind))


def _read_frame(piece: Piece) -> Any:
    return _as_frame(piece.table().combine_chunks())


def _survey(
    paths: Sequence[str], choices: Choices, names: Sequence[str], labels: Collection[str], n_rows: int
) -> tuple[list[Seen], list[str]]:
    notes: list[str] = []
    with Desk(choices, 1, notes.append) as desk:
        return list(survey(Data(paths, (), desk), names, labels, n_rows)), notes


def _view(paths: Sequence[str]) -> tuple[str, list[tuple[int, int] | None]]:
    return stagewise.__version__, list(map(_mark, paths))


def _mark(path: str) -> tuple[int, int] | None:
    """The size, and a checksum of the end, where Parquet describes its content."""
    try:
        with open(path, "rb") as file:
            file.seek(max((size := file.seek(0, os.SEEK_END)) - _FOOTER_BYTES, 0))
            return size, zlib.crc32(file.read())
    except OSError:
        return None
