"""Text that is not UTF-8. A few tag names cannot prove their code page, so none is guessed."""

import io
import re
from contextlib import suppress
from json import detect_encoding

from tocsin_schemas.errors import TocsinError

_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "gbk", "big5", "cp932", "cp949")
_WESTERN = re.compile(
    r"""(?i)(?:[\0-\x7f\xa0°±²·×€–—‘’“”]|(?-i:[µßàáâäåçéëíîóôöúüÄÅÉÖÜ])|(?:º|(?<=[mt])³)(?-i:(?![a-z]))
    |ã(?=o)|õ(?=e)|ñ(?=[aeiou])|(?<![aeouy])[èø](?![aeiouyáéí]))*""",
    re.VERBOSE,
)
"""A Western letter in the wrong place is another code page's: cp1252's ø is cp1250's ř."""


def as_utf8(data: bytes, encoding: str | None, origin: str) -> bytes:
    """`encoding` is only for what is not Unicode, since one history may have files of both."""
    with suppress(UnicodeError):
        return data.decode(detect_encoding(data)).encode()
    try:
        return data.decode(encoding or _western(data, origin)).encode()
    except (LookupError, UnicodeError) as error:
        raise TocsinError(f"{origin}: {error}; check --encoding") from None


def _western(data: bytes, origin: str) -> str:
    lines = (line for line in io.BytesIO(data) if not line.isascii())
    for cell in (cell for line in lines for cell in re.split(rb'[,;"\t\r\n]', line)):
        if not _WESTERN.fullmatch(cell.decode("cp1252", "replace")):
            readings = ((page, cell.decode(page, "replace")[:30]) for page in _CODE_PAGES)
            choices = (f"{page} for {text!r}" for page, text in readings if "\ufffd" not in text)
            raise TocsinError(
                f"{origin}: not UTF-8, and its encoding is ambiguous; save it as UTF-8, "
                f"or give --encoding {', '.join(choices)}"
            )
    return "cp1252"
