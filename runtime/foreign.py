"""Turns the arrays of other libraries into NumPy arrays, Lists, records and device arrays.

A library is recognised without importing it, and its adapter is imported only then.
"""

from typing import Any

import numpy as np

from dpc.runtime import columnar
from dpc.runtime.casting import unmasked
from dpc.runtime.columns import Lists
from dpc.runtime.device import DeviceArray
from dpc.runtime.layout import Layout

_OWN = (np.generic, Lists, DeviceArray)


def adopt(value: Any, layout: Layout | None) -> Any:
    """Gives back any other value as it is. Raises Misfit."""
    if isinstance(value, np.ndarray):
        return unmasked(value)
    if isinstance(value, _OWN):
        return value
    kind = type(value)
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "awkward" in libraries:
        from dpc.runtime import awkward

        return awkward.adopt(value, layout)
    if "scipy" in libraries and hasattr(kind, "tocsr"):
        from dpc.runtime import sparse

        return sparse.adopt(value, layout)
    if "pandas" in libraries and hasattr(kind, "ndim"):
        return _from_pandas(value, layout)
    if hasattr(kind, "__arrow_c_array__") or hasattr(kind, "__arrow_c_stream__"):
        from dpc.runtime import arrow

        return arrow.adopt(value, layout)
    if hasattr(kind, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        from dpc.runtime import borrowing

        return borrowing.adopt(value)
    return np.asarray(value) if hasattr(kind, "__array__") else value


def _from_pandas(value: Any, layout: Layout | None) -> Any:
    """Its Arrow interface would convert every column, and take NaN for null."""
    if value.ndim == 2:
        names = [str(name) for name in value.columns]
        return columnar.records(names, lambda at: value.iloc[:, at], layout, _from_pandas)
    if isinstance(value.dtype, np.dtype):
        return value.to_numpy()
    from dpc.runtime import arrow

    return arrow.adopt(arrow.pa.array(value), layout)
