"""A batch's numbers get the codes of a plain search, whatever their edges."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from stagewise.data.binning import ColumnBins
from stagewise.data.coding import TILE
from stagewise.data.derived_coding import Coding
from stagewise.data.grids import make_grids
from stagewise.data.table import Table

LARGEST, rng = np.finfo(float).max, np.random.default_rng(0)
USUAL = {
    "normal": rng.normal(size=25_400),
    "skewed": np.exp(2 * rng.normal(size=25_400)),
    "even": rng.random(25_400),
    "heavy tails": rng.standard_cauchy(25_400),
    "timestamps": 1.8e9 + 1e7 * rng.random(25_400),
}
EDGES = {name: np.sort(values)[50::100] for name, values in USUAL.items()} | {
    "far clusters": np.sort(np.append(rng.random(127), 1e9 + rng.random(127))),
    "every size": np.concatenate([[-np.inf, -LARGEST], -np.logspace(300, -300, 99), np.logspace(-300, 300, 99)]),
    "the ends": np.array([-np.inf, -LARGEST, 0, LARGEST, np.inf]),
    "subnormal": np.arange(-100, 100) * 5e-324,
    "neighbours": 1 + np.arange(254) * 2.0**-52,
    **{f"{count} edges": np.arange(count) + 0.5 for count in range(8)},
}


@pytest.mark.parametrize("name", EDGES)
def test_codes_are_those_of_a_search(name):
    edges = EDGES[name]
    with np.errstate(over="ignore"):
        near = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf), edges[1:] / 2 + edges[:-1] / 2]
    values = np.concatenate(
        [*near, [np.nan, np.inf, -np.inf, 0.0, -0.0, LARGEST, -LARGEST], USUAL["heavy tails"][:999]]
    )
    coding, table = Coding([ColumnBins(edges)] * 2), Table(len(values), [values] * 2)
    [tile] = coding.tiles(table, 1)
    for column in 0, 1:
        for start in range(0, len(values), TILE):
            own = values[start : start + TILE]
            coding.kernel(table).call(tile.address, column, start, len(own))
            assert_array_equal(tile.codes[: len(own)], (edges.searchsorted(own) + 1) * (own == own))


def test_usual_columns_have_grids_and_crowded_ones_do_not():
    made = make_grids([ColumnBins(EDGES[name]) for name in [*USUAL, "far clusters"]])
    assert made.grids["is_usable"].tolist() == [True] * len(USUAL) + [False]
