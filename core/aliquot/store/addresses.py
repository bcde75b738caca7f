"""Where a catalog is, from what a user gave. No message repeats that, as it may hold a password."""

import os
import re
from pathlib import Path
from typing import TypeAlias

import sqlalchemy as sa

from aliquot.storage import AnyPath
from aliquot.store.errors import StoreError

SQLITE = "aliquot-catalog.sqlite"
SECRETS = ("password", "sslpassword", "oauth_client_secret")

Address: TypeAlias = sa.URL | Path
Given: TypeAlias = str | os.PathLike[str] | None

_FILE = re.compile(r"(?!.*(://|:.*@|password ?=)).*\.(sqlite3?|db)", re.IGNORECASE)


def address_of(folder: AnyPath, given: Given) -> Address:
    text = None if given is None else str(given)
    if isinstance(folder, Path):
        return folder / SQLITE if text is None else _url(text)
    if text and _FILE.fullmatch(text):
        return Path(text).expanduser().absolute()
    if text and text.startswith("postgres"):
        return _url(text)
    raise StoreError(
        f"The catalog of {folder} cannot be on S3, which has no transactions. Give as its catalog "
        "a PostgreSQL URL, or a local file whose name ends in .sqlite if one machine uses the store."
    )


def _url(text: str) -> sa.URL:
    advice = "Write it as postgresql://user:password@host/database, with any @ in it as %40."
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise StoreError(f"The catalog's URL cannot be understood. {advice}") from None
    is_postgres = url.drivername in ("postgres", "postgresql", "postgresql+psycopg")
    if not is_postgres or text.count("@") > (url.username is not None):
        raise StoreError(f"The catalog's URL is not one of PostgreSQL. {advice}")
    return url.set(drivername="postgresql")


def without_secrets(address: Address) -> str:
    if isinstance(address, Path):
        return str(address)
    return address._replace(password=None).difference_update_query(SECRETS).render_as_string()
