"""Which files make a sample, how they combine, and what a bad one does to the store."""

import shutil

import numpy as np
import pytest
import uproot

from hepsom.errors import ConfigError, InputError
from hepsom.normalisation import (
    NO_CROSS_SECTION,
    FileTotals,
    StatedProcess,
    combine_files,
    require_one_process,
)
from hepsom.produce import ingest as ingest_stage
from hepsom.produce.ingest import ingest_plan
from hepsom.readers import delphes
from hepsom.store.folder import Folder
from hepsom.store.samples import why_stale
from tests.readers.ingesting import DELPHES, DELPHES_NO_TRUTH, LHE, card_for, contents, ingest, run_plan

FEATURES = 'features.names=["x"]'


def tables(folder, *values):
    folder.mkdir(exist_ok=True)
    for value in values:
        (folder / f"{value}.csv").write_text(f"x,weight\n{value},{value}\n")
    return [folder / f"{value}.csv" for value in values]


def damaged_basket(path):
    """Whole as far as a survey can tell."""
    with uproot.open(DELPHES) as file:
        where = int(file["Delphes"]["Particle.PT"].member("fBasketSeek")[0]) + 500
    content = bytearray(DELPHES.read_bytes())
    content[where : where + 64] = bytes(64)
    content[50] ^= 1  # in the UUID, so that it is no copy
    path.write_bytes(content)
    return path


def test_globs_lists_links_and_copies_count_each_file_once_in_order(tmp_path):
    folder = tmp_path / "run [1]"
    one, two, _ = tables(folder, 1, 2, 3)
    (folder / "link.csv").symlink_to(one)
    shutil.copy(two, folder / "copy.csv")
    (tmp_path / "files.txt").write_text(
        "\ufeff# mine\r\n\r\n run [1]/3.csv \r\nrun [1]/1*.csv\r\n", newline=""
    )
    jets, manifest = ingest(tmp_path / "out", [tmp_path / "files.txt", folder / "*.csv", one], FEATURES)
    assert (list(jets.columns["x"]), list(jets.columns["event"])) == ([3, 1, 2], [0, 1, 2])
    assert f"{folder / 'copy.csv'} repeats {two} and counts once." in manifest.notes


def test_a_copy_of_a_root_file_counts_once(tmp_path):
    _, manifest = ingest(tmp_path / "out", [DELPHES, shutil.copy(DELPHES, tmp_path / "a: copy.root")])
    assert manifest.generated == 12


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent.root", None, "cannot read .*absent.root: No such file"),
        ("absent*.root", None, "no file matches"),
        ("empty.root", b"", "empty.root is empty"),
        ("page.root", b"<html>404</html>", "page.root is not a ROOT, LHE, HepMC"),
        ("cut.root", DELPHES.read_bytes()[:100_000], "cut.root is .*truncated"),
        ("cut.lhe.gz", LHE.read_bytes()[:3000], "cut.lhe.gz is truncated"),
        ("cut.parquet", b"PAR1" + bytes(100), "cut.parquet is damaged or truncated"),
        ("cut.npz", b"PK\3\4" + bytes(100), "cut.npz is damaged or truncated"),
        ("table.txt", b"x y\n1 2\n", "table.txt names no file that exists.*rename a table to .csv"),
        ("other.lhe.gz", LHE.read_bytes(), "other.lhe.gz is a LHE file, but .* is a Delphes file"),
        ("other.root", DELPHES_NO_TRUTH.read_bytes(), "other.root lacks the Particle branch"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_bad_file_is_refused_by_name_before_anything_is_written(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        ingest(tmp_path / "out", [DELPHES, tmp_path / name])
    assert not (tmp_path / "out").exists()


def test_damage_found_while_reading_leaves_the_store_as_it_was_unless_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(ingest_stage, "QUICK_FILES", 0)
    monkeypatch.setattr(delphes, "LEAST_EVENTS", 6)
    out, bad = tmp_path / "out", [damaged_basket(tmp_path / "bad.root"), tmp_path / "absent.root"]
    ingest(out, tables(tmp_path, 1), FEATURES)
    before = contents(out)
    with pytest.raises(InputError, match=r"bad.root is damaged.*\n.*--skip-bad-files"):
        ingest(out, [DELPHES, bad[0]])
    assert contents(out) == before

    jets, manifest = ingest(out, [bad[0], DELPHES, bad[1]], skip_bad_files=True)
    clean_jets, clean = ingest(tmp_path / "clean", DELPHES)
    np.testing.assert_equal(jets.columns, clean_jets.columns)
    assert (manifest.sum_weights, manifest.cross_section_fb) == (clean.sum_weights, clean.cross_section_fb)
    assert list(manifest.provenance["skipped"]) == list(map(str, bad))
    assert all(str(path) in note for path, note in zip(bad, manifest.notes, strict=True))
    with pytest.raises(InputError, match=r"absent\.root"):
        ingest(out, bad[1], skip_bad_files=True)


def test_only_new_changed_or_damaged_parts_are_read_again(tmp_path):
    folder, card = Folder.at(tmp_path / "out"), card_for(tmp_path / "*.csv", FEATURES)

    def tasks():
        return run_plan(ingest_plan(folder, card, "mine"))

    one, _ = tables(tmp_path, 1, 2)
    assert (tasks(), tasks()) == (2, 0)
    tables(tmp_path, 3)
    one.write_text("x,weight\n10,10\n")
    assert tasks() == 2
    manifest = folder.read_manifest("mine", "selected")
    assert manifest.sum_weights == 15
    (folder.root / manifest.parts[1].file).write_bytes(b"lost")
    assert (tasks(), tasks()) == (1, 0)


@pytest.mark.parametrize("ingested", [True, False])
def test_an_ingested_sample_outlasts_its_files_and_a_cards_does_not(tmp_path, ingested):
    (path,) = tables(tmp_path, 1)
    ingest(tmp_path / "out", path, FEATURES, ingested=ingested)
    path.unlink()
    if ingested:
        assert len(ingest(tmp_path / "out", path, FEATURES, ingested=True)[0]) == 1
    else:
        with pytest.raises(InputError, match="No such file"):
            ingest(tmp_path / "out", path, FEATURES)


def test_what_would_fail_in_a_job_is_refused_first(tmp_path, monkeypatch):
    monkeypatch.setenv("HEPSOM_DELPHES", str(tmp_path))
    for override, cause in (
        ("detector.delphes.card=delphes_card_CMS.tcl", "no DelphesHepMC2 in HEPSOM_DELPHES"),
        ("samples.mine.events=5", "reads all of its files"),
    ):
        with pytest.raises(ConfigError, match=cause):
            ingest_plan(Folder.at(tmp_path), card_for(LHE, override), "mine")


def totals(events, weight, sigma):
    return FileTotals("file", events, events * weight, events * weight**2, sigma)


def test_runs_of_one_process_average_by_events_whatever_their_weights_mean():
    same = combine_files([totals(1000, 0.100, 100), totals(3000, 0.104, 104)], None)
    assert (same.cross_section_fb, same.weight_scales) == (103, [1, 1])
    # As MadGraph writes them with event_norm = sum.
    unlike = combine_files([totals(1000, 0.1 / 1000, 100), totals(4000, 0.1 / 4000, 100)], None)
    assert (unlike.cross_section_fb, unlike.weight_scales) == (100, pytest.approx([1, 4]))


def test_files_that_disagree_are_refused_until_told_how_to_combine():
    with pytest.raises(InputError, match=r"b states 20 fb, but a states 100 fb\. Set `combine`"):
        require_one_process([StatedProcess("a", 1000, 100, {}), StatedProcess("b", 3000, 20, {})])
    files = [totals(1000, 1, 100), totals(3000, 1, 20)]
    assert combine_files(files, "mean").cross_section_fb == 40
    summed = combine_files(files, "sum")
    weights = np.multiply([1000, 3000], summed.weight_scales)
    assert list(summed.cross_section_fb * weights / weights.sum()) == pytest.approx([100, 20])
    with pytest.raises(InputError, match="states no cross section"):
        combine_files([files[0], totals(10, 1, None)], "sum")


def test_negative_weights_that_only_fluctuate_are_left_alone():
    files = [FileTotals("a", 100, 30, 100, 50), FileTotals("b", 100, 50, 100, 50)]
    assert combine_files(files, None).weight_scales == [1, 1]


def test_a_delphes_sample_is_stale_only_if_the_jet_settings_change(tmp_path):
    _, manifest = ingest(tmp_path, DELPHES)
    unrelated = card_for(DELPHES, "detector.field=2", "generation.multiparton_interactions=false")
    assert why_stale(unrelated, manifest) is None
    assert "jets.min_pt" in why_stale(card_for(DELPHES, "jets.min_pt=300"), manifest)


@pytest.mark.parametrize(
    ("setting", "asks"), [("role=signal", True), ("role=data", False), ("cross_section_fb=10", False)]
)
def test_a_cross_section_is_asked_for_only_where_one_is_needed(tmp_path, caplog, setting, asks):
    files = tables(tmp_path, 1)
    _, manifest = ingest(tmp_path / "out", files, FEATURES, f"samples.mine.{setting}")
    assert manifest.notes == [NO_CROSS_SECTION] * asks
    assert manifest.notes_for(card_for(files, "samples.mine.cross_section_fb=3").sample("mine")) == []
    assert not caplog.records  # the command prints the notes


def test_top_decay_is_refused_for_showered_files(tmp_path):
    with pytest.raises(InputError, match="decayed already; remove the sample's `top_decay`"):
        ingest(tmp_path, DELPHES, "samples.mine.top_decay=cbb")


def test_a_cross_section_given_for_a_sum_needs_all_its_files(tmp_path):
    files, given = [DELPHES, tmp_path / "absent.root"], "samples.mine.cross_section_fb=50"
    with pytest.raises(InputError, match=r"absent\.root.*\nWithout that file's process"):
        ingest(tmp_path / "out", files, given, combine="sum", skip_bad_files=True)


def test_one_heavy_event_that_pythia_lost_is_shown_and_not_refused():
    lossy = FileTotals(
        "filtered", 20_000, 19_000, 19_000, 100, lost_events=2, lost_weight=1000, lost_reason="why"
    )
    assert combine_files([lossy], None).notes == [
        "Pythia failed on 2 of 20,000 events, 5.26% of the weight: why."
    ]
