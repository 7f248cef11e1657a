"""The whole `fit` call, with each library's test loss."""

import statistics
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from benchmarks.libraries import OURS, REFERENCE, Settings, build
from benchmarks.tables import Split
from benchmarks.timing import lead, medians, print_header, print_row, show_time


def compare_fits(
    title: str, cases: Iterable[tuple[Split, int]], libraries: Sequence[str], n_turns: int, *, prepared: bool = True
) -> None:
    """`cases` are tables and leaves. Unless `prepared`, a library's time includes the conversion that it needs."""
    print_header(f"{title}: time (test loss over LightGBM's)", *libraries, "lead")
    leads = []
    for split, n_leaves in cases:
        models, calls = {}, {}
        for library in libraries:
            model, prepare = models[library] = build(library, Settings(n_leaves), split.n_classes, split.X)
            X, convert = (prepare(split.X), None) if prepared else (split.X, prepare)
            calls[library] = partial(_fit, model, X, split.y, convert)
        build(OURS, Settings(n_leaves, 1), split.n_classes, split.X)[0].fit(split.X, split.y)  # fill the compile cache
        seconds = medians(calls, n_turns, least_seconds=0.2)
        losses = {name: split.test_loss(model, prepare) for name, (model, prepare) in models.items()}
        leads.append(lead(seconds))
        cells = (f"{show_time(seconds[name])} ({losses[name] / losses[REFERENCE]:.3f})" for name in libraries)
        print_row(f"{split.name}, {n_leaves} leaves", *cells, f"{leads[-1]:.2f}x")
    print(
        f"\nLead over the fastest peer: geometric mean {statistics.geometric_mean(leads):.2f}x, least {min(leads):.2f}x"
    )


def _fit(model: Any, X: Any, y: Any, convert: Any) -> None:
    model.fit(convert(X) if convert else X, y)
