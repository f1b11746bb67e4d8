"""Which files of a folder are to train on, and which to validate or test on."""

from collections.abc import Sequence
from pathlib import Path

from zgrad.data import tables

_VALIDATION_NAMES = ("valid", "validation", "val", "dev")


def _file_called(folder: Path, names: Sequence[str]) -> list[Path]:
    """The one such file, or none."""
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.stem.lower() in names and file.suffix.lower() in (*tables.SUFFIXES, ".txt")
    ]
    if len(files) > 1:
        raise ValueError(f"{folder} has both {files[0].name} and {files[1].name}; keep one")
    return files


def split_files(paths: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """The files to train on and, from any folders, those to validate on."""
    training, validation = [], []
    for path in map(Path, paths):
        if not path.is_dir():
            training.append(path)
            continue
        if not (found := _file_called(path, ["train"])):
            raise ValueError(f"{path} has no file called train, such as train.jsonl")
        training += found
        validation += _file_called(path, _VALIDATION_NAMES)
    return training, validation


def file_to_test(path: Path) -> Path:
    """A file itself; of a folder, its validation file or else its test file."""
    if not path.is_dir():
        return path
    for found in _file_called(path, _VALIDATION_NAMES) or _file_called(path, ["test"]):
        return found
    raise ValueError(f"{path} has no file called valid or test; name the file to read")
