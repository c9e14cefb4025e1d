"""Read the tables of an export, whether it is a SQLite file or a folder of Parquet files."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mpiprof.columnar.table import Array, constant
from mpiprof.readers import UnreadableReport
from mpiprof.readers.nsys.columns import Columns, concat_column

MOST_ROWS = 200_000_000  # in one table, since a report is read whole
_WORTH_STATISTICS = 2000  # rows. A shorter Parquet table is decoded without a look at its statistics
_LEAST_SQLITE_ROW_BYTES = 4
_SQLITE_MAGIC = b"SQLite format 3"
_LONGEST_CAUSE = 120  # characters of a library's message


class Export(ABC):
    """An open export.

    nsys leaves out tables that have no rows, and the columns vary with its version. So an absent table reads as empty,
    and an absent column reads as NULL.
    """

    @abstractmethod
    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> tuple[int, dict[str, Any]]:
        """Return the number of rows, and those of the wanted columns that exist.

        A column is an Arrow array, or the one integer that all its rows have.
        """

    @abstractmethod
    def tables(self) -> set[str]:
        """Return the names of the tables that exist."""

    def was_edited(self) -> bool:
        """Return whether tables or many rows are known to have been removed since nsys wrote the export."""
        return False

    def read(self, table: str, numbers: str = "", texts: str = "") -> Columns:
        """Read some columns of a table. `numbers` and `texts` list their names, with spaces between.

        NULL is -1 in a number column, and '' in a text column. Each text column NAME comes with a column NAME_code of
        small numbers that are equal where the texts are. Nothing may write into the arrays.
        """
        number_names = numbers.split()
        text_names = texts.split()
        rows, data = self._read(table, number_names, text_names)
        if rows == 0:
            code_names = [f"{name}_code" for name in text_names]
            no_numbers = dict.fromkeys([*number_names, *code_names], np.empty(0, np.int64))
            return no_numbers | dict.fromkeys(text_names, np.empty(0, object))
        columns = {name: _number_column(data.get(name, -1), rows) for name in number_names}
        for name in text_names:
            columns[name], columns[f"{name}_code"] = _text_column(data.get(name), rows)
        return columns

    def read_settings(self, table: str) -> dict[str, str]:
        """Read a table that has the columns `name` and `value`."""
        rows = self.read(table, texts="name value")
        return dict(zip(rows["name"], rows["value"], strict=True))


def _integers(array: Any) -> Array:
    """Convert an Arrow array of integers to int64, with -1 for NULL.

    This goes by the array's buffers, since Arrow's own conversions import pandas, which takes half a second.
    """
    if len(array) == 0:
        return np.zeros(0, np.int64)
    validity_bits, data = array.buffers()
    item_bytes = array.type.bit_width // 8
    end = array.offset + len(array)
    # An unsigned 64-bit number keeps its bits, and so may become negative.
    kind = "u" if pa.types.is_unsigned_integer(array.type) and item_bytes < 8 else "i"
    numbers = np.frombuffer(data, f"{kind}{item_bytes}", end)[array.offset :].astype(np.int64, copy=False)
    if array.null_count == 0:
        return numbers
    is_valid = np.unpackbits(np.frombuffer(validity_bits, np.uint8), count=end, bitorder="little")[array.offset :]
    return np.where(is_valid.view(bool), numbers, -1)


def _number_column(values: Any, rows: int) -> Array:
    if isinstance(values, int):
        return constant(values, rows, np.int64)
    if not pa.types.is_integer(values.type):
        values = values.cast(pa.int64(), safe=False)
    return concat_column([_integers(chunk) for chunk in values.chunks])


def _text_column(values: Any, rows: int) -> tuple[Array, Array]:
    """Return a column's strings, and their codes. The empty string has the code 0."""
    if values is None or values.null_count == rows:
        return np.broadcast_to(np.array("", object), rows), constant(0, rows, np.int64)
    if not pa.types.is_dictionary(values.type):
        values = values.cast(pa.large_binary()).dictionary_encode()
    code_of_text: dict[str, int] = {"": 0}
    pieces = []
    for chunk in values.chunks:  # each has a dictionary of its own
        # The strings are read as bytes, since a program's names need not be valid UTF-8.
        is_large = chunk.dictionary.type in (pa.large_string(), pa.large_binary())
        dictionary = chunk.dictionary.view(pa.large_binary() if is_large else pa.binary())
        texts = [text.decode(errors="replace") for text in dictionary.to_pylist()]
        codes_of_chunk = [code_of_text.setdefault(text, len(code_of_text)) for text in texts]
        pieces.append(np.array([*codes_of_chunk, 0]).take(_integers(chunk.indices)))  # NULL takes the last entry
    codes = concat_column(pieces)
    return np.array(list(code_of_text), object).take(codes), codes


def _check_length(table: str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise UnreadableReport(f"its table {table} has over {MOST_ROWS:,} rows; trace fewer iterations")


def _columns_by_name(arrow_table: Any) -> dict[str, Any]:
    return dict(zip(arrow_table.column_names, arrow_table.columns, strict=True))


class _ParquetExport(Export):
    """A folder with a Parquet file for each table."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file_names = set(os.listdir(folder))

    def tables(self) -> set[str]:
        return {name.removesuffix(".parquet") for name in self._file_names}

    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> tuple[int, dict[str, Any]]:
        if f"{table}.parquet" not in self._file_names:
            return 0, {}
        with pa.OSFile(os.path.join(self._folder, f"{table}.parquet")) as source:
            file = pq.ParquetFile(source, pre_buffer=False)
            metadata = file.metadata
            _check_length(table, metadata.num_rows)
            present = file.schema.names
            numbers = [name for name in numbers if name in present]
            texts = [name for name in texts if name in present]
            if not numbers and not texts:
                return 0, {}
            # Many columns have only one value, such as the thread, and then they need not be decoded.
            constants: dict[str, Any] = {}
            if metadata.num_rows >= _WORTH_STATISTICS:
                only_values = {name: _only_value(metadata, present.index(name)) for name in numbers}
                constants = {name: value for name, value in only_values.items() if value is not None}
            if texts:
                file = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts, pre_buffer=False)
            decoded = file.read([name for name in (*numbers, *texts) if name not in constants], use_threads=False)
        return metadata.num_rows, constants | _columns_by_name(decoded)


def _only_value(metadata: Any, column: int) -> int | None:
    """Return the integer that all rows of a column have, if the Parquet file's statistics show that there is one."""
    values = set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        statistics = group.column(column).statistics
        if statistics is None or not statistics.has_null_count:
            return None
        if statistics.has_min_max:
            values |= {statistics.min, statistics.max}
        elif statistics.null_count != group.num_rows:
            return None
        if statistics.null_count:
            values.add(-1)
    value = values.pop() if len(values) == 1 else None
    return value if isinstance(value, int) else None


class _SqliteExport(Export):
    """A SQLite file, which the ADBC driver reads straight into Arrow arrays."""

    def __init__(self, cursor: Any, file_bytes: int) -> None:
        self._cursor = cursor
        self._file_bytes = file_bytes

    def _query(self, sql: str) -> Any:
        self._cursor.execute(sql)
        return self._cursor.fetch_arrow_table()

    def tables(self) -> set[str]:
        return set(self._query("SELECT name FROM sqlite_master")["name"].to_pylist())

    def was_edited(self) -> bool:
        """nsys only adds to the file, so a free page is from a later removal."""
        return self._query("SELECT * FROM pragma_freelist_count")[0][0].as_py() > 0

    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> tuple[int, dict[str, Any]]:
        present = self._query(f"SELECT name FROM pragma_table_info('{table}')")["name"].to_pylist()
        # The driver infers a column's type from its first rows, so none of them may be NULL.
        selected = [f'CAST(IFNULL("{name}", -1) AS INTEGER) AS "{name}"' for name in numbers if name in present]
        selected += [f"""CAST(IFNULL("{name}", '') AS BLOB) AS "{name}" """ for name in texts if name in present]
        if not selected:
            return 0, {}
        if self._file_bytes > _LEAST_SQLITE_ROW_BYTES * MOST_ROWS:  # a smaller file has no room for too many rows
            _check_length(table, self._query(f'SELECT COUNT(*) FROM "{table}"')[0][0].as_py())
        rows = self._query(f'SELECT {", ".join(selected)} FROM "{table}"')
        return rows.num_rows, _columns_by_name(rows)


def open_export(path: Path) -> contextlib.AbstractContextManager[Export]:
    """Open an export for a `with` statement, inside which the errors of a damaged file become UnreadableReport."""
    return _open_parquet(path) if path.is_dir() else _open_sqlite(path)


@contextlib.contextmanager
def _open_parquet(folder: Path) -> Iterator[Export]:
    try:
        yield _ParquetExport(folder)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


@contextlib.contextmanager
def _open_sqlite(path: Path) -> Iterator[Export]:
    from adbc_driver_sqlite import dbapi

    with path.open("rb") as file:
        if file.read(len(_SQLITE_MAGIC)) != _SQLITE_MAGIC:
            raise UnreadableReport("it is not a SQLite file")
    try:
        # An immutable database has no lock and no journal, so nothing is written beside the user's file.
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            yield _SqliteExport(cursor, path.stat().st_size)
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> UnreadableReport:
    """Quote only the innermost cause, which comes last on the first line of the library's message."""
    first_line = str(error).strip().split("\n")[0]
    cause = first_line.split(": ")[-1][:_LONGEST_CAUSE]
    return UnreadableReport(f"it is damaged or cut short ({cause})")
