"""Change a SQLite export, as a user or another version of nsys might."""

import sqlite3
from contextlib import closing


def edit(path, script):
    """Run SQL statements on an export."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
