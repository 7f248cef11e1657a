"""The largest problems that are accepted. Anything larger is refused before work is spent on it."""

MAX_ROWS = 2_000_000_000  # kernels number rows with int32
MAX_COLUMNS = 2**22
MAX_LABELS = 2**26  # in one column
MAX_CLASSES = 10_000


def refuse_above(limit: int, count: int, owner: str, things: str, advice: str) -> None:
    if count > limit:
        raise ValueError(f"{owner} has {count:,} {things}, and the limit is {limit:,}. {advice}")
