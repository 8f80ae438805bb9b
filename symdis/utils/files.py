"""Replace one or several files atomically: any failure or kill leaves all the old content or all the new.

A transaction holds a lock, and uses a hidden directory beside the files. That directory contains `new`, the staged
files; `old`, the files that they replace; and `current`, a link to whichever of the two is valid. No system call
replaces several files at once, so each target first becomes a symbolic link through `current`. One rename then
commits, by switching `current` from `old` to `new`. Finalization, which also runs before the next transaction, replaces
each link with its file in `current`.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

MAX_NAME_PREFIX_LENGTH = 60  # characters of up to 4 bytes, so that a hidden name stays within 255 bytes


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` as UTF-8, atomically."""
    with replace_atomically(path) as staged_path:
        staged_path.write_text(text, encoding="utf-8")


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a staged file, which replaces `path` if the block succeeds."""
    target = Path(path)
    if target.exists() and not target.is_file():  # write directly to a device or pipe; opening a directory raises
        yield target
        return
    if target.is_symlink():
        target = target.resolve()
    with replace_files_atomically(target.parent, [target.name]) as staging_directory:
        yield staging_directory / target.name


@contextmanager
def replace_files_atomically(output_directory: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield a private staging directory, whose files replace the `names` in `output_directory` if the block succeeds.

    Staged files inherit the permissions of the old ones, and a name that is not staged is deleted. Transactions with
    the same first name are serialized, so the files do not change during the block.
    """
    with _lock_transaction(output_directory / names[0]) as transaction_directory:
        staging_directory = transaction_directory / "new"
        staging_directory.mkdir(0o700, parents=True)
        yield staging_directory
        existing_names = [name for name in names if (output_directory / name).exists()]
        if existing_names:
            for staged_path in staging_directory.iterdir():
                template_name = staged_path.name if staged_path.name in existing_names else existing_names[0]
                _copy_permissions(output_directory / template_name, staged_path)
        if len(names) == 1:
            (staging_directory / names[0]).replace(output_directory / names[0])
        else:
            _commit_transaction(transaction_directory, existing_names)


def recover_transaction(path: Path) -> None:
    """Complete or roll back a transaction whose process was killed. `path` is the first of its files."""
    if any(map(os.path.lexists, _get_transaction_paths(path))):
        with _lock_transaction(path):
            pass


def _get_transaction_paths(path: Path) -> tuple[Path, Path]:
    """Return the transaction directory and the lock file for `path`."""
    prefix = path.name[:MAX_NAME_PREFIX_LENGTH]
    return path.with_name(f".{prefix}.part"), path.with_name(f".{prefix}.lock")


@contextmanager
def _lock_transaction(path: Path) -> Iterator[Path]:
    """Lock `path`, and yield its transaction directory, which does not exist yet. Finalize on entry and on exit.

    An OSError about a temporary file is raised again with the name of the user's file.
    """
    transaction_directory, lock_path = _get_transaction_paths(path)
    try:
        if not path.parent.is_dir():  # FileLock would create it
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        with FileLock(lock_path):
            try:
                _finalize_transaction(transaction_directory)
                try:
                    yield transaction_directory
                finally:
                    _finalize_transaction(transaction_directory)
            finally:
                with suppress(PermissionError, FileNotFoundError):  # Windows removes it on release
                    lock_path.unlink()
    except OSError as error:
        reported_name = path.name
        if isinstance(error.filename, str | os.PathLike):
            failed_path = Path(error.filename)
            if {lock_path.name, transaction_directory.name}.isdisjoint(failed_path.parts):
                raise
            if failed_path.parent.name == "new":
                reported_name = failed_path.name
        raise OSError(error.errno, error.strerror or str(error), str(path.with_name(reported_name))) from error


def _copy_permissions(source: Path, destination: Path) -> None:
    with suppress(PermissionError, AttributeError):  # changing the owner needs privileges, and Windows has no chown
        os.chown(destination, -1, source.stat().st_gid)
        os.chown(destination, source.stat().st_uid, -1)
    with suppress(PermissionError):  # FAT has no modes
        shutil.copymode(source, destination)


def _commit_transaction(transaction_directory: Path, existing_names: Sequence[str]) -> None:
    """Make the staged files `current`, replacing the files with `existing_names`."""
    output_directory = transaction_directory.parent
    old_directory = transaction_directory / "old"
    staging_directory = transaction_directory / "new"
    current_path = transaction_directory / "current"
    temporary_link = transaction_directory / "link"
    old_directory.mkdir()
    _copy_permissions(old_directory, staging_directory)
    try:
        for name in existing_names:
            os.link((output_directory / name).resolve(), old_directory / name)
        current_path.symlink_to(old_directory.name, target_is_directory=True)
        # Windows can create a directory symlink but not replace one. Try it before any file depends on `current`.
        temporary_link.symlink_to(old_directory.name, target_is_directory=True)
        temporary_link.replace(current_path)
    except OSError:  # without links, a kill can leave a subset of one version visible until the next transaction
        temporary_link.unlink(missing_ok=True)
        current_path.unlink(missing_ok=True)
        for name in existing_names:
            (old_directory / name).unlink(missing_ok=True)
            (output_directory / name).replace(old_directory / name)
        staging_directory.replace(current_path)
        return
    for name in sorted({*existing_names, *os.listdir(staging_directory)}):
        temporary_link.symlink_to(Path(transaction_directory.name, current_path.name, name))
        temporary_link.replace(output_directory / name)
    temporary_link.symlink_to(staging_directory.name, target_is_directory=True)
    temporary_link.replace(current_path)


def _finalize_transaction(transaction_directory: Path) -> None:
    """Move the valid files to their targets, and delete `transaction_directory`. Safe to interrupt and repeat."""
    if not transaction_directory.exists():
        return
    current_path = transaction_directory / "current"
    old_directory = transaction_directory / "old"
    source_directory = current_path if current_path.exists() else old_directory
    for name in sorted({path.name for path in transaction_directory.glob("*/*")}):
        target = transaction_directory.parent / name
        is_transaction_link = target.is_symlink() and target.readlink().parts[0] == transaction_directory.name
        if os.path.lexists(source_directory / name) and (is_transaction_link or not os.path.lexists(target)):
            (source_directory / name).replace(target)
        elif is_transaction_link:
            target.unlink()
    if old_directory.exists():
        shutil.rmtree(old_directory)  # first, or it would become valid again once `current` is deleted
    shutil.rmtree(transaction_directory)
