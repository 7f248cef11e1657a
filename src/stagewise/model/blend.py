"""Several members as one model. Their weights are folded into their leaves, so it is one plain sum of trees."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from stagewise.trees.tree import Tree


class Member(NamedTuple):
    """One of the models that an automatic fit averages."""

    style: str
    weight: float  # what its leaf values have been multiplied by
    n_rounds: int
    settings: dict[str, Any]


class Blend(NamedTuple):
    """Round i of the model holds round i of each member that has so many, in the members' order."""

    members: tuple[Member, ...]
    validation_score: float

    @staticmethod
    def interleave(rounds_by_member: Sequence[Sequence[tuple[Tree, ...]]]) -> tuple[tuple[Tree, ...], ...]:
        return tuple(tuple(chain(*rounds)) for rounds in zip_longest(*rounds_by_member, fillvalue=()))

    def regroup(self, member_rounds: Sequence[tuple[Tree, ...]]) -> tuple[tuple[Tree, ...], ...]:
        """The model's rounds, from its members' rounds in turn."""
        unread, n_ending = iter(member_rounds), np.bincount([member.n_rounds for member in self.members])
        sizes = len(self.members) - np.cumsum(n_ending)[:-1]
        return tuple(tuple(chain(*islice(unread, size))) for size in sizes.tolist())
