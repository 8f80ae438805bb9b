import errno
import itertools
import os
import stat
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from symdis.utils.files import recover_transaction, replace_atomically, replace_files_atomically, write_text

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and fork")

NAMES = ["labels.csv", "model.json", "front.csv", "report.html"]
OLD_FILES = {"labels.csv": ("old", 0o600), "model.json": ("old", 0o664), "front.csv": ("old", 0o644)}
NEW_FILES = {"labels.csv": ("new", 0o600), "model.json": ("new", 0o664), "report.html": ("new", 0o600)}
FILE_SYSTEM_EVENTS = {
    "open",
    "os.chmod",
    "os.chown",
    "os.link",
    "os.mkdir",
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.symlink",
}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def read_result_files(directory):
    return {
        name: ((directory / name).read_text(), get_mode(directory / name))
        for name in NAMES
        if (directory / name).exists()
    }


def write_with_fault(step, fault, directory, file_system):
    """Write in a child process, inject `fault` at file system call number `step`, and return whether it occurred."""
    child_pid = os.fork()
    if child_pid != 0:
        return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == 1
    calls = []

    def inject_fault(event, arguments):
        if event == "os.link" and file_system == "fat":
            raise OSError(errno.EPERM, "Operation not permitted")
        if event == "os.rename" and file_system == "ntfs" and os.path.isdir(arguments[1]):
            raise OSError(errno.EACCES, "Access is denied")  # MoveFileEx replaces no directory or directory symlink
        if event not in FILE_SYSTEM_EVENTS:
            return
        calls.append(event)
        if len(calls) == step or (len(calls) > step and fault == "persistent failure"):
            if fault == "kill":
                os._exit(1)
            raise OSError(errno.EIO, "Input/output error")

    try:
        sys.addaudithook(inject_fault)
        with replace_files_atomically(directory, NAMES) as staging_directory:
            for name in NEW_FILES:
                write_text(staging_directory / name, "new")
    finally:
        os._exit(int(len(calls) >= step))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("fault", "file_system"),
    [("kill", "posix"), ("failure", "posix"), ("persistent failure", "posix"), ("kill", "fat"), ("kill", "ntfs")],
)
def test_fault_at_any_step_leaves_all_old_or_all_new_files(tmp_path, fault, file_system):
    outcomes = []
    for step in itertools.count(1):
        directory = tmp_path / str(step)
        directory.mkdir()
        for name, (text, permissions) in (OLD_FILES | {"unrelated.txt": ("unrelated", 0o644)}).items():
            (directory / name).write_text(text)
            (directory / name).chmod(permissions)
        fault_occurred = write_with_fault(step, fault, directory, file_system)
        before_recovery = read_result_files(directory)
        recover_transaction(directory / NAMES[0])
        result = read_result_files(directory)
        outcomes.append(result)
        assert result in (OLD_FILES, NEW_FILES)
        if file_system == "posix":
            assert before_recovery == result
        else:
            assert before_recovery.items() <= result.items()
        assert sorted(os.listdir(directory)) == sorted([*result, "unrelated.txt"])
        assert not any(path.is_symlink() for path in directory.iterdir())
        if not fault_occurred:
            break
    assert OLD_FILES in outcomes and outcomes[-1] == NEW_FILES and len(outcomes) > 40


def test_a_private_file_stays_private_also_while_it_is_written(tmp_path):
    path = tmp_path / "model.json"
    path.touch(mode=0o600)
    with replace_atomically(path) as staged_path:
        staged_path.write_text("new")
        assert get_mode(staged_path.parent) & 0o077 == 0
    assert (path.read_text(), get_mode(path)) == ("new", 0o600)


def test_concurrent_writers_are_serialized(tmp_path):
    path = tmp_path / "counter"
    path.write_text("0")

    def increment_counter(_):
        with replace_atomically(path) as staged_path:
            staged_path.write_text(str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(20)))
    assert (path.read_text(), os.listdir(tmp_path)) == ("20", ["counter"])


def test_symlink_target_is_replaced(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "new"


def test_error_names_the_target_file(tmp_path):
    with pytest.raises(FileNotFoundError) as error_info:
        write_text(tmp_path / "absent" / "model.json", "new")
    assert error_info.value.filename == str(tmp_path / "absent" / "model.json")
    with (
        pytest.raises(OSError, match="No space") as error_info,
        replace_files_atomically(tmp_path, NAMES) as staging_directory,
        replace_atomically(staging_directory / "model.json"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (error_info.value.filename, os.listdir(tmp_path)) == (str(tmp_path / "model.json"), [])
