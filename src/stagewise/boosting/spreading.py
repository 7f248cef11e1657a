"""Setting up the holder for a table in parts: which rows make a block, and what each block is given."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from stagewise.boosting.block import Load, Setting
from stagewise.boosting.holder import Targets
from stagewise.boosting.plan import Plan
from stagewise.boosting.sites import Hosting, host_here, read_sources
from stagewise.boosting.spread import Placed, SpreadHolder
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BYTE_CODES, Codes
from stagewise.data.spread_codes import BlockCoding, Pieces, SpreadCodes, join_places
from stagewise.losses import Loss
from stagewise.runtime.team import Team
from stagewise.trees.summed import batched

_MOST_BLOCK_BYTES, _BLOCKS_IN_BUDGET = 1 << 27, 4


def _row_bytes(bins: Sequence[ColumnBins]) -> int:
    """About. Codes are kept by column and by row; a wide category has two bytes, by column."""
    return 2 * len(bins) + 8 * any(each.n_codes <= BYTE_CODES for each in bins)


def gather_if_small(codes: SpreadCodes, n_training: int, plan: Plan, team: Team) -> Codes | SpreadCodes:
    """Codes that are read in this process, and fit in the budget, need no blocks."""
    is_remote = any(table.values.is_remote for table in codes.tables)
    if is_remote or (n_bytes := codes.n_rows * _row_bytes(codes.bins)) > plan.memory_budget:
        advice = "Fit on a table in memory" + ("." if is_remote else f", or raise memory_budget to {n_bytes:_}.")
        _refuse_unsupported(plan, "on Dask" if is_remote else "beyond memory_budget", advice)
        return codes
    pieces = codes.pieces(n_training)
    pairs = zip(codes.tables, pieces, strict=True)
    sources = itertools.chain(*(read_sources(table.values, list(own), table.positions) for table, own in pairs))
    return codes.coding([each for own in pieces for each in own.values()])[0].code(sources, team)


def _refuse_unsupported(plan: Plan, where: str, advice: str) -> None:
    loss = plan.loss
    if not loss.is_row_wise:
        raise ValueError(f"loss={loss!r} compares rows with each other, and {where} they lie apart. {advice}")
    own = [name for name in ("exact_shifts", "best_shifts") if getattr(type(loss), name) is not getattr(Loss, name)]
    if plan.step == "line_search" and any(not _is_built_in(getattr(type(loss), name)) for name in own):
        raise ValueError(
            f"The {own[0]} of loss={loss!r} needs a leaf's rows together, but {where} they lie apart. {advice}"
        )


def _is_built_in(method: object) -> bool:
    return method.__module__.startswith("stagewise.")


@contextlib.contextmanager
def hold_spread(
    codes: SpreadCodes, bins: tuple[ColumnBins, ...], targets: Targets, plan: Plan, team: Team
) -> Iterator[SpreadHolder]:
    """`bins` and the plan's trees are the grower's."""
    n_training, budget, blocks = targets.n_training, plan.memory_budget, list[Placed]()
    tuning = batched(plan.tuning, plan.trees, bins, n_training)
    setting = Setting(bins, plan.loss, plan.trees, tuning, plan.step, n_training)

    def load(coding: BlockCoding, places: list[slice]) -> Load:
        return coding, _targets_at(targets, places, plan.subsample < 1), setting

    with contextlib.ExitStack() as stack:
        for table, pieces in zip(codes.tables, codes.pieces(n_training), strict=True):
            parts, remote = table.values, cast(Hosting, table.values)
            groups = remote.group(list(pieces)) if parts.is_remote else _group(pieces, bins, plan.memory_budget)
            codings = [codes.coding([pieces[part] for part in group]) for group in groups]
            loads = itertools.starmap(load, codings)
            if parts.is_remote:
                sites = stack.enter_context(remote.host(groups, list(loads), plan.n_jobs))
            else:
                sources = read_sources(parts, list(pieces), table.positions)
                sizes = [coding.n_rows * _row_bytes(bins) for coding, _ in codings]
                n_in_memory = sum(total <= budget for total in itertools.accumulate(sizes))
                sites = stack.enter_context(host_here(sources, groups, loads, team, n_in_memory))
                budget -= sum(sizes)
            blocks += [Placed(site, places) for site, (_, places) in zip(sites, codings, strict=True)]
        codings.clear()
        is_remote = codes.tables[0].values.is_remote  # idle threads here would spin on the workers' cores
        yield SpreadHolder(blocks, setting, codes.n_rows, Team(1) if is_remote else team)


def _group(pieces: Pieces, bins: Sequence[ColumnBins], budget: int) -> list[list[int]]:
    """Neighbouring parts, until they fill a block."""
    block_rows = max(min(_MOST_BLOCK_BYTES, budget // _BLOCKS_IN_BUDGET) // _row_bytes(bins), 1)
    lengths = [sum(piece.places.stop - piece.places.start for piece in own) for own in pieces.values()]
    blocks = dict(zip(pieces, ((np.cumsum(lengths) - lengths) // block_rows).tolist(), strict=True))
    return [list(parts) for _, parts in itertools.groupby(blocks, blocks.__getitem__)]


def _targets_at(targets: Targets, places: list[slice], is_sampled: bool) -> Targets:
    training = [each for each in places if each.start < targets.n_training]
    weights = None if targets.weights is None else join_places(targets.weights, places)
    own = Targets(join_places(targets.y, places), weights, sum(each.stop - each.start for each in training))
    if not is_sampled:
        return own
    return replace(
        own,
        numbers=np.concatenate([np.arange(each.start, each.stop, dtype=np.int32) for each in [slice(0, 0), *training]]),
    )
