"""Run a query on a temporary table in DuckDB, SQLite or PostgreSQL."""

import os
import sqlite3
from contextlib import closing, contextmanager

import duckdb
import pandas as pd
import psycopg
import pytest

DIALECTS = ["duckdb", "sqlite", "postgres"]
DATABASE_ERRORS = (duckdb.Error, sqlite3.Error, psycopg.Error)

_SQL_TYPES = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "m": "INTERVAL", "M": "TIMESTAMP", "O": "TEXT"}


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def quote_literal(value):
    return "NULL" if pd.isna(value) else "'" + str(value).replace("'", "''") + "'"


@contextmanager
def connect(dialect):
    if dialect == "postgres":
        if not (address := os.environ.get("SYMDIS_POSTGRES")):
            pytest.skip("SYMDIS_POSTGRES names no PostgreSQL server; .ci/run starts one.")
        connection = psycopg.connect(address)  # never committed
    else:
        connection = duckdb.connect(config={"threads": 1}) if dialect == "duckdb" else sqlite3.connect(":memory:")
    with closing(connection):
        yield connection


def run_query(dialect, query, table_name, frame, sql_types=None, setup=None):
    """Return the result of `query` on `frame`, stored with `sql_types` by column name, or else as its dtypes suggest.

    The database converts each cell from its text to the column's type. `setup` is a statement to run first.
    """
    sql_types = {name: _SQL_TYPES[column.dtype.kind] for name, column in frame.items()} | (sql_types or {})
    columns = ", ".join(f"{quote_identifier(name)} {sql_type}" for name, sql_type in sql_types.items())
    if dialect == "sqlite":  # it has no boolean type
        frame = frame.astype({name: "Int64" for name, column in frame.items() if column.dtype.kind == "b"})
    rows = ", ".join(f"({', '.join(map(quote_literal, row))})" for row in frame.itertuples(index=False))
    with connect(dialect) as connection:
        if setup:
            connection.execute(setup)
        connection.execute(f"CREATE TEMP TABLE {quote_identifier(table_name)} ({columns})")
        connection.execute(f"INSERT INTO {quote_identifier(table_name)} VALUES {rows}")
        cursor = connection.execute(query)
        return pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
