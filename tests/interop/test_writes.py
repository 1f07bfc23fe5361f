"""A write is whole or fails, and changes nothing about a file but its contents."""

import errno
import os
import resource
import stat
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import thnn_cy
from thnn_cy import nn, t7
from thnn_cy._atomic import replacing
from thnn_cy.cli import main

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


@pytest.fixture
def path(monkeypatch):
    """A file that holds b"old", in a working folder that every user can reach and write."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        monkeypatch.chdir(folder)
        path = Path(folder, "file")
        path.write_bytes(b"old")
        path.chmod(0o666)
        yield path


@contextmanager
def unprivileged():
    """Root may write anything, so it becomes an ordinary user."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@contextmanager
def room_for(size):
    """A limit on the size of files stands in for a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write(path, data=b"newer"):
    with replacing(path) as file:
        file.write(data)


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("missing", [1, 2000])
def test_a_save_without_room_leaves_the_old_file(missing, path):
    net = nn.Linear(30, 30)
    thnn_cy.save(net, "whole")
    with room_for(os.path.getsize("whole") - missing), pytest.raises(OSError, match=str(path)):
        thnn_cy.save(net, path)
    assert path.read_bytes() == b"old"
    assert sorted(os.listdir()) == ["file", "whole"]


SCALING = "scaling --family temporal --case 100x64 --passes forward --threads 1"


@pytest.mark.parametrize(
    "line",
    [
        "run same.t7 x.npy -o y.npy",
        "run same.t7 x.npy -o y.png",
        f"{SCALING} --json y.json",
        f"{SCALING} --plot y.svg",
    ],
)
def test_a_command_without_room_fails_and_leaves_the_old_file(line, path, rng, capsys):
    if "--plot" in line:
        pytest.importorskip("matplotlib.figure")
    thnn_cy.save(nn.Identity(), "same.t7")
    np.save("x.npy", rng.random((1, 3, 10, 10)))
    output = path.rename(line.split()[-1])
    with room_for(200), pytest.raises(SystemExit) as caught:
        main(line.split())
    assert caught.value.code == 1
    assert f"{output}: File too large" in capsys.readouterr().err
    assert output.read_bytes() == b"old"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("flag", "line", "message"),
    [
        ("-B", "info >/dev/full", "No space left on device"),
        ("-u", "--help >/dev/full", "No space left on device"),
        ("-B", "info >&-", "standard output is closed"),
    ],
)
def test_output_that_cannot_be_printed_is_an_error(flag, line, message):
    script = "import sys, thnn_cy.cli; sys.exit(thnn_cy.cli.main())"
    command = ["sh", "-c", f'"$@" {line}', "sh", sys.executable, flag, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, f"thnn-cy: {message}\n")


def test_an_error_that_the_disk_reports_late_leaves_the_old_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"):
        write(path)
    assert (path.read_bytes(), os.listdir()) == (b"old", ["file"])


def test_the_file_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    synced = []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, path.read_bytes()))

    monkeypatch.setattr(os, "fsync", fsync)
    write(path)
    assert synced == [(path.stat().st_ino, b"old"), (path.parent.stat().st_ino, b"newer")]


def test_a_write_protected_file_stays(path):
    path.chmod(0o444)
    with unprivileged(), pytest.raises(PermissionError, match=str(path)):
        t7.save(1, path)
    assert path.read_bytes() == b"old"


def test_a_new_file_gets_the_usual_mode_and_a_draft_is_private(path):
    Path("usual").touch()
    write("new")
    assert access(Path("new")) == access(Path("usual"))
    with replacing(path):
        [draft] = Path().glob(".*")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


@needs_root
def test_a_file_keeps_its_owner_group_and_mode_whoever_writes_it(path):
    os.chown(path, 1234, 5678)
    path.chmod(0o646)
    write(path)
    assert access(path) == (1234, 5678, stat.S_IFREG | 0o646)
    with unprivileged():
        write(path, b"mine")
    assert access(path) == (1234, 5678, stat.S_IFREG | 0o646)
    assert (path.read_bytes(), os.listdir()) == (b"mine", ["file"])


def test_a_file_keeps_its_extended_attributes_and_gains_none_from_its_folder(path):
    # These entries are the owner, one more user, the group, the mask and the others.
    entries = [(1, 6, -1), (2, 6, os.geteuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "user.origin", b"camera")
        os.setxattr(path.parent, "system.posix_acl_default", acl)
    except (AttributeError, OSError):
        pytest.skip("needs extended attributes")
    write(path)
    assert os.getxattr(path, "user.origin") == b"camera"
    assert "system.posix_acl_access" not in os.listxattr(path)
    os.setxattr(path, "system.posix_acl_access", acl)
    write(path)
    assert os.getxattr(path, "system.posix_acl_access") == acl


@pytest.mark.parametrize("data", [b"", b"x", b"longer" * 50_000], ids=len)
def test_a_writable_file_in_a_read_only_folder_is_written(data, path):
    path.parent.chmod(0o555)
    with unprivileged():
        with pytest.raises(TypeError):
            t7.save([np.zeros(10_000), object()], path)
        assert path.read_bytes() == b"old"
        write(path, data)
        with pytest.raises(PermissionError, match="'new'"):
            write("new")
    assert path.read_bytes() == data


def test_a_file_that_is_a_mount_point_is_written_if_there_is_room(path, monkeypatch):
    monkeypatch.setattr(os, "replace", failing(errno.EBUSY))
    draft = replacing(path)
    file = draft.__enter__()
    file.write(bytes(1000))
    file.flush()
    with room_for(500), pytest.raises(OSError, match="too large"):
        draft.__exit__(None, None, None)
    assert path.read_bytes() == b"old"
    write(path)
    assert (path.read_bytes(), os.listdir()) == (b"newer", ["file"])


def test_symbolic_links_are_followed_and_other_hard_links_keep_the_old_contents(path):
    os.link(path, "snapshot")
    os.symlink("file", "link")
    os.symlink("later", "dangling")
    os.symlink("loop", "loop")
    write("link")
    write("dangling")
    assert path.read_bytes() == Path("later").read_bytes() == b"newer"
    assert Path("snapshot").read_bytes() == b"old"
    with pytest.raises(OSError, match="symbolic links"):
        write("loop")
    assert all(map(os.path.islink, ["link", "dangling", "loop"]))


@pytest.mark.parametrize("name", [".", "missing/", "file/", ""])
def test_a_folders_name_is_refused(name, path):
    with pytest.raises((IsADirectoryError, NotADirectoryError, FileNotFoundError)):
        write(name)
    assert (path.read_bytes(), os.listdir()) == (b"old", ["file"])


@pytest.mark.usefixtures("path")
def test_a_pipe_is_written_and_stays_a_pipe():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write("pipe")
        assert reader.read() == b"newer"
    assert Path("pipe").is_fifo()


def test_a_descriptor_is_written_where_it_stands(path):
    with open(path, "ab") as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "stdout")
        write("stdout")
        log.write(b"!")
    assert path.read_bytes() == b"oldnewer!"
