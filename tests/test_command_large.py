"""`fit` on streamed Parquet files and on a `LocalCluster`, against the same command on a table in memory."""

import datetime as dt
import decimal
import gzip
import itertools
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import LocalCluster

import stagewise
from stagewise.boosting.journal import Journal
from stagewise.cli import held_out, placing, scheduling, surveying
from stagewise.cli.reading import records
from tests.command_support import QUICK, as_csv, command, houses, write

N_ROWS, ENDS = 600, (0, 250, 250, 260, 600)
STREAMED = ["--memory-budget", "8kB"]
COMMON = ["--weight", "w", "--ignore", "event,kind,grade", "--number", "share"]


def awkward_table():
    """Each text column has rows that a batch would read otherwise if it saw only them."""
    draw, rows = np.random.default_rng(0), np.arange(N_ROWS)
    is_early, a, b = rows % 250 < 5, *draw.integers(1, 10, (2, N_ROWS))

    def texts(early, late):
        return [(early if first else late).format(*pair) for first, *pair in zip(is_early, a, b, strict=True)]

    x = draw.normal(size=N_ROWS).astype(np.float32)
    y = x + a + b / 2 + (rows % 3 == 0)
    return pa.table(
        {
            "id": rows,
            "x": pa.array(x, mask=rows % 11 == 0),
            "huge": pa.array(np.where(is_early, 2**60 + a, b), mask=rows % 13 == 0),
            "price": [decimal.Decimal(int(each)) / 10 for each in b],
            "flag": pa.array(a > 4, mask=rows % 17 == 0),
            "when": [dt.datetime(2024, 1, int(each), tzinfo=dt.UTC) for each in a],
            "clock": [dt.time(int(each)) for each in b],
            "nothing": pa.nulls(N_ROWS, pa.string()),
            "comma": texts("{},5", "{},{}00"),
            "day": texts("2{}/0{}/2024", "0{}/0{}/2024"),
            "share": texts("{}%", "{}"),
            "plain": texts("NA", "{}.{}5"),
            "word": [None if first else ["-", " red", "blue"][row % 3] for row, first in enumerate(is_early)],
            "code": texts("0{}", "{}"),
            "query": rows // 10,
            "exposure": 1.0 + a,
            "w": np.where(rows % 19 == 0, 0.0, b),
            "event": b > 2,
            "kind": pa.array(np.array(["low", "mid", "high"])[a // 4], mask=rows % 29 == 0),
            "grade": a // 3,
            "y": pa.array(y + 5, mask=rows % 23 == 0),
        }
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("parts"), awkward_table()
    for number, (start, stop) in enumerate(itertools.pairwise(ENDS)):
        part = table[start:stop]
        if number == 2:  # another order, and another type
            part = part.set_column(1, "x", part["x"].cast(pa.float64())).select(part.column_names[::-1])
        pq.write_table(part, folder / f"{number}.parquet", row_group_size=100)
    write(folder / "_SUCCESS", "")
    return folder


@pytest.fixture(autouse=True)
def small_batches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(records, "rows_at_once", lambda width: 130)
    monkeypatch.setattr(surveying, "_CELLS_AT_ONCE", 8 * N_ROWS)


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, processes=True, **options) as cluster:
        cluster.wait_for_workers(2, timeout=60)
        yield cluster.scheduler_address


def closed_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{unused.getsockname()[1]}"


def assert_same_as_in_memory(arguments, extra, words):
    expected = command("fit", *arguments, "-o", "memory.sgw", "--json")
    found = command("fit", *arguments, *extra, "-o", "other.sgw", "--json")
    unequal = {"seconds": 0, "model": 0}
    assert found.json | unequal == expected.json | unequal
    assert Path("other.sgw").read_bytes() == Path("memory.sgw").read_bytes()
    assert words in found.err
    assert words not in expected.err
    return expected, found


CASES = {
    "regression": ["-t", "y", *COMMON, *QUICK, "--categorical", "price", "--missing", "blue"],
    "classes": ["-t", "kind", "--ignore", "y", "--number", "share", *QUICK, "--holdout", "--group", "query"],
    "roles": ["-t", "y", *COMMON, *QUICK, "--loss", "poisson", "--exposure", "exposure", "--time", "when", "--holdout"],
}


@pytest.mark.parametrize("case", CASES)
def test_a_stream_gives_the_same_file_summary_and_notes(files, case):
    expected, found = assert_same_as_in_memory([files, *CASES[case]], STREAMED, "streamed")
    notes = [{line for line in each.err.splitlines() if line.startswith("Note")} for each in (expected, found)]
    assert notes[0] == notes[1]
    assert any("like an id" in note for note in notes[0])


def test_the_automatic_recipe_streams(tmp_path):
    pq.write_table(pa.Table.from_pylist(list(houses())).select(["town", "area", "price"]), "houses.parquet")
    expected, _ = assert_same_as_in_memory(["houses.parquet", "-t", "price"], ["--memory-budget", "1MiB"], "streamed")
    assert "that the fit held out" in expected.json["held_out"]["origin"]


@pytest.mark.parametrize(
    "options", [["-t", "grade", "--task", "ranking", "--group", "query"], ["-t", "y", "--event", "event"]]
)
def test_large_files_stream_unasked_even_where_the_loss_compares_rows(files, options, monkeypatch):
    arguments = ["fit", files, *options, "--number", "share", *QUICK]
    assert command(*arguments, "-o", "memory.sgw").code == 0
    command(*arguments, *STREAMED, "-o", "m.sgw").failed(3, "compares rows", "raise --memory-budget to")
    monkeypatch.setattr(placing, "_MOST_CELLS_LOADED", 1000)
    assert "streamed" in command(*arguments, "-o", "m.sgw").err
    assert Path("m.sgw").read_bytes() == Path("memory.sgw").read_bytes()


def test_what_needs_memory_is_loaded_unless_a_stream_is_demanded(files, monkeypatch):
    monkeypatch.setattr(placing, "_MOST_CELLS_LOADED", 1000)
    arguments = ["fit", files, "-t", "y", *COMMON, "--rounds", 2, "--method", "forest", "-o", "m.sgw"]
    command(*arguments).failed(0, "loaded whole, since --method forest")
    command(*arguments, *STREAMED).failed(2, "--method forest needs the table in memory", "--memory-budget")


def test_scores_and_the_report_say_when_they_are_from_a_sample(files, monkeypatch):
    monkeypatch.setattr(held_out, "_MOST_ROWS_SAMPLED", 60)
    arguments = ["fit", files / "3.parquet", "-t", "y", *COMMON, *QUICK, "--test", files / "0.parquet", "--json"]
    expected = command(*arguments, "-o", "memory.sgw").json["held_out"]
    found = command(*arguments, *STREAMED, "-o", "m.sgw", "--report", "r.html").json["held_out"]
    sample = f"a sample of 60 of the {expected['rows']} rows"
    assert found["origin"].startswith(sample)
    assert sample in Path("r.html").read_text()
    assert found["scores"][0]["value"] == pytest.approx(expected["scores"][0]["value"], rel=0.3)
    first, second = (
        command("predict", name, files, "--number", "share", "--interval", 0.8) for name in ("m.sgw", "memory.sgw")
    )
    assert first.rows == second.rows
    assert len(first.rows) == N_ROWS


def test_a_fault_in_a_streamed_column_is_named_with_its_row():
    pq.write_table(pa.table({"x": [*map(str, range(299)), "oops"], "y": np.arange(300.0)}), "a.parquet")
    command("fit", "a.parquet", "-t", "y", "-o", "m.sgw", *STREAMED).failed(3, "a.parquet, row 300, column 'x'")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (STREAMED, "needs Parquet files, and a.csv is not one"),
        (["--set", "memory_budget=100"], "needs Parquet files"),
        (["--memory-budget", "much"], "such as 500MB"),
        (["--memory-budget", "0"], "such as 500MB"),
        ([*STREAMED, "--set", "leaf=linear"], "leaf=linear needs the table in memory"),
        ([*STREAMED, "--scheduler", ""], "would be ignored"),
        (["--checkpoint", "c", "--method", "forest"], "--checkpoint cannot"),
        (["--checkpoint", "a.csv"], "also an input"),
    ],
)
def test_wrong_options(options, words):
    write(Path("a.csv"), as_csv(houses()))
    command("fit", "a.csv", "-t", "price", "-o", "m.sgw", *options).failed(2, words)


def test_a_folder_stands_for_its_parquet_files():
    for name in ("d/year=1/a.parquet", "d/year=2/a.parquet", "d/_temporary/a.parquet", "d/.a.parquet"):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        pq.write_table(pa.table({"x": [1, 2, 3]}), name)
    found = command("inspect", "d", "--json")
    assert found.json["rows"] == 6
    assert "'year' in its folders' names are not read" in found.err
    os.mkdir("d/_delta_log")
    command("inspect", "d").failed(3, "Delta table")
    command("inspect", "d/_delta_log").failed(3, "folder without .parquet files")


def test_a_checkpoint_resumes_to_the_same_file(files, monkeypatch):
    arguments, note, grown = [files, *CASES["regression"]], Journal.note, []

    def interrupt_once(self, run, index, round):
        grown.append(index)
        if len(grown) == 6:
            raise KeyboardInterrupt
        note(self, run, index, round)

    monkeypatch.setattr(Journal, "note", interrupt_once)
    assert command("fit", *arguments, "--checkpoint", "c", "-o", "m.sgw").code == 130
    command("fit", *arguments, "--seed", 1, "--checkpoint", "c", "-o", "m.sgw").failed(3, "give --checkpoint another")
    assert_same_as_in_memory(arguments, ["--checkpoint", "c"], "Resuming from c")
    assert grown == [0, 1, 2, 3, 4, 5, 5, 6, 7]
    assert not os.path.exists("c")


@pytest.mark.parametrize("case", ["regression", "classes"])
def test_a_cluster_gives_the_same_file(files, cluster, case):
    _, found = assert_same_as_in_memory([files, *CASES[case]], ["--scheduler", cluster], "on 2 workers")
    assert "column 'share': read" in found.err  # which a worker noted


def test_workers_are_called_directly_only_if_they_answer(cluster):
    with scheduling.connected(cluster) as place:
        place._await_workers()
        assert place._reaches_workers()
        place._workers.append(f"tcp://{closed_address()}")
        assert not place._reaches_workers()


def test_a_process_of_its_own_trains_on_a_cluster(cluster):
    numbers = np.arange(200)
    pq.write_table(pa.table({"file_row_number": numbers % 7, "y": numbers % 7 + numbers / 100}), "a.parquet")
    arguments = ["fit", "a.parquet", "-t", "y", *QUICK, "-o"]
    assert command(*arguments, "memory.sgw").code == 0
    paths = {"PYTHONPATH": str(Path(stagewise.__file__).parents[1])}
    process = [sys.executable, "-m", "stagewise", *arguments, "m.sgw", "--scheduler", cluster]
    subprocess.run(process, check=True, timeout=120, env=os.environ | paths)
    assert Path("m.sgw").read_bytes() == Path("memory.sgw").read_bytes()


def test_input_that_workers_cannot_read_is_refused(files, cluster, monkeypatch):
    options = ["-t", "y", "-o", "m.sgw", "--scheduler", cluster]
    command("fit", write(Path("a.csv"), "x,y\n1,2\n"), *options).failed(2, "--scheduler needs Parquet", "a.csv")
    content = (files / "0.parquet").read_bytes()
    command("fit", write(Path("a.gz"), gzip.compress(content)), *options).failed(2, "a.gz is packed")
    command("fit", files, *options).failed(3, "column 'share'")

    view = scheduling.Cluster._check_workers

    def hiding(self):  # the file goes once this process has seen it
        run = self._client.run
        self._client.run = lambda *given: os.remove("a.parquet") or run(*given)
        view(self)

    monkeypatch.setattr(scheduling.Cluster, "_check_workers", hiding)
    command("fit", write(Path("a.parquet"), content), *options).failed(3, "worker tcp://127.0.0.1", "cannot read")


def test_no_scheduler_and_no_dask_are_named(files, monkeypatch):
    address = closed_address()
    monkeypatch.setattr(scheduling, "_SECONDS_TO_CONNECT", 0.3)
    arguments = ["fit", files, "-t", "y", "-o", "m.sgw", "--scheduler", address]
    command(*arguments).failed(2, f"no Dask scheduler answers at {address}")
    monkeypatch.setitem(sys.modules, "distributed", None)
    command(*arguments).failed(2, 'pip install ".[dask]"')
