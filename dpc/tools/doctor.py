"""`dpc doctor`: which back ends work here, and which optional extras are installed."""

import platform
import re
from importlib import metadata

import numpy as np

from dpc import api
from dpc.lang.errors import Error
from dpc.runtime.select import BACKENDS, default_backend

# On the GPU, `f64.exp` also needs NVIDIA's libdevice.
_PROBE = "entry main (rows: [][?]f64) = map (\\row -> f64.sum (map f64.exp row)) rows"
_ROWS = [[0.0, 1.0], [], [2.0]]
_REQUIREMENT = re.compile(r"""([\w.-]+).*extra == ["']([\w.-]+)["']""")
_FOR_DEVELOPERS = ("test", "lint")


def doctor() -> bool:
    """Tells whether the default back end works."""
    print(f"dpc {_version('dpc') or '(not installed)'}, Python {platform.python_version()}")
    default = default_backend()
    print("\nBack ends")
    faults = {}
    for name in BACKENDS:
        faults[name] = fault = _fault(name)
        verdict = f"does not work: {fault}" if fault else "works"
        if name == default:
            verdict += "\nis the default" if fault else ", and is the default"
        print(_item(name, verdict))
    print("\nOptional extras")
    for extra, packages in sorted(_extras().items()):
        versions = {package: _version(package) for package in packages}
        if missing := [package for package in packages if not versions[package]]:
            print(_item(extra, f"lacks {', '.join(missing)}: pip install 'dpc[{extra}]'"))
        else:
            installed = (f"{package} {version}" for package, version in versions.items())
            print(_item(extra, f"has {', '.join(installed)}"))
    return not faults[default]


def _item(name: str, text: str) -> str:
    return f"  {name:9}" + text.replace("\n", "\n" + " " * 11)


def _fault(backend: str) -> str | None:
    """Compiles and runs a small program, and says what went wrong."""
    try:
        sums = api.compile(_PROBE, backend).main(_ROWS)
    except Error as error:
        advice = "dpc runs on an NVIDIA GPU with its driver and pip install 'dpc[cuda]'"
        hint = error.hint or advice * (backend == "cuda")
        return f"{error.problem}\n{hint}".rstrip()
    except Exception as error:  # A broken installation can raise anything.
        return f"{type(error).__name__}: {error}"
    expected = [np.exp(row).sum() for row in _ROWS]
    return None if np.allclose(sums, expected) else f"it gave {sums} in place of {expected}"


def _extras() -> dict[str, list[str]]:
    """The packages of each, as the installed dpc declares them."""
    extras: dict[str, list[str]] = {}
    for requirement in (_version("dpc") and metadata.requires("dpc")) or ():
        if (found := _REQUIREMENT.match(requirement)) and found[2] not in _FOR_DEVELOPERS:
            extras.setdefault(found[2], []).append(found[1])
    return extras


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
