"""Files and folders keep the permissions of what they replace, and a signal leaves no draft."""

import os
import signal
import stat
import struct

import pytest

import zgrad
from helpers import run_python
from zgrad.formats import files
from zgrad.formats.signals import unhandled_signals

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def permissions(path):
    acls = {name: os.getxattr(path, name) for name in os.listxattr(path) if "acl" in name}
    return stat.S_IMODE(path.stat().st_mode), path.stat().st_uid, path.stat().st_gid, acls


def let_in(user, path, kind):
    """An ACL for the owner and one more user, in the layout of Linux's posix_acl_xattr.h."""
    entries = [(0x01, 7, -1), (0x02, 5, user), (0x04, 0, -1), (0x10, 5, -1), (0x20, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, kind, acl)
    except OSError:
        pytest.skip("this file system has no ACLs")


def another_group():
    groups = [4321] if os.geteuid() == 0 else [g for g in os.getgroups() if g != os.getegid()]
    return groups[0] if groups else pytest.skip("this user is in one group")


@pytest.mark.parametrize("mode", [0o700, 0o2770, 0o755])
def test_a_folder_and_its_draft_keep_the_mode_and_group(tmp_path, mode):
    (target := tmp_path / "out").mkdir()
    os.chown(target, -1, group := another_group())
    target.chmod(mode)
    before = permissions(target)
    with files.new_folder(target) as draft:
        assert permissions(draft) == before
        (draft / "weights").touch()
    assert permissions(target) == before
    assert ((target / "weights").stat().st_gid == group) == bool(mode & stat.S_ISGID)


def test_a_folders_default_acl_governs_its_new_files(tmp_path):
    (target := tmp_path / "out").mkdir()
    let_in(1234, target, DEFAULT)
    (target / "probe").touch()
    expected = permissions(target), permissions(target / "probe")
    (target / "probe").unlink()
    with files.new_folder(target) as draft:
        (draft / "weights").touch()
    assert (permissions(target), permissions(target / "weights")) == expected


@pytest.mark.parametrize("has_acl", [False, True])
def test_a_file_keeps_its_own_acl_and_takes_none_from_its_folder(tmp_path, has_acl):
    (target := tmp_path / "state").touch(0o640)
    if has_acl:
        let_in(1234, target, ACCESS)
    let_in(5678, tmp_path, DEFAULT)
    before = permissions(target)
    zgrad.save([1], target)
    assert permissions(target) == before


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    (target := tmp_path / "state").touch(0o640)
    os.chown(target, -1, another_group())
    monkeypatch.setattr(os, "chown", refuse)
    zgrad.save([1], target)
    assert permissions(target)[0] == 0o600


def test_what_is_new_follows_the_umask(tmp_path):
    with files.new_folder(tmp_path / "out") as draft:
        zgrad.save([1], draft / "state")
    assert [permissions(tmp_path / name)[0] for name in ("out", "out/state")] == [0o755, 0o644]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_ends_the_process_and_leaves_no_draft(tmp_path, number):
    (tmp_path / "old").write_text("whole")
    script = f"""
import pathlib, signal
from zgrad.formats import files
signal.signal(signal.SIGHUP, signal.SIG_IGN)
with files.new_folder(pathlib.Path("out")) as draft, files.replacing(pathlib.Path("old")) as file:
    (draft / "weights").write_text("half")
    signal.raise_signal(signal.SIGHUP)
    signal.raise_signal({int(number)})
"""
    assert run_python("-c", script, cwd=tmp_path).returncode == -number
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "whole"}


def test_saving_leaves_the_handlers_as_they_were(tmp_path):
    before = unhandled_signals()
    zgrad.save([1], tmp_path / "state")
    assert unhandled_signals() == before
    assert signal.SIGUSR2 in before
