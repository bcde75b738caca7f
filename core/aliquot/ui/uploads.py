"""Keeping an upload in the workspace, where it is the user's only copy."""

import hashlib
import os
import shutil
import zipfile
from io import BytesIO
from pathlib import Path, PureWindowsPath

from aliquot import limits, workspace
from aliquot.output import new_file
from aliquot.sources.streams import File, reading
from aliquot.workspace import Entry


def keep(name: str, content: BytesIO) -> Entry:
    """Store an upload under its own name. The same upload again finds its earlier blocks."""
    digest = hashlib.file_digest(content, "sha256").hexdigest()[:16]
    path = (
        workspace.data_folder("uploads")
        / digest
        / (PureWindowsPath(name).name.lstrip(".") or "upload")
    )
    if not path.exists():
        limits.check_disk(content.seek(0, os.SEEK_END), path)
        content.seek(0)
        path.parent.mkdir(exist_ok=True)
        with new_file(path) as draft:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file)
            with reading(name):
                limits.check_unpacked(_unpacked_size(draft), name)
    return Entry.of(path)


def _unpacked_size(path: Path) -> int:
    """Counted no further than the limit."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    size = 0
    with File(path).open() as stream:
        while size <= limits.UNPACKED_BYTES and (data := stream.read(2**24)):
            size += len(data)
    return size
