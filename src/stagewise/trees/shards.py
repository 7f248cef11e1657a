"""Rows in this process's memory, as the CPU's kernels see them.

A shard is a run of training rows and a run of validation rows. It keeps its row numbers in an order in
which every node is one segment. Rows that a tree is not fitted on (unsampled or validation) are its
*passengers*: they have segments of their own, and are only routed once the tree is complete.
"""

from stagewise.runtime.memory import Int32, Pair, Span, Struct, UInt8, UInt16
from stagewise.runtime.team import Crew
from stagewise.trees.layout import Column, Feature, Sweep
from stagewise.trees.scan import Search
from stagewise.trees.state import Growth


class Segment(Struct):
    start: int
    stop: int


class Shard(Struct):
    first_training: int
    stop_training: int
    first_validation: int
    order: Span[Int32]
    segments: Span[Segment]  # by node
    passengers: Span[Segment]


class Pending(Struct):
    """A request of the job in hand."""

    request: int
    n_rows: int
    first_tile: int  # of a large node
    tile_rows: int


class Scratch(Struct, own_cache_line=True):
    """One thread's working memory."""

    search: Search

    # The tile in hand.
    n_rows: int
    n_ahead: int
    rows: Span[Int32]  # its own, then those of the next tile
    stride: int
    is_packed: bool  # its cells are single words, and are added to `packed_target`
    cells: Span[Pair]  # by output, then row
    stripe_start: int  # of the stripe that `words` is from
    words: Span[int]  # by word, then row
    classes: Span[Int32]  # by row
    has_class: Span[UInt8]

    # The sweep in hand, and what it prefetches.
    target: Span[Pair]
    packed_target: Span[int]
    upcoming: Span[Int32]
    next_stripe: int
    next_row_bytes: int
    next_slopes: int
    next_slope_bytes: int

    raw: Span[Pair]  # by output: one sweep's cells, zero between uses
    partials: Span[Pair]  # by large node, then output: every sweep's cells for this thread's share of the rows
    unkept: Span[Pair]  # room for one feature's cells, twice over
    spare_rows: Span[Int32]
    sides: Span[int]  # a bit for each row of the segment being split, 32 to a word
    spread: Span[UInt8]  # by row: one listed column; zero between uses
    goes_left: Span[UInt8]  # by code; zero between uses


class Shards(Struct):
    growth: Growth
    crew: Crew
    shards: Span[Shard]
    scratch: Span[Scratch]

    n_rows: int  # training rows, then validation rows
    n_training: int
    narrow: Span[UInt8]
    wide: Span[UInt16]
    columns: Span[Column]  # by feature
    listed_rows: Span[Int32]  # column by column
    listed_codes: Span[UInt8]
    list_starts: Span[int]  # by sweep, then row
    list_cells: Span[Int32]
    stripes: Span[int]
    features: Span[Feature]
    sweeps: Span[Sweep]
    lanes: Span[Sweep]  # the sweeps, with each word cut into its lanes
    part_starts: Span[int]
    n_cells: int
    n_raw_cells: int
    pool: Span[Pair]  # histograms, cumulative unless listed: by slot, feature, output and cell

    # By output, then row. The tree in hand fits the outputs from `first_output` on.
    first_output: int
    unit_hessians: bool
    slopes: Span[float]  # for each training row, the gradient and then, unless it is 1, the hessian
    classes: Span[Int32]  # if not empty, each row's only output with a gradient; `slopes` then holds just that
    scores: Span[float]
    leaves: Span[Int32]  # if not empty, a finished tree writes each row's leaf here and leaves the scores alone

    # Row sampling: a row is kept if its factor is not 0 or, without factors, if its hash is below the threshold.
    row_factors: Span[float]
    row_numbers: Span[Int32]  # which are hashed; empty unless these are only some of the training rows
    sample_key: int
    sample_threshold: int

    # Threads share out a small node's features, and a large node's rows.
    small_node_rows: int
    packs_large_nodes: bool
    n_small: int
    small: Span[Pending]
    n_large: int
    large: Span[Pending]  # as many as one job may take
    n_tiles: int
    partial_starts: Span[int]  # by large node, then thread: in that thread's `partials`, or NONE

    # Kernels.
    advance: int
    plant_shard: int
    partition_shard: int
    finish_shard: int
    split_segment: int
    gather: int
    sum_some: int
    sum_tile: int
    scan_lane: int
    scan_part: int
