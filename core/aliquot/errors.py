"""Every error that a user can cause, under one base class."""

import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack


class AliquotError(Exception):
    """The base of every error that a user can cause. Its message says what to do next."""


class SourceError(AliquotError):
    """An input is missing, damaged, or not a table."""


class NoFilesError(SourceError):
    """A folder or a pattern has no files to read."""


class LimitError(AliquotError):
    """An input or a request is beyond a documented limit."""


class DatasetError(AliquotError):
    """A dataset's folder is incomplete or damaged."""


class OutputError(AliquotError):
    """An output cannot be written, or would replace something."""


class StorageError(AliquotError):
    """Object storage cannot be reached, or refuses a request."""


class ClusterError(AliquotError):
    """A Dask cluster cannot be reached, or cannot do the work."""


class QueryError(AliquotError):
    """A query, filter or expression is wrong or not allowed."""


class RuleError(AliquotError):
    """A cleaning rule is wrong, or does not suit the table."""


class Cancelled(AliquotError):
    """Raise this from a progress callback to stop the work and clean up after it."""


class RejectedRowsWarning(UserWarning):
    """Some lines of a file were not rows. A dataset keeps them: see `Dataset.rejects`."""


class OutdatedDatasetWarning(UserWarning):
    """The files that a dataset was made from have changed since."""


def warn(warning: Warning) -> None:
    """Warn at the line that called Aliquot, however deep inside it the cause was found."""
    frames = (frame.f_globals.get("__package__") or "" for frame, _ in walk_stack(sys._getframe()))
    depth = max(at for at, package in enumerate(frames, 1) if package.split(".")[0] == "aliquot")
    warnings.warn(warning, stacklevel=depth + 1)


@contextmanager
def writing(target: object) -> Iterator[None]:
    """Report a full disk or a missing permission as an error that names the target."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {target}: {error.strerror or error}.") from error


@contextmanager
def needing_extra(extra: str, user: str) -> Iterator[None]:
    """Report a failed import as the optional part of Aliquot that is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise AliquotError(
            f"{user} needs the extra {extra!r}. In Aliquot's folder, run: "
            f"{shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
        ) from error


def first_line(error: BaseException) -> str:
    """The gist of a library's error, without the query plan or hints that follow it."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
