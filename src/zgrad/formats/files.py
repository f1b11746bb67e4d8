"""Writing a file or a folder whole or not at all, with the permissions of what it replaces."""

import errno
import os
import re
import shutil
import signal
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from zgrad.formats.signals import fatal_signals, handling

_DRAFT_NAME = re.compile(r"\.(.+)\.[0-9a-f]{8}\.tmp")
_ACLS = "system.posix_acl_access", "system.posix_acl_default"

_unfinished: dict[Path, int] = {}  # each draft, with the process that is writing it


def _label(target: Path) -> str:
    """What its drafts are called after. A long name would leave no room for the rest."""
    name = target.name
    return name if len(name) <= 50 else f"{name[:42]}{zlib.crc32(os.fsencode(name)):08x}"


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{_label(target)}.{os.urandom(4).hex()}.tmp")


@contextmanager
def _drafting(path: Path, is_folder: bool = False) -> Iterator[Path]:
    """An empty file or folder, which takes `path`'s place only if the block finishes."""
    target = path.resolve()
    draft = _draft_of(target)
    with removed_on_signal(draft):
        try:
            _create(draft, target, is_folder)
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


@contextmanager
def removed_on_signal(path: Path) -> Iterator[None]:
    """If one that ends the process comes during the block."""
    with handling(fatal_signals(), _clear_up_and_die):
        _unfinished[path] = os.getpid()
        try:
            yield
        finally:
            del _unfinished[path]


def _clear_up_and_die(number: int) -> None:
    for draft, writer in list(_unfinished.items()):
        if writer == os.getpid():
            with suppress(OSError):
                remove(draft)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process outlives its own signals


def _create(draft: Path, target: Path, is_folder: bool) -> None:
    """At no moment can anyone open the draft who cannot open the target."""
    replaces = target.exists()
    mode = 0o700 if replaces else 0o777
    if is_folder:
        draft.mkdir(mode)
    else:
        draft.touch(mode & 0o666, exist_ok=False)
    if replaces:
        _copy_permissions(target, draft)


def _copy_permissions(target: Path, draft: Path) -> None:
    """Its owner, group, mode and ACLs, as far as this user and the file system allow."""
    old = target.stat()
    for name in _ACLS if hasattr(os, "removexattr") else ():
        with suppress(OSError):
            os.removexattr(draft, name)  # which it got from its parent
    for owner in (-1, old.st_uid):
        with suppress(OSError):
            os.chown(draft, owner, old.st_gid)
    with suppress(PermissionError):  # as on FAT, where the mount sets the mode of every file
        if draft.stat().st_gid == old.st_gid:
            shutil.copystat(target, draft)
            os.utime(draft)
        else:  # another group gets only what everyone had
            everyones = old.st_mode >> 3 & old.st_mode & 0o7
            draft.chmod(old.st_mode & 0o700 | everyones << 3 | everyones)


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
    with _drafting(path) as draft, draft.open("wb") as file:
        yield file


def check_vacant(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise ValueError(f"{path} already exists and is not an empty folder; choose another name")


@contextmanager
def exporting(path: Path, is_folder: bool = False) -> Iterator[Path]:
    """An empty draft of `path`. Of several attempts at one path, the latest wins."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_drafts(target.parent, re.escape(_label(target)))
    with _drafting(path, is_folder) as draft:
        yield draft


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill with files, which becomes `path` only if the block finishes."""
    check_vacant(path)
    with exporting(path, is_folder=True) as draft:
        yield draft
