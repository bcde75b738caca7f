"""Checksums for a SQLite catalog, as SQLite has none and would read a flipped bit as data.

Triggers keep the sum of the checksums of each table's rows, so a lost row shows as a changed one
does. They only ever add and subtract, so no later write can make damage pass.
"""

import sqlite3
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

FUNCTION = "aliquot_checksum"


def row_checksum(*cells: object) -> int:
    return zlib.crc32(repr(cells).encode())


def checksum_sql(row: str, columns: Iterable[str]) -> str:
    return f"{FUNCTION}({', '.join(f'{row}.[{column}]' for column in columns)})"


@dataclass(frozen=True)
class Total:
    """The sum of a checksum over some rows of a table. In its SQL, `{row}` stands for one."""

    name: str
    table: str
    checksum: str
    where: str = "1"

    @classmethod
    def of(cls, table: sa.Table) -> "Total":
        return cls(table.name, table.name, checksum_sql("{row}", table.c.keys()))

    @property
    def actual(self) -> str:
        query = f"select coalesce(sum({self.checksum}), 0) from {self.table} where {self.where}"
        return query.format(row=self.table)

    def triggers(self) -> list[str]:
        change = f"update checksums set total = total {{sign}} {self.checksum} "
        change += f"where name = '{self.name}' and {self.where};"
        added, removed = change.format(sign="+", row="new"), change.format(sign="-", row="old")
        bodies = {"insert": added, "delete": removed, "update": removed + added}
        return [
            f"create trigger {self.name}_{event} after {event} on {self.table} begin {body} end"
            for event, body in bodies.items()
        ]


def has_checksums(connection: sa.Connection) -> bool:
    """A catalog of release 0.2.0 has none until it is written to."""
    return bool(_driver(connection).execute("pragma user_version").fetchone()[0])


def add_checksums(connection: sa.Connection, totals: Iterable[Total]) -> None:
    execute = _driver(connection).execute
    execute("create table checksums (name text, total integer)")
    for total in totals:
        execute(f"insert into checksums values (?, ({total.actual}))", [total.name])
        for trigger in total.triggers():
            execute(trigger)
    execute("pragma user_version = 1")


def check_totals(connection: sa.Connection, totals: Iterable[Total]) -> None:
    for total in totals if has_checksums(connection) else ():
        query = f"select total = ({total.actual}) from checksums where name = ?"
        if _driver(connection).execute(query, [total.name]).fetchall() != [(True,)]:
            raise sqlite3.IntegrityError(f"its table {total.table} fails its checksum")


def check_table(connection: sa.Connection, table: sa.Table) -> None:
    """Its rows, and that its indexes agree with them."""
    [answer] = _driver(connection).execute(f"pragma integrity_check({table.name})").fetchone()
    if answer != "ok":
        raise sqlite3.IntegrityError(f"its table {table.name} is malformed")
    check_totals(connection, [Total.of(table)])


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    """These statements come with every transaction, and SQLAlchemy would take longer than they do."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
