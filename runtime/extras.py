"""Imports the libraries that only some users need."""

from importlib import import_module
from typing import Any

from dpc.lang.errors import RunError


class MissingExtra(RunError, ImportError):
    """An optional library is not installed."""


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        problem = f"this needs dpc's `{extra}` extra: {error}"
        raise MissingExtra(problem, hint=f"pip install 'dpc[{extra}]'") from error
