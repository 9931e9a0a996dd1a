"""Faults on one machine. Each run must end as the unbroken one does, at once or after a resume."""

import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from hepsom.errors import StoreError
from hepsom.store.folder import Folder
from hepsom.store.jets import read_jets
from hepsom.tools.status import run_status, sample_status
from tests.analysis.stores import analyse
from tests.cluster.runs import CARD, GENERATE, HEPSOM, assert_same_run, assert_same_sample, reference, runs_in
from tests.cluster.work import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def runs(tmp_path):
    with runs_in(tmp_path) as runs:
        yield runs


def generate(runs, *options):
    return (*GENERATE, "--out", runs.out, "--workers", 1, *options)


def parts_of(out):
    return {path: path.stat().st_mtime_ns for path in sorted(out.glob("samples/tw_sm/*/*.zarr.zip"))}


def test_a_task_that_segfaults_is_tried_again(runs):
    runs.arm("segfault")
    assert "generate-tw_sm 2 is tried again" in runs.call(*generate(runs))
    assert_same_sample(runs.out)
    assert "attempts repeated: 1" in "\n".join(run_status(Folder(runs.out)))


@pytest.mark.parametrize(
    ("number", "status", "phase"),
    [(signal.SIGKILL, -9, "killed"), (signal.SIGINT, 130, "interrupted")],
    ids=["kill -9", "Ctrl-C"],
)
def test_a_stopped_driver_leaves_nothing_running_and_resumes(runs, number, status, phase):
    runs.arm("hold")
    driver = runs.start(*generate(runs))
    runs.await_held()
    os.killpg(driver.pid, number)
    runs.finish(driver, status)
    runs.assert_nothing_left()

    folder, kept = Folder(runs.out), parts_of(runs.out)
    assert next(run_status(folder)).startswith(f"Run: {phase}")
    assert (sample_status(folder)[0].parts, sample_status(folder)[0].state) == (2, "not finished")
    runs.release()
    runs.call(*generate(runs))
    assert kept.items() < parts_of(runs.out).items()
    assert_same_sample(runs.out)


def test_a_second_run_on_one_folder_is_refused_and_harms_nothing(runs):
    runs.arm("hold")
    first = runs.start(*generate(runs))
    runs.await_held()
    assert f"in use by another hepsom run (process {first.pid}" in runs.call(
        *generate(runs, "--set", "seed=2"), status=1
    )
    runs.release()
    runs.finish(first)
    assert Folder(runs.out).read_card().seed == 1
    assert_same_sample(runs.out)


def test_a_full_disk_stops_the_run_with_the_cause_and_it_resumes(runs):
    own_mounts = ("unshare", "--map-root-user", "--mount")
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        pytest.skip("a small disk needs the right to make a mount namespace")
    on_a_small_disk = (
        'mount -t tmpfs -o size=32k tmpfs small && { "$@"; s=$?; cp -a small "my run"; exit $s; }'
    )
    (runs.home / "small").mkdir()
    program = (*own_mounts, "sh", "-c", on_a_small_disk, "sh", *HEPSOM)
    output = runs.call(*GENERATE, "--out", "small", "--workers", 1, program=program, status=1)
    assert ".zarr.zip: No space left on device" in output
    assert Folder(runs.out).read_manifest("tw_sm", "selected") is None
    runs.call(*generate(runs))
    assert_same_sample(runs.out)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {"missing": os.unlink, "truncated": lambda path: os.truncate(path, 1000), "bit-flipped": flip_a_bit}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_part_is_refused_rather_than_left_out_of_a_yield(runs, damage):
    shutil.copytree(reference(), runs.out)
    part = list(parts_of(runs.out))[1]
    DAMAGE[damage](part)
    with pytest.raises(StoreError, match=part.name):
        analyse(Folder(runs.out), Folder(runs.out).read_card())


def test_damaged_parts_alone_are_made_again(runs):
    shutil.copytree(reference(), runs.out)
    whole, *others = parts_of(runs.out).items()
    for (part, _), damage in zip(others, DAMAGE.values(), strict=True):
        damage(part)
    assert sample_status(Folder(runs.out))[0].state.startswith("missing 1 of its parts")
    runs.call("run", CARD, "--out", runs.out, "--workers", 1)
    assert whole in parts_of(runs.out).items()
    assert_same_run(runs.out)


def test_a_sample_grown_tenfold_reuses_its_parts_and_repeats_no_event(runs):
    shutil.copytree(reference(), runs.out)
    folder, kept = Folder(runs.out), parts_of(runs.out)
    small = read_jets(runs.out, folder.read_manifest("tw_sm", "selected")).columns["jet_pt"]
    runs.call(*GENERATE, "--out", runs.out, "--workers", 2, "--events", 2000)
    manifest = folder.read_manifest("tw_sm", "selected")
    large = read_jets(runs.out, manifest).columns["jet_pt"]
    assert manifest.generated == 2000
    assert kept.items() < parts_of(runs.out).items()
    assert np.array_equal(large[: len(small)], small)
    assert len(np.unique(large)) == len(large) > 5 * len(small)


def test_the_live_dashboard_names_the_tasks_in_a_browser(runs):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    runs.arm("hold")
    driver = runs.start(*generate(runs))
    runs.await_held()
    line = wait_until(lambda: [line for line in run_status(Folder(runs.out)) if line.startswith("Dashboard")])
    offline = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    offline += ["--disable-component-update", "--disable-sync"]
    with playwright.sync_playwright() as browsers:
        page = browsers.chromium.launch(executable_path=chromium, args=offline).new_page()
        page.route(
            "**", lambda route: route.continue_() if "//127.0.0.1:" in route.request.url else route.abort()
        )
        page.goto(line[0].split()[1])
        # The plots are drawn on canvases, so ask them for the data that came over the websocket.
        page.wait_for_function(
            """() => window.Bokeh?.documents.some(document => [...document.all_models].some(
                model => model.data?.name && [...model.data.name].includes("generate_tw_sm")))""",
            timeout=60_000,
        )
        page.locator("canvas").first.wait_for()
        page.screenshot(path=runs.home / "dashboard.png")
    runs.release()
    runs.finish(driver)
