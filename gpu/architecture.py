"""The architectures that dpc writes PTX for."""

from dpc.lang.errors import RunError

# For each architecture, the oldest version of PTX that has it and all that our kernels use.
PTX_VERSIONS = {70: 63, 75: 63, 80: 70, 86: 71, 89: 78, 90: 78, 100: 86, 120: 87}


def architecture(major: int, minor: int) -> str:
    """The newest architecture that a device can run. Its driver compiles PTX for older ones."""
    usable = [number for number in PTX_VERSIONS if number <= 10 * major + minor]
    if not usable:
        raise RunError(f"the GPU has compute capability {major}.{minor}, and dpc needs 7.0 or more")
    return f"sm_{max(usable)}"
