"""Which files are to train on, and which to validate or test on."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from zgrad.data import tables
from zgrad.data.text import unpacked

TRAINING, VALIDATION, TEST = "train", "valid", "test"
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("valid", "validation", "val", "dev", "eval"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}
_SHARD = r"-\d+-of-\d+$"  # as in train-00000-of-00002


def _split_of(file: Path) -> str | None:
    return SPLITS.get(re.sub(_SHARD, "", unpacked(file).stem.lower()))


def _data_files(folder: Path, strict: bool) -> list[Path]:
    """A split's text files go before its packed ones. Unless `strict`, no packed one is read."""
    files = [file for file in sorted(folder.iterdir()) if not file.name.startswith(".")]
    endings = (*tables.READERS, ".txt")
    plain = [file for file in files if file.suffix.lower() in endings]
    taken = set(map(_split_of, plain)) - {None}
    packed = [
        file
        for file in files
        if (unpacked(file).suffix.lower() in endings or file.suffix.lower() == ".parquet")
        and _split_of(file) not in taken
    ]
    return sorted({*plain, *packed}) if strict else plain


def _files_of(folder: Path, split: str, strict: bool = True) -> list[Path]:
    """The one such file, or its shards, or none."""
    files = [file for file in _data_files(folder, strict) if _split_of(file) == split]
    if len({(re.sub(_SHARD, "", x.stem), x.suffix) for x in map(unpacked, files)}) > 1:
        raise ValueError(f"{folder} has both {files[0].name} and {files[-1].name}; keep one")
    return files


def _check_unread(folder: Path, strict: bool) -> None:
    """A file such as train2.jsonl may hold more rows, or newer ones."""
    readable = _data_files(folder, strict)
    unnamed = [file for file in readable if not _split_of(file)]
    unreadable = sorted(set(filter(_split_of, folder.iterdir())).difference(readable))
    names = ", ".join(file.name for file in [*unnamed, *unreadable][:10])
    words = (word for file in unnamed for word in re.findall("[a-z]+", file.stem.lower()))
    if strict and any(SPLITS.get(word) in (TRAINING, VALIDATION) for word in words):
        raise ValueError(
            f"{folder} has files that would not be read ({names}); move them, or give each file"
            " to --data"
        )
    if names:
        warnings.warn(f"{folder} has files that are not read: {names}", stacklevel=2)


def split_files(paths: Sequence[str], strict: bool = True) -> tuple[list[Path], list[Path]]:
    """The files to train on, and those to validate on. Unless `strict`, only folders have any."""
    training, validation = [], []
    has_training = any(_split_of(Path(path)) in (None, TRAINING) for path in paths)
    for path in map(Path, paths):
        split = _split_of(path) if strict and has_training else None
        if path.is_dir():
            if not (found := _files_of(path, TRAINING, strict)):
                raise ValueError(f"{path} has no file called train, such as train.jsonl")
            _check_unread(path, strict)
            training += found
            validation += _files_of(path, VALIDATION, strict)
        elif split == TEST:
            raise ValueError(f"{path} would be trained on; leave it out, or give it another name")
        else:
            (validation if split == VALIDATION else training).append(path)
    return training, validation


def files_to_test(paths: Sequence[str]) -> list[Path]:
    """Each file itself; of each folder, its validation file or else its test file."""
    files = []
    for path in map(Path, paths):
        found = (_files_of(path, VALIDATION) or _files_of(path, TEST)) if path.is_dir() else [path]
        if not found:
            raise ValueError(f"{path} has no file called valid or test; name the file to read")
        files += found
    return files
