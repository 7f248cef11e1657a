"""The largest tables that are read. Anything larger is refused before work is spent on it."""

MAX_COLUMNS = 2**22
MAX_LABELS = 2**26  # in one column
