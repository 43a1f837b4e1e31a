"""From bytes to text, whatever their encoding and line ends."""

import json

from fbeta.errors import InputError
from fbeta.runtime.notices import notice


def decoded(raw: bytes, name: str, encoding: str | None, usual: str | None = None) -> str:
    """With every line ending in a line feed. The ``usual`` encoding is for what is not Unicode."""
    found = encoding or json.detect_encoding(raw).removesuffix("-sig")
    for attempt in (
        [found, *([usual] if usual else ["cp1252", "latin-1"])]
        if found == "utf-8" and not encoding
        else [found]
    ):
        try:
            text = raw.decode(attempt)
            break
        except LookupError:
            raise InputError(f"unknown encoding {attempt!r}: use one such as cp1252") from None
        except UnicodeError:
            continue
    else:
        raise InputError(f"{name} is not valid {attempt} text: name its encoding with --encoding")
    if not (encoding or usual) and attempt in ("cp1252", "latin-1"):
        notice(
            f"{name} is not UTF-8, so it was read as {attempt}; --encoding overrides",
            "encoding",
            name,
        )
    if sum(c < "\t" or "\r" < c < "\x1a" for c in text[:2000]) > max(4, len(text[:2000]) / 20):
        raise InputError(f"{name} is not a text file: save it as CSV, LIBSVM or ARFF")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    if not text or text.isspace():
        raise InputError(f"{name} is empty: it needs rows of data")
    return text
