"""Coverage and width of the default model's 90% intervals: `python -m benchmarks.intervals --data FOLDER`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.tables import Split, real
from benchmarks.timing import print_header, print_row
from stagewise import GBMRegressor


def measure(split: Split) -> list[str]:
    """The constant widths are chosen on the test rows themselves, which no real method could do."""
    model, y = GBMRegressor(n_jobs=2).fit(split.X, split.y), split.y_test
    (lower, upper), errors = model.predict_interval(split.X_test).T, np.abs(y - model.predict(split.X_test))
    is_covered, widths = (lower <= y) & (y <= upper), upper - lower
    thirds = [is_covered[rows].mean() for rows in np.array_split(np.argsort(widths), 3)]
    ratios = [widths.mean() / (2 * np.quantile(errors, share)) for share in (is_covered.mean(), 0.9)]
    shown = " / ".join(f"{each:.0%}" for each in thirds)
    return [f"{is_covered.mean():.1%}", shown, f"{widths.mean():.4g}", *(f"{each:.2f}" for each in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet files, with an index.json")
    parser.add_argument("--only", nargs="+", help="names of tables")
    arguments = parser.parse_args()
    widths = "Mean width", "Over a constant width of equal coverage", "Over one of just 90%"
    print_header("Table", "Covered", "By third, narrowest first", *widths)
    for split in real(arguments.data, 0 if arguments.only else 10_000):
        if not split.n_classes and split.name in (arguments.only or [split.name]):
            print_row(split.name, *measure(split))


if __name__ == "__main__":
    main()
