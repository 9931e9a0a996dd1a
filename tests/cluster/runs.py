"""Real `hepsom` commands on a tiny card, with faults on cue, and an unbroken run to compare them with."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from tests.cluster.work import wait_until

HERE = Path(__file__).parent
CARD = str(HERE / "tiny.toml")
GENERATE = ("generate", CARD, "--sample", "tw_sm")
THIRD_PART = "*/tw_sm/*/000002-*.zarr.zip"
HEPSOM = (sys.executable, "-m", "hepsom")


class Runs:
    def __init__(
        self, home: Path, prefix: Sequence[str] = (), environment: Mapping[str, str] = os.environ
    ) -> None:
        self.home, self.out, self._prefix = home, home / "my run", prefix
        self._faults, self.scratch = home / "faults", home / "scratch"
        self._faults.mkdir()
        self.scratch.mkdir()
        hooks = {"PYTHONPATH": str(HERE / "hooks"), "FAULTS": str(self._faults), "TMPDIR": str(self.scratch)}
        self.environment = {**environment, **hooks}
        self._started: list[subprocess.Popen] = []

    def start(self, *arguments: object, program: Sequence[str] = HEPSOM) -> subprocess.Popen:
        command = [*self._prefix, *program, *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(
            command,
            env=self.environment,
            cwd=self.home,
            text=True,
            start_new_session=True,
            # A test run started in a shell's background ignores Ctrl-C, and its children would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )
        self._started.append(process)
        return process

    def finish(self, process: subprocess.Popen, status: int = 0) -> str:
        output, _ = process.communicate(timeout=240)
        assert process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def call(self, *arguments: object, status: int = 0, program: Sequence[str] = HEPSOM) -> str:
        return self.finish(self.start(*arguments, program=program), status)

    def site(self, text: str) -> tuple[str, Path]:
        (self.home / "site.toml").write_text(text)
        return "--site", self.home / "site.toml"

    def arm(self, fault: str, pattern: str = THIRD_PART) -> None:
        for mark in self._faults.glob("held-*"):
            mark.unlink()
        (self._faults / "next").write_text(pattern)
        (self._faults / "next").replace(self._faults / fault)

    def release(self) -> None:
        (self._faults / "hold").unlink(missing_ok=True)

    def await_held(self, count: int = 1) -> str:
        """Wait until `count` processes have come to the hold. The SLURM job of the last."""
        wait_until(
            lambda: self._raise_if_all_failed() or len(list(self._faults.glob("held-*"))) >= count, 180
        )
        return max(self._faults.glob("held-*"), key=lambda mark: mark.stat().st_mtime).name.split("-")[2]

    def processes(self) -> list[psutil.Process]:
        """Every live process that came of these runs."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("FAULTS") == str(self._faults):
                    found.append(process)
        return found

    def assert_nothing_left(self) -> None:
        wait_until(lambda: not self.processes(), 30)
        assert not list(self.out.glob("logs/.run-*"))
        assert not list(self.scratch.glob("hepsom-*"))

    def close(self) -> None:
        self.release()
        for process in self._started:
            process.kill()
            process.communicate()
        assert not (self._faults / "outside").exists()

    def _raise_if_all_failed(self) -> None:
        if self._started and all(process.poll() for process in self._started):
            raise AssertionError(self._started[-1].communicate()[0])


@contextlib.contextmanager
def runs_in(home: Path, *where: object) -> Iterator[Runs]:
    with contextlib.closing(Runs(home, *where)) as runs:
        yield runs


_REFERENCE_HOME = tempfile.TemporaryDirectory(prefix="hepsom-reference-")


@cache
def reference() -> Path:
    """The tiny card, run once on one local worker with no fault."""
    with runs_in(Path(tempfile.mkdtemp(dir=_REFERENCE_HOME.name))) as runs:
        runs.call("run", CARD, "--out", runs.out, "--workers", 1)
        return runs.out


def assert_same_sample(out: Path, sample: str = "tw_sm") -> None:
    def stored(root: Path) -> tuple:
        manifest = Folder(root).read_manifest(sample, "selected")
        jets = read_jets(root, manifest)
        assert len(jets) > 5
        tables = [
            {name: array.tobytes() for name, array in table.items()} for table in (jets.columns, jets.subjets)
        ]
        return tables, manifest.generated, manifest.sum_weights, manifest.cross_section_fb

    assert stored(out) == stored(reference())
    assert not list(out.rglob("*.partial"))


def assert_same_run(out: Path) -> None:
    for sample in ("tw_sm", "qcd"):
        assert_same_sample(out, sample)
    found, expected = (np.load(root / "map.npz")["weights"] for root in (out, reference()))
    assert found.tobytes() == expected.tobytes()
    found, expected = (json.loads((root / "results.json").read_text()) for root in (out, reference()))
    assert found | {"provenance": None} == expected | {"provenance": None}
    assert (out / "report.html").exists()
