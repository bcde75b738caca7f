"""What release 0.2.0 kept: loose files for each table, and all of them in the cache folder."""

import filecmp
import json
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from aliquot.api import record
from aliquot.api.cache import key_of
from aliquot.api.inputs import as_table
from aliquot.api.record import Record, WrittenSplit
from aliquot.cleaning.rule_file import Rules
from aliquot.errors import AliquotError, RuleError, writing
from aliquot.io.storage import cache_folder, private_folder
from aliquot.io.transaction import new_file


def gather_loose_files(folder: Path, moved_from: Path | None = None) -> None:
    """Make a table's record of them, unless it has one. They stay, as scripts may load the rules."""
    if (folder / record.FILE).exists() or not (folder / "entry.json").exists():
        return
    rules, results, split = folder / "rules.toml", {}, None
    try:
        entry = Record.model_validate_json((folder / "entry.json").read_bytes())
        entry = entry.with_(rules=rules.read_text("utf-8-sig") if rules.exists() else "")
        given = Rules.load(rules) if entry.rules else None  # Its error says what to mend.
    except RuleError as error:
        raise record.RecordError(str(error)) from None
    except (OSError, ValueError):
        raise record.RecordError(f"The files in {folder} are damaged. Move it away.") from None
    notes = sorted(folder.glob("journal/*.json"), key=_time)
    for path in notes:
        with suppress(ValueError, TypeError):
            results[path.stem] = dict(json.loads(path.read_bytes()))
    with suppress(OSError, ValueError):
        split = WrittenSplit.model_validate_json((folder / "parts.json").read_bytes())

    times = {own.get("basis"): _time(folder / f"journal/{n}.json") for n, own in results.items()}
    times |= {split.basis: _time(folder / "parts.json")} if split else {}
    bases = _bases(entry, given, folder, moved_from, times)
    results = {n: own | {"basis": bases.get(own.get("basis"), "?")} for n, own in results.items()}
    split = split and split.model_copy(update={"basis": bases.get(split.basis, "?")})
    gathered = entry.with_(results=results, split=split)
    record.change(folder, lambda stored: stored, gathered)


def _bases(
    entry: Record, rules: Rules | None, folder: Path, moved_from: Path | None, times: dict[Any, int]
) -> dict[Any, str]:
    """What the old bases stand for, given when each was last used. They outlast no shuffle.

    One is the name of a shuffle's run, or else a hash of that and the rules. A hash that was used
    after the last shuffle and the last change of the rules is of those.
    """
    tables, bases, latest = cache_folder("tables"), {}, None
    own = [*(moved_from or tables / folder.name).glob("blocks*/aliquot.json")]
    dataset = Path(entry.location, "aliquot.json")
    for path in sorted(filter(Path.exists, [dataset, *tables.glob("*/*/aliquot.json")]), key=_time):
        with suppress(OSError, ValueError, LookupError, AliquotError):
            manifest = json.loads(path.read_bytes())
            source = manifest["run" if path == dataset else "fingerprint"]
            if moved_from and path in own:  # An upload is the same wherever it lies.
                source = as_table(entry.location, entry.options.model_dump()).fingerprint()
            bases[manifest["run"]] = record.basis(source, None)
            latest = (source, path) if path in (dataset, *own) else latest
    if latest and rules:
        since = max(_time(latest[1]), _time(folder / "rules.toml"))
        cleaned = record.basis(latest[0], rules)
        hashes = (old for old in times if times[old] >= since and not str(old).startswith("run-"))
        bases |= dict.fromkeys(hashes, cleaned)
    return bases


def _time(path: Path) -> int:
    return path.stat().st_mtime_ns


@cache
def move_out_of_cache(old: Path, new: Path) -> None:
    """Move the user's only copies to the data folder. A move that is cut short is taken up again."""
    movable = ("uploads", "demo-stores")

    def moved(listed: Path) -> dict[str, Any] | None:
        """A record as it reads once what it points to has moved, which gives it another key."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            entry: dict[str, Any] = json.loads(listed.read_bytes())
            place = Path(entry["location"])
            if any(place.is_relative_to(old / name) for name in movable):
                entry["location"] = str((new / place.relative_to(old)).absolute())
            return entry
        return None

    def move(file: Path, target: Path, entry: dict[str, Any] | None = None) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            with new_file(target) as draft:
                if entry:
                    draft.write_text(json.dumps(entry), encoding="utf-8")
                else:
                    shutil.copy2(file, draft)
        # Through a link, the old name may lead to the new file itself.
        if file.resolve() != target.resolve() and (entry or filecmp.cmp(file, target, False)):
            file.unlink()

    def move_tree(source: Path, target: Path) -> None:
        for path in sorted(source.rglob("*")):
            if path.is_dir():
                (target / path.relative_to(source)).mkdir(parents=True, exist_ok=True)
            else:
                move(path, target / path.relative_to(source))

    if old.resolve() == new.resolve() or not old.exists():
        return
    with writing(new), FileLock(private_folder(new / "tables").with_suffix(".lock")):
        for name in movable:
            move_tree(old / name, private_folder(new / name))
        for listed in old.glob("stores/*.json"):
            if entry := moved(listed):
                move(
                    listed,
                    private_folder(new / "stores") / f"{key_of(entry['location'])}.json",
                    entry,
                )
        for listed in old.glob("tables/*/entry.json"):
            if entry := moved(listed):
                table, target = listed.parent, new / "tables" / key_of(entry["location"])
                move_tree(table / "journal", target / "journal")
                for file in filter(Path.exists, (table / "rules.toml", table / "parts.json")):
                    move(file, target / file.name)
                move(listed, target / listed.name, entry)
                if target.name != table.name:
                    with suppress(record.RecordError):  # The table's pages explain it.
                        gather_loose_files(target, table)
                    for blocks in table.glob("blocks*"):
                        shutil.rmtree(blocks, ignore_errors=True)
