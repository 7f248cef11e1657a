"""Some of a fit's rows, and the calls that drive them. A block may lie in this process or in another."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stagewise.boosting.holder import Targets, lasting, told
from stagewise.boosting.threads import ThreadHolder
from stagewise.data.binning import ColumnBins
from stagewise.data.codes import Codes
from stagewise.data.sources import Source
from stagewise.data.spread_codes import BlockCoding
from stagewise.losses import Loss
from stagewise.runtime.team import Team
from stagewise.trees.grower import TreeSettings
from stagewise.trees.local import Tuning
from stagewise.trees.routes import Routes
from stagewise.trees.summed import Batch, Cells, Summer


class Call(NamedTuple):
    hand: int  # 0 is the block itself
    method: str
    arguments: tuple[Any, ...]
    lasts: bool = False

    @property
    def starts_round(self) -> bool:
        """What earlier calls did, unless they last, no longer matters."""
        return self.method == "evaluate"


class Setting(NamedTuple):
    """What all blocks of a fit share."""

    bins: tuple[ColumnBins, ...]  # as the grower sees them
    loss: Loss
    trees: TreeSettings
    tuning: Tuning
    step: str
    n_training: int


Load = tuple[BlockCoding, Targets, Setting]  # the arguments of `Block.load`


class Block:
    def __init__(self, sources: Iterable[Source], team: Team) -> None:
        self._sources, self._team, self._is_planted = sources, team, False
        self._hands: list[Any] = []

    def perform(self, calls: Sequence[Call]) -> Any:
        """Return the last one's answer."""
        answer = None
        for hand, method, arguments, _ in calls:
            answer = getattr(self._hands[hand - 1] if hand else self, method)(*arguments)
        return answer

    @lasting
    def load(self, coding: BlockCoding, targets: Targets, setting: Setting) -> None:
        codes, self._sources = coding.code(self._sources, self._team), ()
        self.hold(codes, targets, setting)

    def hold(self, codes: Codes, targets: Targets, setting: Setting) -> None:
        bins, loss, trees, tuning, step, n_training = setting
        codes = replace(codes, bins=bins)
        self.rows = ThreadHolder(codes, targets, loss, trees, self._team, tuning, step, n_training)
        self._summer = Summer(self.rows.shards, bins, self._team)

    @property
    def codes(self) -> dict[str, np.ndarray]:
        """By their fields in `Shards`."""
        return {name: getattr(self.rows.shards.held, name) for name in ("narrow", "wide", "stripes")}

    def take_turns_with(self, other: "Block") -> None:
        """An answer then holds only until either is called again."""
        self._summer.take_turns_with(other._summer)

    def checksum(self) -> int:
        return zlib.crc32(self.codes["wide"].reshape(-1).data, zlib.crc32(self.codes["narrow"].reshape(-1).data))

    @lasting
    def add_hand(self, kind: Callable[..., Any], *arguments: Any) -> None:
        self._hands.append(self.rows.hand(kind, *arguments))

    @lasting
    def keep_leaves(self) -> None:
        self.rows.keep_leaves()

    @lasting
    def set_scores(self, scores: np.ndarray) -> None:
        self.rows.set_scores(scores)

    def evaluate(self) -> np.ndarray:
        self.rows.evaluate()
        return self.rows.tallies.copy()

    def scores(self, of_training: bool) -> np.ndarray:
        return self.rows.training_scores() if of_training else self.rows.validation_scores()

    @told
    def plant(self, first_output: int, key: int, threshold: int, rounders: np.ndarray, features: np.ndarray) -> None:
        self.rows.shards.held.assign(first_output=first_output, sample_key=key, sample_threshold=threshold)
        self._summer.plant(rounders, features)
        self._is_planted = True

    def sum(self, batch: Batch) -> Cells:
        return self._summer.sum(batch)

    @lasting
    def finish(self, routes: Routes) -> None:
        """A block that is being rebuilt, or has no training rows, has not seen the tree grow."""
        (self.rows.shards.finish if self._is_planted else self.rows.follow)(routes)
        self._is_planted = False
