"""Write two tables of made-up customers for `make demo`, as a spreadsheet on Windows in Europe would save them."""

import csv
import datetime as dt
import math
import random
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER = ["customer", "joined", "plan", "country", "postcode", "monthly fee", "usage", "complaints", "autopay", "left"]
FEES = {"basic": 19, "plus": 39, "pro": 79}


def customers(n_rows: int, seed: int) -> Iterator[list[str]]:
    draw = random.Random(seed)
    for number in range(n_rows):
        days, plan, usage = draw.randrange(1500), draw.choice(list(FEES)), draw.betavariate(2, 2)
        fee, complaints, autopay = FEES[plan] * draw.uniform(0.8, 1.3), int(draw.expovariate(0.8)), draw.random() < 0.6
        risk = 0.9 * complaints - 5 * usage - 1.2 * autopay - days / 700 + 4 * fee / FEES[plan] - 1.5
        yield [
            f"C{seed}{number:05}",
            f"{dt.date(2025, 6, 30) - dt.timedelta(days):%d/%m/%Y}",
            plan,
            draw.choice(["DK", "DE", "NA", "NL"]),
            draw.choice(["01067", "04109", "20095", "80331"]),
            f"{fee:.2f} €".replace(".", ","),
            "n/a" if draw.random() < 0.04 else f"{usage:.0%}",
            str(complaints),
            "TRUE" if autopay else "FALSE",
            "yes" if draw.random() < 1 / (1 + math.exp(-risk)) else "no",
        ]


def write_samples(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, n_rows, seed, width in (("customers.csv", 3000, 1, len(HEADER)), ("new.csv", 200, 2, len(HEADER) - 1)):
        with open(folder / name, "w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";").writerows(row[:width] for row in [HEADER, *customers(n_rows, seed)])


if __name__ == "__main__":
    write_samples(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))
