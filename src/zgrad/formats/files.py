"""Writing a file or a folder whole or not at all."""

import errno
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DRAFT_NAME = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")


def _label(target: Path) -> str:
    """What its drafts are called after. A long name would leave no room for the rest."""
    name = target.name
    return name if len(name) <= 50 else f"{name[:42]}{zlib.crc32(os.fsencode(name)):08x}"


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{_label(target)}.{os.urandom(4).hex()}.tmp")


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """A name for a new file or folder, which takes `path`'s place only if the block finishes."""
    target = path.resolve()
    draft = _draft_of(target)
    try:
        yield draft
        for written in (*draft.rglob("*"), draft):
            sync(written)
        rename(draft, target)
    except OSError as error:
        if error.filename and draft.name not in f"{error.filename} {error.filename2}":
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        remove(draft)


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems have no such thing
            raise
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    """So that a power cut cannot undo it."""
    source.replace(target)
    with suppress(PermissionError):  # a folder may let files in, and yet not be read
        sync(target.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def remove_drafts(folder: Path, pattern: str) -> None:
    """Those that killed processes left, of the names that match."""
    for path in list(folder.glob(".*.tmp")):
        if (name := _DRAFT_NAME.fullmatch(path.name)) and re.fullmatch(pattern, name[1]):
            # Renamed first, so that a writer who is still alive fails, and publishes no remnant.
            with suppress(FileNotFoundError, PermissionError):
                remove(path.replace(_draft_of(folder / name[1])))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file to write, which takes `path`'s place only if the block finishes."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as file:
            yield file
        return
    with _drafting(path) as draft, draft.open("xb") as file:
        if path.exists():
            draft.chmod(path.stat().st_mode)
        yield file


def check_vacant(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} already exists and is not an empty folder; choose another name")


@contextmanager
def exporting(path: Path) -> Iterator[Path]:
    """A name at which to make `path`. Of several attempts at one path, the latest wins."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(target.parent, re.escape(_label(target)))
    with _drafting(path) as draft:
        yield draft


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill with files, which becomes `path` only if the block finishes."""
    check_vacant(path)
    with exporting(path) as draft:
        draft.mkdir()
        yield draft
