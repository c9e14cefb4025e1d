"""The tables of an export, whether it is a SQLite file or a folder of Parquet files."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mpiprof.readers import UnreadableReport
from mpiprof.trace.table import Array

Columns = dict[str, Array]


class Export(ABC):
    """Tables without rows are absent, and columns vary by version. Both read as empty or missing values."""

    @abstractmethod
    def columns(self, table: str) -> list[str]: ...

    @abstractmethod
    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> Any: ...

    def read(self, table: str, numbers: str = "", texts: str = "") -> Columns:
        """Number columns with -1 for NULL, and text columns with ''."""
        present = self.columns(table)
        wanted = [[name for name in names.split() if name in present] for names in (numbers, texts)]
        data = self._read(table, *wanted) if any(wanted) else pa.table({})
        result: Columns = {}
        for name in numbers.split():
            if name in wanted[0]:
                result[name] = data[name].cast(pa.int64(), safe=False).fill_null(-1).to_numpy()
            else:
                result[name] = np.full(data.num_rows, -1, np.int64)
        for name in texts.split():
            if name in wanted[1] and data.num_rows:
                coded = pc.dictionary_encode(data[name].cast(pa.large_binary()).fill_null(b"").combine_chunks())
                distinct = [text.decode(errors="replace") for text in coded.dictionary.to_pylist()]
                result[name] = np.array(distinct, object)[coded.indices.to_numpy()]
                result[name + "_code"] = coded.indices.to_numpy()
            else:
                result[name] = np.full(data.num_rows, "", object)
                result[name + "_code"] = np.zeros(data.num_rows, np.int32)
        return result


class _Parquet(Export):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def columns(self, table: str) -> list[str]:
        path = self._folder / f"{table}.parquet"
        return list(pq.read_schema(path).names) if path.exists() else []

    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> Any:
        return pq.ParquetFile(self._folder / f"{table}.parquet").read([*numbers, *texts], use_threads=False)


class _Sqlite(Export):
    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def _query(self, sql: str) -> Any:
        self._cursor.execute(sql)
        return self._cursor.fetch_arrow_table()

    def columns(self, table: str) -> list[str]:
        return list(self._query(f"SELECT name FROM pragma_table_info('{table}')")["name"].to_pylist())

    def _read(self, table: str, numbers: Sequence[str], texts: Sequence[str]) -> Any:
        # The driver infers a column's type from its first rows, so none of them may be NULL.
        selected = [f'CAST(IFNULL("{name}", -1) AS INTEGER) AS "{name}"' for name in numbers]
        selected += [f"""CAST(IFNULL("{name}", '') AS BLOB) AS "{name}" """ for name in texts]
        return self._query(f'SELECT {", ".join(selected)} FROM "{table}"')


@contextlib.contextmanager
def open_export(path: Path) -> Iterator[Export]:
    """Errors that a damaged export causes inside the block become UnreadableReport."""
    if path.is_dir():
        try:
            yield _Parquet(path)
        except (pa.ArrowException, OSError) as error:
            raise UnreadableReport(f"it is damaged or cut short ({_brief(error)})") from None
        return
    from adbc_driver_sqlite import dbapi

    with path.open("rb") as file:
        if file.read(15) != b"SQLite format 3":
            raise UnreadableReport("it is not a SQLite file")
    try:
        # Immutable: no lock and no journal, so that nothing is written beside the user's file.
        uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        with dbapi.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            yield _Sqlite(cursor)
    except (dbapi.Error, pa.ArrowException, OSError) as error:
        raise UnreadableReport(f"it is damaged or cut short ({_brief(error)})") from None


def _brief(error: Exception) -> str:
    return str(error).strip().split("\n")[0].split(": ")[-1][:120]


def rows_where(columns: Columns, selected: Array) -> Columns:
    return {name: values[selected] for name, values in columns.items()}


def concat_rows(*parts: Columns) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
