"""Our speed over the fastest peer's, cell by cell. Each cell changes one thing of the base case: two classes,
50,000 x 24 mixed float32 columns in C order, 100 rounds of 31 leaves, two threads; and 30,000 rows to predict.
"""

import argparse
import re
import statistics
import tempfile
import warnings
from pathlib import Path

from benchmarks.libraries import OURS
from benchmarks.matrix import calls, features, inputs, shapes
from benchmarks.matrix.race import Conditions, Result, race
from benchmarks.timing import print_header, print_row, show_time

_COLUMNS = OURS, "fastest peer", "lead", "test loss: ours / that peer's"


def _print_result(result: Result) -> None:
    times = show_time(result.seconds), f"{result.peer} {show_time(result.peer_seconds)}"
    print_row(result.name, *times, f"{result.lead:.2f}x", " / ".join(f"{each:.4f}" for each in result.test_losses))


def _summarise(results: list[Result]) -> None:
    fits = [each for each in results if each.name.startswith("fit")]
    print(f"\n{sum(each.lead < 1 for each in results)} of {len(results)} cells are slower than the fastest peer.")
    beside_histograms = [each for each in fits if each.group != features.EXACT_PEERS]
    for words, own in ("fit cells", fits), ("of them that are not beside exact trees", beside_histograms):
        if own:
            mean = statistics.geometric_mean(each.lead for each in own)
            print(f"Geometric mean of the {len(own)} {words}: {mean:.2f}x.")
    print_header("The worst cells", *_COLUMNS)
    for result in sorted(results, key=lambda each: each.lead)[:10]:
        _print_result(result)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="a regular expression, sought in 'group/cell'")
    parser.add_argument("--turns", type=int, default=3, help="how often we and the closest peers are timed")
    parser.add_argument("--rows", type=float, default=1.0, metavar="SHARE", help="scales the training tables")
    parser.add_argument("--cpu-time", action="store_true", help="CPU time on one thread, for a busy machine")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as folder:
        conditions = Conditions(Path(folder), options.turns, options.rows, options.cpu_time)
        for cell in (cell for part in (calls, inputs, shapes, features) for cell in part.cells(conditions)):
            if re.search(options.only, f"{cell.group}/{cell.name}", re.IGNORECASE):
                if not results or results[-1].group != cell.group:
                    print_header(cell.group, *_COLUMNS)
                results.append(race(cell, conditions))
                _print_result(results[-1])
    if not results:
        parser.error(f"no cell matches {options.only!r}")
    _summarise(results)


if __name__ == "__main__":
    main()
