"""The split that a column spells out."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline._table import Spelling, plain_text, refuse
from feedline.split._base import SplitOptions, Splitter, register_splitter

_NAMES = (
    ("0", "0.0", "train", "training"),
    ("1", "1.0", "validation", "valid", "val"),
    ("2", "2.0", "test", "testing"),
)
_PARTS = {name: part for part, names in enumerate(_NAMES) for name in names}


class FixedOptions(SplitOptions):
    column: str = "split"


@register_splitter("fixed")
class FixedSplitter(Splitter):
    """Takes each row's part from a column, which is then no feature.

    Args:
        column: It holds 0, 1 and 2, or train, validation and test. By default `"split"`.
    """

    Options = FixedOptions
    drops_columns = True

    def keys(self, rows: pa.Table, spellings: Mapping[str, Spelling]) -> pa.Array:
        text = plain_text(rows[self.options.column])
        found = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(text)), value_set=pa.array(list(_PARTS)))
        refuse(text, found.is_null(), "names no part: use 0, 1 and 2, or train, validation and test")
        return pa.array(np.array(list(_PARTS.values()), np.int8)).take(found)
