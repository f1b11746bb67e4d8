"""Which folder a run writes, and whether it starts there or resumes. The leading rank decides."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from zgrad.cli.runs import FREE_ON_RESUME, SETTING_FLAGS
from zgrad.training import team
from zgrad.training.run_folder import RunFolder


def run_to_resume(args: argparse.Namespace, own_flags: Iterable[str]) -> RunFolder | None:
    """None if a run is to start, as one that was killed too soon to describe itself must again.

    That takes its first command, which differs from a bare --resume in giving a setting or one of
    `own_flags`.
    """
    if args.out is None:
        if args.resume:
            raise ValueError("--resume needs --out, the folder of the run to continue")
        return None
    folder, flags = RunFolder(args.out), {"epochs", *SETTING_FLAGS, *own_flags}
    is_bare = all(getattr(args, name) is None for name in flags.difference(FREE_ON_RESUME))

    def decide() -> str:
        if args.resume and folder.description_file.exists():
            return "resume"
        if args.resume and (is_bare or folder.is_used()):
            raise ValueError(
                f"{folder.path} has no run.json, so there is no run to resume; if one was stopped"
                " before it began, repeat its first command"
            )
        folder.check_unused()
        return "start"

    return folder if team.ask_leader(decide) == "resume" else None


@contextmanager
def claimed(
    args: argparse.Namespace, create: Callable[[RunFolder], None] | None
) -> Iterator[RunFolder]:
    """The run's folder, which no other run can write during the block. `create` fills a new one."""

    def claim() -> str:
        folder = RunFolder(args.out) if args.out else RunFolder.numbered(Path("runs"), args.command)
        held.enter_context(folder.locked())
        if create:
            create(folder)
        return str(folder.path)

    with ExitStack() as held:
        yield RunFolder(Path(team.ask_leader(claim)))
