"""What a loss's kernel reads and fills."""

from stagewise.runtime.memory import Span, Struct


class LossRows(Struct):
    n_outputs: int
    targets: Span[float]  # by column, then row
    scores: Span[float]  # by output, then row
    # Results for the rows in hand only, from 0. Outputs lie `len(values)` apart.
    values: Span[float]
    gradients: Span[float]
    curvatures: Span[float]
    settings: Span[float]  # two for each output
