"""Writing a file or a folder whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A name for a new file or folder, which takes `path`'s place only if the block finishes."""
    target = path.resolve()
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        yield draft
        for written in draft.iterdir() if draft.is_dir() else [draft]:
            with written.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename and not str(error.filename).startswith(str(draft)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes `path`'s place only if the block finishes."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as file:
            yield file
        return
    with drafting(path) as draft, draft.open("xb") as file:
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield file


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill with files, which becomes `path` only if the block finishes."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} already exists and is not an empty folder; choose another name")
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    with drafting(path) as draft:
        draft.mkdir()
        yield draft
