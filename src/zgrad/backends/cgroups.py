"""Reading the limits that Linux's control groups put on this process."""

from collections.abc import Iterator, Sequence
from pathlib import Path


def cgroup_limits(
    controller: str, version_1: Sequence[str], version_2: Sequence[str], root: Path = Path("/")
) -> Iterator[list[int]]:
    """The numbers in each version's files, for the process's group and every group above it.

    A group that sets no limit is left out.
    """
    # A container may see its own cgroup at the top of the mount, so that is always tried.
    memberships = ["0::/", f"0:{controller}:/", *text_of(root / "proc/self/cgroup").splitlines()]
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            # Version 1 has a mount for each controller.
            place = root / "sys/fs/cgroup" / controllers / folder
            files = version_1 if controllers else version_2
            words = " ".join(text_of(place / file) for file in files).split()
            if words and all(word.isdecimal() and int(word) for word in words):
                yield list(map(int, words))


def text_of(path: Path) -> str:
    """Empty if the system has no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
