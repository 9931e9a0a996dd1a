"""Merged and NLO samples. The W files are MadGraph's own pp -> e+ nu with no or one jet."""

import gzip
import json
import re

import numpy as np
import pytest

from hepsom.errors import InputError
from hepsom.generators.matching import choose_matching
from hepsom.generators.processes import shower_lhe
from tests.readers.ingesting import EVENT_FILES, LOOSE, card_for, ingest, survey_of

INCLUSIVE_W_FB = 9.232e6  # MadGraph's for pp -> e+ nu alone
PARTONS_ONLY = "HadronLevel:all = off"
TOP_PAIRS = (EVENT_FILES / "placeholder-xsec.lhe").read_text()
UNMERGED = (EVENT_FILES / "unmerged.lhe").read_text().replace("30.0 = ktdurham", "")


def pythia(*settings):
    return f"samples.mine.pythia={json.dumps(settings)}"


def with_header(path, text, header):
    path.write_text(text.replace(" 0 = ickkw", "").replace("<header>", f"<header>\n{header}"))
    return path


@pytest.mark.parametrize(
    ("name", "before", "merging"),
    [("w_mlm", 1.371e7, "MLM merging at 22.5"), ("w_ckkwl", 1.134e7, "CKKW-L merging at 25")],
)
def test_merging_gives_back_the_inclusive_cross_section(tmp_path, capfd, name, before, merging):
    path = EVENT_FILES / f"{name}.lhe.gz"
    assert survey_of(path).cross_section_fb == pytest.approx(before, rel=1e-3)
    _, manifest = ingest(tmp_path, path, *LOOSE)
    assert manifest.cross_section_fb == pytest.approx(INCLUSIVE_W_FB, rel=0.12)
    # Each event of weight w, in pb, stands for w / 400.
    assert manifest.cross_section_fb == pytest.approx(1000 * manifest.sum_weights / 400, rel=1e-3)
    assert manifest.notes[0].startswith(merging)
    assert "JetMatching" not in capfd.readouterr().out


def test_the_kept_events_carry_the_merged_weights():
    path = EVENT_FILES / "w_ckkwl.lhe.gz"
    survey = survey_of(path)
    shower = shower_lhe(card_for(path, *LOOSE), "mine", survey, survey.slices[0], seed=1)
    (records,) = shower
    assert 120 < len(records.event) < 190
    assert records.weight.sum() == pytest.approx(shower.tally().sum_weights)
    energy = np.add.reduceat(records.momentum[:, 3] * records.is_final, records.offsets[:-1])
    np.testing.assert_allclose(energy, 13000, rtol=1e-5)


def test_a_file_for_each_multiplicity_is_merged_as_one(tmp_path):
    text = gzip.decompress((EVENT_FILES / "w_mlm.lhe.gz").read_bytes()).decode()
    header, events = text[: text.index("<event>")], re.findall(r"<event>.*?</event>\n", text, re.DOTALL)
    processes = re.findall(r"^(\S+) \S+ \S+ ([01])\n", header, re.MULTILINE)
    for picobarns, jets in processes:
        init = f"<init>\n2212 2212 6500 6500 0 0 0 0 3 1\n{picobarns} 1 1 {jets}\n</init>\n"
        own = "".join(event for event in events if event.split()[2] == jets)
        (tmp_path / f"{jets}.lhe").write_text(
            f"{header.partition('<init>')[0]}{init}{own}</LesHouchesEvents>"
        )
    _, manifest = ingest(tmp_path / "out", tmp_path / "*.lhe", *LOOSE, combine="sum")
    assert manifest.cross_section_fb == pytest.approx(INCLUSIVE_W_FB, rel=0.12)

    for path in tmp_path.glob("*.lhe"):
        path.write_text(re.sub(r"1\s*= ickkw", "", path.read_text()))
    with pytest.raises(InputError, match="count jets twice"):
        ingest(tmp_path / "out", tmp_path / "*.lhe", *LOOSE, combine="sum")


@pytest.mark.parametrize(
    ("header", "settings", "cause"),
    [
        ("", (), "count jets twice.*distinct_processes"),
        ("3 = ickkw\nPYTHIA8 = parton_shower", (), "FxFx.*ingest the HepMC"),
        ("4 = ickkw", (), "UNLOPS.*ingest the HepMC"),
        ("30 = ktdurham", ("Merging:doUMEPSTree = on",), "doumepstree"),
        ("30 = ktdurham", (), "too few of its 4 events"),
        ("30 = ktdurham", ("Merging:TMS = 20",), "no lower than the cut"),
        ("1 = ickkw", (), "Set JetMatching:qCut"),
        ("1 = ickkw\n20 = xqcut", ("JetMatching:merge = off",), "needs JetMatching:merge = on"),
        ("1 = ickkw\n20 = xqcut", ("POWHEG:veto = 1",), "MLM and POWHEG"),
        ("HERWIG6 = parton_shower", (), "made for the shower HERWIG6"),
        ("PYTHIA8 = parton_shower\nTrue = mcatnlo_delta", (), "MC@NLO-Delta"),
        ("POWHEG-BOX-RES\nallrad 1", (), "allrad"),
        ("POWHEG-BOX", ("POWHEG:pThard = 2",), "needs POWHEG:pThard = 0"),
        ("POWHEG-BOX", ("POWHEG:veto = 0", "SpaceShower:pTmaxMatch = 2"), "needs SpaceShower:pTmaxMatch = 1"),
    ],
)
def test_what_cannot_be_showered_rightly_is_refused(tmp_path, header, settings, cause):
    with pytest.raises(InputError, match=f"mine.lhe.*{cause}"):
        ingest(
            tmp_path / "out", with_header(tmp_path / "mine.lhe", UNMERGED, header), *LOOSE, pythia(*settings)
        )


def test_processes_that_do_not_overlap_can_be_declared(tmp_path):
    path = with_header(tmp_path / "mine.lhe", UNMERGED, "")
    assert choose_matching(card_for(path, distinct_processes=True), "mine", survey_of(path)) is None


@pytest.mark.parametrize(
    ("header", "settings", "is_limited"),
    [
        ("", ("SpaceShower:pTmaxMatch = 2", "TimeShower:pTmaxMatch = 2"), False),
        ("file generated with POWHEG-BOX-V2", (), True),
        ("", ("POWHEG:veto = 1", "SpaceShower:pTmaxMatch = 2", "TimeShower:pTmaxMatch = 2"), True),
        ("POWHEG-BOX", ("POWHEG:pTdef = 2",), True),
        ("POWHEG-BOX", ("POWHEG:veto = 0",), True),
        ("PYTHIA8 = parton_shower", (), True),
    ],
)
def test_nlo_events_do_not_radiate_above_their_scale(tmp_path, header, settings, is_limited):
    start, stop = TOP_PAIRS.index("<event"), TOP_PAIRS.index("</LesH")
    text = TOP_PAIRS[:start] + TOP_PAIRS[start:stop].replace(" 5.5e2 ", " 10 ") * 15 + TOP_PAIRS[stop:]
    path = with_header(tmp_path / "mine.lhe", text, header)
    card, survey = card_for(path, *LOOSE, pythia(PARTONS_ONLY, *settings)), survey_of(path)
    shower = shower_lhe(card, "mine", survey, survey.slices[0], seed=1)
    (records,) = shower
    recoil = []
    for first, last in zip(records.offsets, records.offsets[1:], strict=False):
        tops = [first + np.flatnonzero(records.pdg_id[first:last] == pdg_id)[-1] for pdg_id in (6, -6)]
        recoil.append(np.hypot(*records.momentum[tops, :2].sum(axis=0)))
    # Several emissions below 10 GeV add up.
    assert max(recoil) < 45 if is_limited else np.median(recoil) > 45
    assert (len(recoil), shower.tally().cross_section_fb) == (60, 10_000)
