"""Parse a trace piece by piece, so that a file of any size takes little memory.

Nearly all of a trace is one array of events. A piece of that array is cut off where one event seems to end and the next
to begin. If the cut was really inside an event or a string, the piece is not valid JSON. So a piece that parses was cut
at the right place, and for one that does not, more of the file is read and another place is tried.
"""

import codecs
import gzip
import re
import zlib
from collections.abc import Callable
from io import BufferedIOBase
from pathlib import Path
from typing import TypeVar

import msgspec

from mpiprof.readers import UnreadableReport
from mpiprof.readers.kineto.repairs import repaired
from mpiprof.readers.kineto.schema import Document, Event

Value = TypeVar("Value")

PIECE_BYTES = 1 << 20
MOST_UNPARSED_BYTES = 32 << 20  # no event, and nothing before or after the events, comes near this size

_GZIP_MAGIC = b"\x1f\x8b"
_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
_LAST_GAP_BETWEEN_EVENTS = re.compile(rb".*\}\s*(,)\s*\{", re.DOTALL)
_CUT_SHORT = "it is cut short. The job may have ended, or the disk filled up, while PyTorch was writing it"

_EVENTS = msgspec.json.Decoder(list[Event], strict=False)
_DOCUMENT = msgspec.json.Decoder(Document, strict=False)


def open_trace(path: Path) -> BufferedIOBase:
    """Open a trace, which is compressed or not whatever its name says."""
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return gzip.open(path) if is_compressed else path.open("rb")


def parse_trace(path: Path, take_events: Callable[[list[Event]], None]) -> Document:
    """Hand all events to `take_events`, some at a time. Return the rest of the document."""
    try:
        with open_trace(path) as file:
            return _parse(file, take_events)
    except EOFError:
        raise UnreadableReport(_CUT_SHORT) from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise UnreadableReport(f"its compressed data is damaged ({error})") from None
    except msgspec.ValidationError as error:
        raise UnreadableReport(f"it is not laid out as torch.profiler's traces are ({error})") from None
    except msgspec.DecodeError:
        raise UnreadableReport("it is not valid JSON") from None


def _parse(file: BufferedIOBase, take_events: Callable[[list[Event]], None]) -> Document:
    head, unparsed = _read_head(file)
    # Text that does not parse is doubled, so that damage is not parsed over and over.
    while more := file.read(max(PIECE_BYTES, len(unparsed) - PIECE_BYTES)):
        events, unparsed = _leading_events(unparsed)
        take_events(events)
        if len(unparsed) > MOST_UNPARSED_BYTES:
            raise UnreadableReport("it is not valid JSON")
        unparsed += more

    # The head and the last piece make a whole document.
    try:
        document = _decode(_DOCUMENT, head.removeprefix(codecs.BOM_UTF8) + unparsed)
    except msgspec.DecodeError as error:
        # msgspec has no class for this error, and words it otherwise if the text ends inside a number.
        if "truncated" in str(error) or not unparsed.rstrip().endswith(b"}"):
            raise EOFError from None
        raise
    take_events(document.events)
    return msgspec.structs.replace(document, events=[])


def _read_head(file: BufferedIOBase) -> tuple[bytes, bytes]:
    """Return the text up to the first event, and what has been read beyond it."""
    text = b""
    while len(text) <= MOST_UNPARSED_BYTES and (more := file.read(PIECE_BYTES)):
        text += more
        if begin := _EVENTS_BEGIN.search(text):
            return text[: begin.end()], text[begin.end() :]
    if len(text) <= MOST_UNPARSED_BYTES and not text.rstrip().endswith((b"}", b"]")):
        raise EOFError
    raise UnreadableReport('it has no "traceEvents", so it is no trace of torch.profiler\'s')


def _leading_events(text: bytes) -> tuple[list[Event], bytes]:
    """Parse the whole events at the start of the text, and return them with the rest of the text."""
    # Every event has the key "ph", which the objects inside its arguments are unlikely to have.
    gap = _LAST_GAP_BETWEEN_EVENTS.match(text, 0, max(text.rfind(b'"ph"'), 0))
    if gap is None:
        return [], text
    try:
        return _decode(_EVENTS, b"[" + text[: gap.start(1)] + b"]"), text[gap.end(1) :]
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return [], text


def _decode(decoder: msgspec.json.Decoder[Value], text: bytes) -> Value:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return decoder.decode(repaired(text))
