"""Reading the limits that Linux's control groups put on this process."""

from collections.abc import Iterator
from pathlib import Path, PurePath


def cgroup_folders(controller: str, root: Path = Path("/")) -> set[Path]:
    """Those of the process's group and of every group above it, in both versions of cgroups."""
    groups = {1: PurePath("/"), 2: PurePath("/")}
    for membership in text_of(root / "proc/self/cgroup").splitlines():
        controllers, _, path = membership.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups[1 if controllers else 2] = PurePath("/", path)
    folders = set()
    for version, top, mount in _mounts(controller, root):
        # A container may see its own group at the top of the mount, under another name.
        group = groups[version] if groups[version].is_relative_to(top) else top
        below = group.relative_to(top)
        folders |= {mount / folder for folder in (below, *below.parents)}
    return folders


def _mounts(controller: str, root: Path) -> Iterator[tuple[int, PurePath, Path]]:
    """Each one's version, the group at its top, and its folder."""
    usual = root / "sys/fs/cgroup"
    yield 2, PurePath("/"), usual
    for folder in usual.glob(f"*{controller}*"):
        if controller in folder.name.split(","):
            yield 1, PurePath("/"), folder
    for line in text_of(root / "proc/self/mountinfo").splitlines():
        match line.split():
            case [_, _, _, top, place, *_, "-", "cgroup2", _, _]:
                yield 2, PurePath(top), root / place.lstrip("/")
            case [_, _, _, top, place, *_, "-", "cgroup", _, has] if controller in has.split(","):
                yield 1, PurePath(top), root / place.lstrip("/")


def limit_in(*files: Path) -> list[int]:
    """The numbers that the files hold, or none if they set no limit."""
    words = " ".join(map(text_of, files)).split()
    return list(map(int, words)) if all(w.isdecimal() and int(w) for w in words) else []


def text_of(path: Path) -> str:
    """Empty if the system has no such file."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
