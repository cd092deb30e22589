"""Measurements as people read them."""


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("us", "ms", "s"))


def byte_count(count: int) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def _scaled(amount: float, units: tuple[str, ...]) -> str:
    """Each unit is a thousand of the one before."""
    if amount >= 999.5 and units[1:]:
        return _scaled(amount / 1000, units[1:])
    return f"{float(f'{amount:.3g}'):g} {units[0]}"
