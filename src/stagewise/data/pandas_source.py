"""pandas dataframes, imported only when one is given.

They bypass Narwhals, which guesses the type of an object column from its first rows. They also read
`_mgr`, the arrays inside the frame, as PyArrow and Dask do: pandas' public calls build a Series for
each column, at 200 µs for one row of 15 columns.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stagewise.data.raw import Coded, RawColumn, from_array
from stagewise.data.sources import Source
from stagewise.data.table import with_table_dtype

_MASKED_ARRAYS = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


class PandasSource(Source):
    """A pandas dataframe. Its index is ignored."""

    names: list[Hashable]

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names = _list_index(frame.columns)
        self.n_rows, self.n_columns = len(frame), len(self.names)

    def column(self, index: int) -> RawColumn:
        array = self._frame._get_column_array(index)
        if isinstance(array, pd.Categorical):
            return Coded(array.codes, _list_index(array.categories), is_declared_category=True)
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            from stagewise.data.frame_source import from_arrow

            return from_arrow(array.__arrow_array__())
        name = self.names[index]
        if isinstance(array, _MASKED_ARRAYS):
            dtype = array.dtype.numpy_dtype
            return from_array(array.to_numpy(dtype, na_value=dtype.type(0)), name, array.isna())
        if isinstance(array.dtype, pd.PeriodDtype):
            array = array.to_timestamp()
        if isinstance(array.dtype, pd.DatetimeTZDtype):
            array = array.tz_convert(None)
        return from_array(np.asarray(array), name)

    def declared_order(self, index: int) -> list[Any] | None:
        """The labels of an ordered category, from the lowest."""
        array = self._frame._get_column_array(index)
        if isinstance(array, pd.arrays.ArrowExtensionArray):
            from stagewise.data.frame_source import order_of_arrow

            return order_of_arrow(array.__arrow_array__())
        return _list_index(array.categories) if isinstance(array, pd.Categorical) and array.ordered else None

    def block(self) -> np.ndarray | None:
        blocks = self._frame._mgr.blocks
        if len(blocks) == 1 and type(blocks[0].values) is np.ndarray and blocks[0].dtype.kind in "fiub":
            return with_table_dtype(self._frame.to_numpy())
        return None

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        columns: list[Any] = [None] * self.n_columns
        for block in self._frame._mgr.blocks:
            array = block.values
            if type(array) is np.ndarray:
                listed = array.tolist()
            elif array.ndim == 2:
                listed = [list(times) for times in np.asarray(array, array.dtype.base)]
            else:
                listed = [_list_extension(array)]
            for index, values in zip(block.mgr_locs.as_array.tolist(), listed, strict=True):
                columns[index] = values
        return list(zip(*columns, strict=True))


def _list_extension(array: Any) -> list[Any]:
    if type(array) is pd.Categorical:
        codes, labels = array.codes.tolist(), array.categories
        # Fetching one label costs as much as listing about 20.
        labels = _list_index(labels) if len(labels) <= 20 * len(codes) else labels.array
        return [None if code < 0 else labels[code] for code in codes]
    if type(array) is pd.arrays.ArrowExtensionArray:
        from stagewise.data.frame_source import list_arrow

        return list_arrow(array.__arrow_array__())
    return array.__arrow_array__().to_pylist() if type(array) is pd.arrays.ArrowStringArray else list(array)


def _list_index(index: Any) -> list[Any]:
    array: Any = getattr(index, "_data", None)  # a MultiIndex has none
    if type(array) is pd.arrays.ArrowStringArray:
        return array.__arrow_array__().to_pylist()  # several times quicker than tolist()
    return index.tolist()
