"""The cells of a pandas DataFrame."""

import numpy as np
import pandas as pd

from fedhpo.data.tables.cells import Cells, column_names
from fedhpo.errors import DataError


def frame_cells(frame: pd.DataFrame, source: str, first_row: int = 0) -> Cells:
    """A named index is a column. Messages count the rows from `first_row`."""
    if frame.empty:
        raise DataError(f"{source} has no rows. Add some.")
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    frame = frame.reset_index(drop=True)
    columns, faults = {}, {}
    names = column_names(source, map(str, frame.columns))
    for name, (_, values) in zip(names, frame.items(), strict=True):
        if values.dtype.kind in "iuf" and not isinstance(values.dtype, np.dtype):
            values = values.astype(np.float64) if values.hasnans else pd.Series(values.to_numpy())
        elif (
            values.dtype == object and not values.dropna().head(1).map(pd.api.types.is_scalar).all()
        ):
            faults[name] = (
                f"{source}, column '{name}': its cells are lists or records. Give each value a "
                "column, or list the column in data.drop_columns."
            )
        columns[name] = values
    return Cells(source, columns, lambda row: f"{source}, row {row + first_row}", faults=faults)
