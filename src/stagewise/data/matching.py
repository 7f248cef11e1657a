"""Finding a model's columns in a later table, or saying what the table lacks."""

from collections.abc import Hashable

from stagewise.data.names import positions_of, refuse_duplicates, show
from stagewise.data.sources import Source
from stagewise.runtime.lazy import cached_property


class Matcher:
    def __init__(self, names: list[Hashable], has_names: bool, roles: tuple[tuple[str, int], ...]) -> None:
        self._names, self._has_names, self._roles = names, has_names, roles

    @cached_property
    def _known(self) -> set[Hashable]:
        return set(self._names)

    def __call__(self, source: Source, owner: str) -> list[int] | None:
        """Return where each column is in the source, or None if it has just these columns in this order."""
        if not self._has_names or source.names is None:
            if source.is_unordered:
                raise ValueError(
                    f"X is a list of dicts, but {owner} was fitted without column names. "
                    "Pass each row as a list, or fit on a dataframe."
                )
            if source.n_columns != len(self._names):
                raise ValueError(
                    f"X has {source.n_columns} features, but {owner} is expecting {len(self._names)} features as input."
                    + self._describe_roles(self._names)
                )
            return None
        if source.names == self._names:
            return None
        positions = positions_of(source.names)
        if len(positions) < source.n_columns:
            refuse_duplicates([name for name in source.names if name in self._known])
        if absent := [name for name in self._names if name not in positions]:
            unknown = [name for name in source.names if name not in self._known]
            raise ValueError(
                f"X lacks {len(absent)} of the columns that {owner} was fitted on: {show(absent)}."
                + (f" Its other columns are {show(unknown)}." if unknown else "")
                + self._describe_roles(absent)
            )
        return [positions[name] for name in self._names]

    def _describe_roles(self, among: list[Hashable]) -> str:
        named = [(role, self._names[position]) for role, position in self._roles]
        return "".join(
            f" Column {name!r} is its {role}_column, which X must hold." for role, name in named if name in among
        )
