"""Writing a file so that success means that it is whole, and a failure leaves the old one."""

import errno
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

# These errors say that a file cannot be made or renamed here, though the old one may be written.
# EBUSY is for a file that is a mount point, as in a container.
FORBIDDEN = errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY


class Writer(io.BufferedWriter):
    """A file that hides its descriptor, so that every byte passes through a checked `write`.

    Given a descriptor, `np.save` writes through C's stdio and misses an error in the last block.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(io.FileIO(descriptor, "w", closefd=False))

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a new file that takes the place of `path`, or of its target, if the block succeeds.

    An old file must be writable, and keeps its owner, group, mode and extended attributes.
    A pipe, a device or a descriptor such as /dev/stdout is written directly.
    """
    path = os.fspath(path)
    with ExitStack() as stack:
        stack.enter_context(naming(path))
        if (old := open_existing(path)) is not None:
            stack.callback(os.close, old)
        if old is not None and (
            descriptor_named(path) is not None or not stat.S_ISREG(os.fstat(old).st_mode)
        ):
            descriptor = old
        else:
            descriptor = stack.enter_context(drafting(os.path.realpath(path), old))
        with Writer(descriptor) as file:
            yield file


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Makes a system error name `path`, where it would name a draft or nothing."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def descriptor_named(path: str) -> int | None:
    """The open descriptor that `path` stands for, as /dev/stdout does for 1."""
    for _ in range(40):  # Linux follows no more links than this.
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def open_existing(path: str) -> int | None:
    """Opens `path` for writing without changing it, so the system decides if that is allowed."""
    if (descriptor := descriptor_named(path)) is not None:
        return os.dup(descriptor)  # Opening it again would lose its position.
    try:
        os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):  # A name that ends in a slash means a folder.
            raise
        return None
    # Only with O_CREAT does Linux refuse a file that a stranger has left in a folder such as /tmp.
    return os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)


@contextmanager
def drafting(target: str, old: int | None) -> Iterator[int]:
    """Opens a draft, and afterwards renames it to `target`, or failing that copies it to `old`."""
    folder = os.path.dirname(target)
    name = os.path.join(folder, f".thnn_cy-{os.urandom(8).hex()}.tmp")
    mode = 0o666 if old is None else 0o600  # The old file may be private.
    with ExitStack() as stack:
        try:
            draft = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        except OSError as error:
            if old is None or error.errno not in FORBIDDEN:
                raise
            draft = stack.enter_context(tempfile.TemporaryFile()).fileno()
            can_rename = False
        else:
            stack.callback(discard, name)
            stack.callback(os.close, draft)
            can_rename = True

        yield draft

        if can_rename and (old is None or copy_attributes(old, draft)):
            os.fsync(draft)
            try:
                os.replace(name, target)
            except OSError as error:
                if old is None or error.errno not in FORBIDDEN:
                    raise
            else:
                sync_folder(folder)
                return
        assert old is not None
        overwrite(old, draft)


def discard(name: str) -> None:
    with suppress(OSError):
        os.remove(name)


def extended_attributes(descriptor: int) -> dict[str, bytes]:
    """These include the access control list. Security labels are left to the system."""
    try:
        names = os.listxattr(descriptor)
    except (AttributeError, OSError):  # The system or the file system has none.
        return {}
    return {n: os.getxattr(descriptor, n) for n in names if not n.startswith("security.")}


def copy_attributes(old: int, draft: int) -> bool:
    """Gives the draft all that decides who may use the old file. False if that is not allowed."""
    status = os.fstat(old)
    try:
        os.fchown(draft, status.st_uid, status.st_gid)
        attributes = extended_attributes(old)
        for name in extended_attributes(draft).keys() - attributes:  # The folder gave it these.
            os.removexattr(draft, name)
        for name, value in attributes.items():
            os.setxattr(draft, name, value)
        os.fchmod(draft, stat.S_IMODE(status.st_mode))
    except OSError as error:
        # EINVAL is for an owner that this user namespace does not know.
        if error.errno not in (*FORBIDDEN, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise
        return False
    return True


def sync_folder(folder: str) -> None:
    """Makes a rename outlast a power cut, if the folder can be read and its file system syncs."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (*FORBIDDEN, errno.EINVAL, errno.ENOTSUP):
            raise


def overwrite(old: int, draft: int) -> None:
    """Copies a finished draft into the old file, once it is known that there is room for it."""

    def copy_from(start: int) -> None:
        with open(draft, "rb", closefd=False) as source, Writer(old) as file:
            source.seek(start)
            file.seek(start)
            shutil.copyfileobj(source, file)
        os.fsync(old)

    size = os.fstat(old).st_size
    try:
        copy_from(size)  # Growing the file to its new size tests for room, and can be undone.
    except BaseException:
        os.ftruncate(old, size)
        raise
    # An interrupted copy must leave a short file, which readers refuse, and not a mix of the two.
    os.ftruncate(old, 0)
    copy_from(0)
