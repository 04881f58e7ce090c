"""The simulated disk keeps what was synced, and nothing else."""

import signal
import subprocess
import sys
from random import Random

import pytest

from .disk import SECTOR_BYTES, Disk, DiskFault, build_library

# Appends each argument to the file, or syncs it, and prints what came of that.
WRITER = """
import errno, os, sys
file = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
for step in sys.argv[2:]:
    try:
        end = os.fstat(file).st_size
        print(os.fsync(file) or "ok" if step == "sync" else os.pwrite(file, step.encode(), end))
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("library"))


@pytest.fixture
def disk(tmp_path, library):
    return Disk(tmp_path, library)


def write(disk, steps, fault=None, file=None):
    command = [sys.executable, "-uISc", WRITER, file or disk.cache / "file", *steps.split()]
    disk.plan(fault) if fault else disk.mend()
    return subprocess.run(command, env=disk.environment(), capture_output=True, text=True)


def after_power_loss(disk, survival=0):
    disk.lose_power(Random(1), survival)
    file = disk.cache / "file"
    return file.read_bytes() if file.exists() else None


def test_a_power_loss_takes_what_was_not_synced(disk):
    write(disk, "aa sync bb")
    assert (disk.cache / "file").read_bytes() == b"aabb"
    assert after_power_loss(disk) == b"aa"


def test_a_sync_saves_what_an_earlier_process_wrote(disk):
    write(disk, "aa")
    write(disk, "bb sync")
    assert after_power_loss(disk) == b"aabb"


def test_a_power_loss_may_tear_a_write(disk):
    write(disk, "a" * SECTOR_BYTES * 20)
    assert set(after_power_loss(disk, survival=0.5)) == {0, ord("a")}


def test_nothing_is_saved_while_syncing_is_off(disk):
    assert write(disk, "aa sync", DiskFault("nosync", after=0)).stdout.split() == ["2", "ok"]
    assert after_power_loss(disk) is None


def test_no_later_sync_saves_what_a_failed_one_dropped(disk):
    writer = write(disk, "aa sync bb sync cc sync", DiskFault("sync", after=1, times=1))
    assert writer.stdout.split() == ["2", "ok", "2", "EIO", "2", "ok"]
    assert writer.stderr == "disk fault: sync, at file\n"
    assert after_power_loss(disk) == b"aa\0\0cc"


def test_a_disk_fills_in_the_middle_of_a_write(disk):
    writer = write(disk, "aa bb cc dd", DiskFault("full", after=2))
    assert writer.stdout.split() == ["2", "1", "ENOSPC", "ENOSPC"]


def test_a_kill_comes_before_its_call(disk):
    assert write(disk, "aa sync bb sync", DiskFault("kill", after=3)).returncode == -signal.SIGKILL
    assert after_power_loss(disk) == b"aa"


def test_other_files_are_left_alone(disk, tmp_path):
    writer = write(disk, "aa sync", DiskFault("full", after=0), tmp_path / "elsewhere")
    assert writer.stdout.split() == ["2", "ok"]


def test_a_fault_may_come_and_go_while_the_process_runs(disk):
    script = WRITER.replace("sys.argv[2:]", "iter(input, '')")
    command = [sys.executable, "-uISc", script, disk.cache / "file"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=disk.environment(), **pipes) as writer:

        def sync():
            print("sync", file=writer.stdin)
            return writer.stdout.readline().strip()

        assert sync() == "ok"
        for _ in range(2):
            disk.plan(DiskFault("sync", after=1))
            assert [sync(), sync(), sync()] == ["ok", "EIO", "EIO"]
        disk.mend()
        assert sync() == "ok"
        print(file=writer.stdin)


def test_the_disk_works_for_a_process_that_has_no_descriptor_left(disk):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (file + 1, file + 1))"
    script = WRITER.replace("for step", f"{limit}\nfor step")
    command = [sys.executable, "-uISc", script, disk.cache / "file", *["a", "sync"] * 20]
    subprocess.run(command, env=disk.environment(), capture_output=True, check=True)
    assert after_power_loss(disk) == b"a" * 20
