"""The `%%dpc` cell magic of IPython and Jupyter."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser

from dpc import api
from dpc.lang.errors import Error, Source
from dpc.runtime.select import BACKENDS


def load_ipython_extension(shell: Any) -> None:
    parser = MagicArgumentParser(prog="%%dpc")
    parser.add_argument("name", nargs="?")
    parser.add_argument("--backend", choices=BACKENDS)

    def dpc(line: str, cell: str) -> None:
        """%%dpc [NAME] [--backend B]

        Defines each entry point of the cell as a function or, given a name, their module.
        """
        options = parser.parse_argstring(line)
        if options.name and not options.name.isidentifier():
            raise UsageError(f"{options.name!r} cannot be the name of a module")
        try:
            # The blank line stands for that of the magic, so that lines count as they are shown.
            module = api.Module(api.check(Source("<cell>", f"\n{cell}")), options.backend)
        except Error as error:
            raise UsageError(str(error)) from None  # IPython shows these with no traceback.
        shell.push({options.name: module} if options.name else vars(module))

    shell.register_magic_function(dpc, "cell")
