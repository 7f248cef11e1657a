"""What `LocalShards` is built from: the kernels of its sweeps, its shards, and each thread's working memory."""

import itertools

import numpy as np

from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import zeros
from stagewise.runtime.moves import N_PAIRS
from stagewise.trees import direct, histogram, level_scan, listed, scan, sweep
from stagewise.trees.categories import search_category
from stagewise.trees.grower import Grower
from stagewise.trees.layout import STRIPE_WORDS, Layout, cut_into_lanes
from stagewise.trees.shards import Scratch, Segment, Shard
from stagewise.trees.state import MAX_SET_LEVELS, Split


def equip(layout: Layout, packs: bool, search_word: kernel | None, draws: bool) -> tuple[np.ndarray, np.ndarray]:
    """The layout's sweeps and lanes with their kernels. Growers that work side by side share them."""
    if (use := (packs, search_word, draws)) in layout.equipped:
        return layout.equipped[use]
    sweeps = layout.sweeps.copy()
    for each in sweeps:
        is_listed, n_lanes = each["is_listed"], int(each["n_lanes"])
        each["add_tile"] = (listed.add_listed if is_listed else sweep.add_word if n_lanes else sweep.add_wide).address
        each["scan"] = (listed.scan_listed if is_listed else histogram.scan_sweep).address
        if search_word and (n_lanes or (is_listed and draws)):
            each["search_directly"] = (search_word if n_lanes else direct.search_lists).address
        if n_lanes:
            shape = n_lanes, int(each["row_words"])
            each["add_cells"] = sweep.add_cells(*shape, False).address
            each["add_packed_cells"] = sweep.add_cells(*shape, packs).address
    return layout.equipped.setdefault(use, (sweeps, cut_into_lanes(sweeps, layout.features)))


def make_shards(n_training: int, n_rows: int, n_shards: int, n_nodes: int) -> list[Shard]:
    training = itertools.pairwise(n_training * shard // n_shards for shard in range(n_shards + 1))
    validation = itertools.pairwise(
        n_training + (n_rows - n_training) * shard // n_shards for shard in range(n_shards + 1)
    )
    orders, shards = zeros(n_rows, np.int32), []
    for (first, stop), (first_validation, stop_validation) in zip(training, validation, strict=True):
        order, orders = np.split(orders, [stop - first + stop_validation - first_validation])
        shards.append(
            Shard(
                first_training=first,
                stop_training=stop,
                first_validation=first_validation,
                order=order,
                segments=zeros(n_nodes, Segment.dtype),
                passengers=zeros(n_nodes, Segment.dtype),
            )
        )
    return shards


def make_scratch(
    grower: Grower, layout: Layout, longest_shard: int, n_rows: int, tile_rows: int, most_large: int
) -> Scratch:
    n_outputs, by_class = grower.settings.n_outputs, grower.settings.by_class
    most_cells = max(int(layout.features["n_cells"].max()), BYTE_CODES)
    is_symmetric, has_categories = grower.settings.is_symmetric, layout.features["is_category"].any()
    best_unbounded_cut = scan.best_shared_cut if n_outputs > 1 else scan.best_free_cut

    def cells(length: int) -> np.ndarray:
        return zeros((n_outputs * length, 2), np.int64)

    search = scan.Search(
        growth=grower.growth,
        best_cut=scan.best_bounded_cut if grower.settings.has_bounds else best_unbounded_cut,
        is_free=not (grower.settings.has_bounds or n_outputs > 1 or is_symmetric),
        offer_best_cut=0 if is_symmetric else scan.offer_best_cut,
        search_category=search_category if has_categories and not is_symmetric else 0,
        n_outputs=n_outputs,
        outputs=np.arange(n_outputs, dtype=np.int64),
        candidates=zeros(grower.n_answers, Split.dtype),
        left_sums=cells(grower.n_answers),
        ranks=zeros(MAX_SET_LEVELS + most_cells, np.int64),
        codes_in_use=zeros(BYTE_CODES, np.uint8),
        places=zeros(n_rows * bool(len(layout.list_starts)), np.int32),
        ordered=cells(MAX_SET_LEVELS + N_PAIRS),
    )
    if is_symmetric:
        search.assign(
            add_gains=level_scan.add_gains(grower.settings.has_bounds or n_outputs > 1),
            search_level_feature=level_scan.search_level_feature,
            search_category=level_scan.search_level_category if has_categories else 0,
            gains=zeros(BYTE_CODES, np.float64),
            pooled=zeros(3 * most_cells, np.float64),
        )
    return Scratch(
        search=search,
        rows=zeros(2 * tile_rows, np.int32),
        words=zeros(STRIPE_WORDS * tile_rows, np.int64),
        cells=zeros((tile_rows, 2), np.int64) if by_class else cells(tile_rows),
        classes=zeros(tile_rows * by_class, np.int32),
        has_class=zeros(n_outputs, np.uint8),
        raw=cells(int(layout.sweeps["n_raw_cells"].max())),
        partials=cells(most_large * layout.n_raw_cells),
        unkept=cells(2 * (most_cells + N_PAIRS)),
        sides=zeros(longest_shard // 32 + 1, np.int64),
        spare_rows=zeros(longest_shard, np.int32),
        spread=zeros(n_rows * bool(len(layout.list_starts)), np.uint8),
        goes_left=zeros(most_cells, np.uint8),
    )
