"""The members of an automatic fit as values, and back."""

from typing import Any

from stagewise.model.blend import Blend, Member
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.file.values import from_stored, to_stored


def blend_to_stored(blend: Blend) -> dict[str, Any]:
    return {
        "members": [list(member) for member in blend.members],
        "validation_score": to_stored(blend.validation_score),
    }


def blend_from_stored(stored: Any, n_member_rounds: int) -> Blend:
    stored_members, score = read_fields(stored, ["members", "validation_score"])
    members, score = tuple(Member(*each) for each in stored_members), from_stored(score)
    require(all(list(map(type, each)) == [str, float, int, dict] for each in members), "a member has wrong fields")
    lengths = [member.n_rounds for member in members]
    require(min(lengths) > 0 and sum(lengths) == n_member_rounds, "the members do not share out the rounds")
    require(type(score) is float, "validation_score is not a number")
    return Blend(members, score)
