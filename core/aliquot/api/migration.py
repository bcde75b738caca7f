"""Moving the user's only copies from the cache folder, which the system may clear, to the data folder."""

import filecmp
import json
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from aliquot.api.cache import key_of
from aliquot.errors import writing
from aliquot.io.storage import private_folder
from aliquot.io.transaction import new_file


@cache
def move_out_of_cache(old: Path, new: Path) -> None:
    """Release 0.2.0 kept everything in the cache. A move that is cut short is taken up again."""
    movable = ("uploads", "demo-stores")

    def moved(record: Path) -> dict[str, Any] | None:
        """A record as it reads once what it points to has moved, which gives it another key."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            entry: dict[str, Any] = json.loads(record.read_bytes())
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
        for record in old.glob("stores/*.json"):
            if entry := moved(record):
                move(
                    record,
                    private_folder(new / "stores") / f"{key_of(entry['location'])}.json",
                    entry,
                )
        for record in old.glob("tables/*/entry.json"):
            if entry := moved(record):
                table, target = record.parent, new / "tables" / key_of(entry["location"])
                move_tree(table / "journal", target / "journal")
                for file in filter(Path.exists, (table / "rules.toml", table / "parts.json")):
                    move(file, target / file.name)
                move(record, target / record.name, entry)
                if target.name != table.name:
                    for blocks in table.glob("blocks*"):
                        shutil.rmtree(blocks, ignore_errors=True)
