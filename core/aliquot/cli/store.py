"""`aliquot store ...`"""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option, Typer

import aliquot as aq
from aliquot.cli import terminal
from aliquot.cli.options import Json, Names, Overwrite, Reading, Source, reads_a_table

if TYPE_CHECKING:
    from aliquot.api.sample_store import Version
    from aliquot.store.records import Commit

commands = Typer(
    help="Keep samples that arrive in pieces: upsert any columns by key, and read them merged.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Store = Annotated[str, Argument(help="The store's folder, local or s3://.")]
At = Annotated[str, Argument(help="The store's folder, or FOLDER@VERSION or FOLDER@SNAPSHOT.")]
Keys = Annotated[Names, Argument(help="Keys. Give a key of several columns as a value for each.")]
Columns = Annotated[Names, Option("--column", help="Only this column. Repeatable.")]
Partitions = Annotated[Names, Option("--partition", help="Only this partition. Repeatable.")]
BatchId = Annotated[str | None, Option(help="A name for the batch, which makes a replay harmless.")]
Limit = Annotated[int, Option(min=0, help="Print at most this many.")]


@commands.command()
def create(
    store: Store,
    *,
    key: Annotated[list[str], Option(help="The column that identifies a sample. Repeatable.")],
    partition_by: Annotated[Names, Option(help="Such as the hour. Repeatable.")] = None,
    buckets: Annotated[int, Option(help="Hash buckets in each partition.")] = 1,
    event_time: Annotated[
        str | None, Option(help="The column by which a newer update outranks an older one.")
    ] = None,
    catalog: Annotated[
        str | None,
        Option(
            help="A PostgreSQL URL, its password in PGPASSWORD or ~/.pgpass. "
            "For a store on S3, that or a local .sqlite file."
        ),
    ] = None,
    exist_ok: Annotated[bool, Option("--exist-ok", help="Accept the same store.")] = False,
) -> None:
    """Make an empty store."""
    made = aq.SampleStore.create(
        store,
        key=key,
        partition_by=partition_by,
        buckets=buckets,
        event_time=event_time,
        catalog=catalog,
        exist_ok=exist_ok,
    )
    terminal.say(f"The store {store} is at version {made.version}.")


@commands.command()
@reads_a_table
def upsert(
    store: Store,
    source: Source,
    *,
    batch_id: BatchId = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out rows whose partition cannot be found.")
    ] = False,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Set a table's columns for its keys, in one commit."""
    with terminal.progress_bar() as progress:
        commit = aq.SampleStore.open(store).upsert(
            source, batch_id=batch_id, skip_unknown=skip_unknown, progress=progress, **read
        )
    _report(commit, as_json)


@commands.command()
@reads_a_table
def delete(
    store: Store,
    keys: Keys = None,
    *,
    source: Annotated[str | None, Option("--from", help="A table of the keys.")] = None,
    batch_id: BatchId = None,
    as_json: Json = False,
    read: Reading,
) -> None:
    """Delete rows by key."""
    from aliquot.store.commits import typed_keys

    if not keys and not source:
        raise BadParameter("give some keys, or a table of them with --from")
    opened = aq.SampleStore.open(store)
    given = typed_keys(keys, opened.at()) if keys else None
    _report(opened.delete(given, source=source, batch_id=batch_id, **read), as_json)


@commands.command()
def drop_columns(store: Store, columns: list[str], *, as_json: Json = False) -> None:
    """Drop columns. Earlier versions keep them."""
    _report(aq.SampleStore.open(store).drop_columns(columns), as_json)


@commands.command()
def show(store: At, *, as_json: Json = False) -> None:
    """Print the size, the settings and the schema."""
    from aliquot.display.document import Rows, describe
    from aliquot.store import version as reports

    opened, wanted = _open(store)
    version = opened.at(wanted)
    columns = reports.columns(version)
    if as_json:
        stats = {"version": version.version, "n_rows": version.n_rows}
        terminal.print_json({**opened.spec.model_dump(), **stats, "columns": columns}, rows=columns)
    else:
        terminal.draw(describe(version), Rows(columns))


@commands.command()
def rows(
    store: At,
    *,
    columns: Columns = None,
    partitions: Partitions = None,
    limit: Limit = 20,
    output: Annotated[str | None, Option(help="Write all of them to this Parquet file.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Print the first merged rows, or export them all."""
    from aliquot.io.checksums import parquet_output
    from aliquot.io.storage import is_within, locate
    from aliquot.io.transaction import new_file
    from aliquot.io.writers import SEPARATORS

    opened, wanted = _open(store)
    version = opened.at(wanted)
    merged = version.scan(columns=columns, partitions=partitions or None)
    if output is None:
        terminal.show_rows(merged.head(limit).collect(), as_json)
        return
    if is_within(target := locate(output), opened.path):
        raise BadParameter(f"{output} is inside the store; choose another path")
    if target.suffix.lower() in SEPARATORS:
        raise BadParameter("--output writes Parquet, so end its name with .parquet")
    with new_file(target, overwrite=overwrite) as draft, parquet_output(draft) as file:
        merged.sink_parquet(file, metadata=version.state.schema.table_schema.metadata())
    terminal.note(f"Wrote {output}.")


@commands.command()
def get(store: At, keys: Keys, *, columns: Columns = None, as_json: Json = False) -> None:
    """Look rows up by key."""
    from aliquot.store.commits import typed_keys

    opened, wanted = _open(store)
    version = opened.at(wanted)
    terminal.show_rows(version.get(typed_keys(keys or [], version), columns=columns), as_json)


@commands.command()
def sql(store: At, query: str, *, partitions: Partitions = None, as_json: Json = False) -> None:
    """Answer a SELECT exactly. The table is called data."""
    opened, version = _open(store)
    terminal.show_rows(opened.sql(query, partitions=partitions or None, version=version), as_json)


@commands.command()
def history(store: Store, *, limit: Limit = 50, as_json: Json = False) -> None:
    """List the commits, latest first."""
    terminal.show_rows(aq.SampleStore.open(store).history(limit=limit), as_json)


@commands.command()
def files(store: At, *, as_json: Json = False) -> None:
    """List what a read merges, by partition and bucket."""
    opened, version = _open(store)
    terminal.show_rows(opened.files(version=version), as_json)


@commands.command()
def coverage(store: At, columns: list[str], *, as_json: Json = False) -> None:
    """Print the share of each partition's rows that have a label, or any column."""
    opened, version = _open(store)
    terminal.show_rows(opened.coverage(columns, version=version), as_json)


@commands.command()
def repeated_keys(store: At, *, as_json: Json = False) -> None:
    """List the keys that occur in several partitions."""
    opened, version = _open(store)
    terminal.show_rows(opened.repeated_keys(version=version), as_json)


@commands.command()
def snapshot(
    store: At,
    name: str,
    *,
    drop: Annotated[bool, Option("--drop", help="Remove the name instead.")] = False,
) -> None:
    """Name a version, so that it outlasts every vacuum."""
    opened, version = _open(store)
    if drop:
        opened.drop_snapshot(name)
        terminal.say(f"Dropped the snapshot {name}.")
    else:
        terminal.say(opened.snapshot(name, version=version).name)


@commands.command()
def snapshots(store: Store, *, as_json: Json = False) -> None:
    """List the named versions."""
    from aliquot.store import version as reports

    terminal.show_rows(reports.snapshots(aq.SampleStore.open(store).snapshots()), as_json)


@commands.command()
def compact(store: Store, *, partitions: Partitions = None) -> None:
    """Merge each partition's files, so that reads are quick."""
    with terminal.progress_bar() as progress:
        result = aq.SampleStore.open(store).compact(
            partitions=partitions or None, progress=progress
        )
    terminal.show(result)


@commands.command()
def vacuum(
    store: Store,
    *,
    grace: Annotated[str, Option(help="Keep the versions of this long: 7d, 12h, 0.")] = "7d",
) -> None:
    """Give up old, unnamed versions and free their files."""
    terminal.show(aq.SampleStore.open(store).vacuum(grace=grace))


@commands.command()
def verify(store: At) -> None:
    """Check the files against their checksums."""
    from aliquot.engine.formatting import counted

    opened, version = _open(store)
    with terminal.progress_bar() as progress:
        checked = opened.verify(version=version, progress=progress)
    terminal.say(f"Found no damage in {counted(checked, 'file')}.")


@commands.command()
def demo(
    store: Store,
    *,
    seconds: Annotated[float, Option(min=0, help="About how long the day takes.")] = 8,
) -> None:
    """Make a store, and run a feature writer and a label writer side by side."""
    from aliquot.api.store_demo import create_demo, run_demo
    from aliquot.io.storage import locate

    create_demo(folder := locate(store).absolute())
    with terminal.progress_bar() as progress:
        run_demo(folder, seconds, progress)
    show(store)


def _open(address: str) -> tuple["aq.SampleStore", "Version"]:
    from aliquot.api.inputs import store_address
    from aliquot.io.storage import locate

    folder, version = store_address(locate(address)) or (address, None)
    return aq.SampleStore.open(folder), version


def _report(commit: "Commit", as_json: bool) -> None:
    if as_json:
        terminal.notes(commit.notes)
        terminal.print_json(commit)
    else:
        terminal.show(commit)
