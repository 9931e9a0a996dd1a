import errno
import fcntl
import json
import os
import subprocess
import sys

import pytest

from hepsom.errors import StoreError
from hepsom.store import lock
from hepsom.store.folder import Folder
from hepsom.store.lock import exclusive, is_held

HOLD = """
import sys
from hepsom.store.folder import Folder
from hepsom.store.lock import exclusive
with exclusive(Folder.at(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    return Folder.at(tmp_path / "new" / "out")


def test_a_second_run_is_refused_until_the_first_is_killed(folder):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, folder.root], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        with pytest.raises(StoreError, match=f"in use .*process {first.pid}"), exclusive(folder):
            pass
        assert is_held(folder)
        first.kill()
    assert not is_held(folder)
    with exclusive(folder):
        assert is_held(folder)
    assert not is_held(folder)


def test_only_our_own_half_written_files_are_cleared(folder):
    ours, theirs = folder.root / "samples" / f".{'a' * 32}.partial", folder.root / "download.partial"
    ours.parent.mkdir(parents=True)
    ours.touch()
    theirs.touch()
    with exclusive(folder):
        assert (ours.exists(), theirs.exists()) == (False, True)


def no_locks(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize("flock", [no_locks, lambda *_: None], ids=["no locks", "locks for one node"])
def test_a_run_on_another_node_is_noticed_without_the_kernels_help(folder, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock.socket, "gethostname", lambda: "node1")
    with exclusive(folder):
        monkeypatch.setattr(lock.socket, "gethostname", lambda: "node2")
        with pytest.raises(StoreError, match="on node1"), exclusive(folder):
            pass
        assert (folder.root / lock.OWNER).exists()


@pytest.mark.parametrize("claim", [json.dumps({"host": "elsewhere", "pid": 1, "job": "7"}), ""])
def test_the_claim_of_a_dead_node_is_taken_over(folder, claim):
    folder.root.mkdir(parents=True)
    (folder.root / lock.OWNER).write_text(claim)
    with exclusive(folder):
        assert json.loads((folder.root / lock.OWNER).read_text())["pid"] == os.getpid()


def test_a_file_in_the_folders_place_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(StoreError, match=r"cannot write to .*out"), exclusive(Folder.at(tmp_path / "out")):
        pass
