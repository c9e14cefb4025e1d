"""Say in plain words why a stored file cannot be read. Python's own text for an error is meant for programmers."""

import json
import zipfile
import zlib


class Damaged(ValueError):
    """Raised by mpiprof's own checks of a file's content, with a clause such as "its checksum is wrong"."""


def what_is_wrong(error: BaseException) -> str:
    """Return a clause on the file whose reading has raised this error, to stand in brackets after "is damaged"."""
    if isinstance(error, Damaged):
        return str(error)
    if isinstance(error, json.JSONDecodeError):
        return f"its JSON breaks off or is wrong at line {error.lineno}, column {error.colno}"
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, zipfile.BadZipFile | zlib.error | EOFError):
        return "it is cut short, or some of its bytes have changed"
    if isinstance(error, LookupError):
        return "a part of it is missing"
    return "a value in it is of the wrong kind"
