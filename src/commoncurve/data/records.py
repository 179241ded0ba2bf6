"""A text file as UTF-8 blocks of whole records.

PyArrow's own streaming reader works ahead on background threads, which hold up to 32 blocks and
can abort the interpreter at exit if they hold a Python file or decoder.
"""

import codecs
import re
from collections.abc import Iterator

from commoncurve.data.files import File
from commoncurve.errors import CommonCurveError

MAX_RECORD_BYTES = 32 << 20
LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")


def record_blocks(
    file: File, encoding: str, delimiter: str, skip: int, size: int
) -> Iterator[bytes]:
    """Yield about `size` bytes at a time, after `skip` lines that lie within the first `size`."""
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    # Matches up to a quote that is left open. Only at the start of a field does a quote open.
    closed = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+' % edge)
    recode = codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig")
    decoder = codecs.getincrementaldecoder(encoding)()
    held = b""
    with file.opened() as stream:
        while True:
            more = stream.read(size)
            held += decoder.decode(more, not more).encode() if recode else more
            start = 0
            for _ in range(skip):
                start = _end(LINE, held, start, len(held))
            held, skip = held[start:], 0
            cut = _line_start(held, len(held)) if more else len(held)
            if b'"' in held and held.count(b'"', 0, cut) % 2:
                while (opening := _end(closed, held, 0, cut)) < cut:
                    if not more or len(held) - opening > MAX_RECORD_BYTES:
                        text = held[opening : opening + 40].decode(errors="replace")
                        raise CommonCurveError(f"A quote in {file.name} is not closed: {text!r}.")
                    cut = _line_start(held, opening)
            if cut:
                yield held[:cut]
                held = held[cut:]
            elif len(held) > MAX_RECORD_BYTES + 2 * size:
                raise too_long(file)
            if not more:
                return


def too_long(file: File) -> CommonCurveError:
    return CommonCurveError(f"The lines of {file.name} run past {MAX_RECORD_BYTES >> 20} MB.")


def _end(pattern: re.Pattern[bytes], data: bytes, start: int, stop: int) -> int:
    match = pattern.match(data, start, stop)
    assert match is not None  # Both patterns match the empty string.
    return match.end()


def _line_start(data: bytes, position: int) -> int:
    newline = data.rfind(b"\n", 0, position)
    return max(newline, data.rfind(b"\r", newline + 1, position)) + 1
