"""The files that go wherever a model goes: its tokenizer's, and its settings for generation."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from zgrad.models import hub


def tokenizer_files(sources: Sequence[hub.Source]) -> dict[str, Path]:
    """An adapter's take the place of its base's, which fill in what it has none of."""
    files: dict[str, Path] = {}
    for source in sources:
        source.check_tokenizer_files()
        paths = (path for pattern in hub.TOKENIZER_FILES for path in source.folder.glob(pattern))
        own = {str(path.relative_to(source.folder)): path for path in paths if path.is_file()}
        if own.keys() & {hub.TOKENIZER, "vocab.txt"}:
            files = {name: path for name, path in files.items() if name == hub.GENERATION_CONFIG}
        elif hub.TOKENIZER_CONFIG in own:  # which gives a template or none
            files = {name: path for name, path in files.items() if path.suffix != ".jinja"}
        files |= own
    return files


def copy_tokenizer_files(sources: Sequence[hub.Source], target: Path) -> None:
    for name, path in tokenizer_files(sources).items():
        (target / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target / name)


@contextmanager
def merged_tokenizer_folder(sources: Sequence[hub.Source]) -> Iterator[hub.Source]:
    """A private copy of them all in one folder, with the base's config."""
    with TemporaryDirectory(prefix="zgrad-") as name:
        copy_tokenizer_files(sources, Path(name))
        if (config := sources[0].folder / hub.CONFIG).exists():
            shutil.copyfile(config, Path(name, hub.CONFIG))
        try:
            yield hub.Source(sources[-1].name, None, Path(name))
        except ValueError as error:  # the user knows no such folder
            raise ValueError(str(error).replace(name, sources[-1].name)) from None
