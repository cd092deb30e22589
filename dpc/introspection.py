"""What Python's `help` and `inspect` show of an entry point."""

import inspect
import keyword
import re
import textwrap
from itertools import takewhile

from dpc.lang.errors import Span
from dpc.lang.signature import Signature
from dpc.runtime.layout import UNIT


def python_signature(signature: Signature) -> inspect.Signature:
    """A name that Python cannot spell is changed: `is` becomes `is_`, and `x'` becomes `x_`."""
    takes_nothing = all(param.type == UNIT for param in signature.params)
    params: dict[str, inspect.Parameter] = {}
    for param in signature.params:
        name = re.sub(r"\W", "_", param.name)
        while keyword.iskeyword(name) or name in params:
            name += "_"
        params[name] = inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=() if takes_nothing else inspect.Parameter.empty,
            annotation=str(param.type),
        )
    return inspect.Signature([*params.values()], return_annotation=str(signature.result))


def lines_above(name: Span) -> list[str]:
    """The comments and attributes that lead up to the line of a definition's name."""
    earlier = map(str.strip, reversed(name.source.text[: name.start].split("\n")[:-1]))
    return [*takewhile(lambda line: line.startswith(("--", "#[")), earlier)][::-1]


def doc_comment(name: Span) -> str:
    """The `-- |` comment above a definition, up to any test block in it."""
    comment = "\n".join(line[2:] for line in lines_above(name) if line.startswith("--"))
    found = re.search(r"(?ms)^ ?\| *(.*?)(?:^ *==$|\Z)", comment)
    first, _, rest = (found[1] if found else "").partition("\n")
    return f"{first}\n{textwrap.dedent(rest)}".strip()
