"""Running the command in this process, and small tables for it."""

import contextlib
import csv
import datetime as dt
import io
import json
import random
import sys
from typing import NamedTuple
from unittest import mock

from stagewise.cli.running import run

QUICK = ["--rounds", "8", "--set", "min_samples_leaf=3"]
TOWNS = ["Køge", "São Paulo", "Paris, TX", "Zürich"]


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.code == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def column(self, name="prediction", kind=float):
        return [kind(row[name]) for row in self.rows]

    def failed(self, code, *words):
        assert self.code == code, self.err
        for word in words:
            assert word in self.err


def command(*arguments, stdin=b""):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        code = run(list(map(str, arguments)))
    return Outcome(code, out.buffer.getvalue().decode(), err.getvalue())


def houses(n_rows=80, seed=0):
    """Records in which every column moves the price."""
    draw = random.Random(seed)
    for number in range(n_rows):
        row = {
            "zip": draw.choice(["01234", "90210", "00501"]),
            "town": draw.choice(TOWNS),
            "country": draw.choice(["NA", "DK", "US", None]),
            "area": None if number % 9 == 4 else round(draw.uniform(30, 2500), 2),
            "balance": round(draw.uniform(-50, 50), 1),
            "rate": round(draw.uniform(0, 0.3), 3),
            "built": dt.date(2020, 1, 1) + dt.timedelta(draw.randrange(1500)),
            "member": draw.random() < 0.5,
        }
        price = (row["area"] or 0) * 40 + TOWNS.index(row["town"]) * 3e4 + row["balance"] * 900 + row["rate"] * 3e5
        price += (row["zip"] == "01234") * 7e4 + (row["country"] == "NA") * 7e4 + row["member"] * 7e4
        yield row | {"price": round(price + (row["built"].year - 2019) * 3e4)}


def as_csv(records, delimiter=",", gap="", line_end="\n", **formats):
    """`formats` gives a function for a column's cells."""
    records, text = list(records), io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end)
    writer.writerow(records[0])
    for row in records:
        writer.writerow(gap if cell is None else formats.get(name, str)(cell) for name, cell in row.items())
    return text.getvalue()


def write(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
