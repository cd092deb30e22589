"""The values of number, bool, character and string tokens."""

import re

from dpc.lang.errors import CompileError, Span
from dpc.lang.prims import PRIMITIVES, Prim
from dpc.lang.syntax.tree import Literal

STRING = r'"(?:[^"\\\n]|\\.)*+"'
# Names, characters and strings: a search matches these to miss the quotes and symbols inside them.
PASSED_OVER = r"\w[\w']*|'(?:[^'\\\n]|\\.)'|" + STRING

_NUMBER = re.compile(
    r"""(?P<digits> -? (?:
          (?P<hex_float> 0x [\da-f]+ \. [\da-f]+ p [-+]? \d+ )
        | (?P<radix> 0x [\da-f]+ | 0b [01]+ )
        | \d+ (?P<fraction> (?: \. \d+ )? (?: e [-+]? \d+ )? )
    )) (?P<suffix> [iu] (?:8|16|32|64) | f (?:16|32|64) )?""",
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(r"\\(?:([0-9]{1,7})|x([0-9a-fA-F]{1,6})|(.))")
_ESCAPED = dict(zip("abfnrtv\\\"'", "\a\b\f\n\r\t\v\\\"'", strict=True))


def scalar(text: str, span: Span) -> Literal:
    if text in ("true", "false"):
        return Literal(span, text == "true", Prim.BOOL)
    found = _NUMBER.fullmatch(text.replace("_", "").lower())
    if not found:
        raise CompileError(f"`{text}` is not a number", span, "a suffix is a type, as in `1i64`")
    suffix = PRIMITIVES.get(found["suffix"])
    digits = found["digits"]
    try:
        if found["hex_float"]:
            value = float.fromhex(digits)
        else:
            value = float(digits) if found["fraction"] else int(digits, 0 if found["radix"] else 10)
    except (OverflowError, ValueError):
        raise CompileError("this number is too large for any type", span) from None
    if isinstance(value, float) and suffix and not suffix.is_float:
        raise CompileError(f"`{text}` has a fraction or exponent, so it cannot be {suffix}", span)
    if suffix and suffix.is_float and digits.startswith("-") and not value:
        value = -0.0
    return Literal(span, value, suffix)


def unquote(text: str, span: Span) -> str:
    def character(escape: re.Match[str]) -> str:
        decimal, hexadecimal, letter = escape.groups()
        if letter in _ESCAPED:
            return _ESCAPED[letter]
        code = int(decimal) if decimal else int(hexadecimal, 16) if hexadecimal else -1
        if not (0 <= code < 0xD800 or 0xE000 <= code < 0x110000):
            raise CompileError(f"`{escape[0]}` is not a valid escape", span)
        return chr(code)

    return _ESCAPE.sub(character, text[1:-1])


def character(text: str, span: Span) -> Literal:
    value = unquote(text, span)
    if len(value) != 1:
        raise CompileError("single quotes must hold exactly one character", span)
    return Literal(span, ord(value), None)
