import bz2
import gzip
import lzma
import re

import numpy as np
import pytest

from hepsom.errors import InputError
from hepsom.generators.processes import shower_lhe
from hepsom.readers import text
from hepsom.readers.lhe import write_slice
from hepsom.store.manifest import Tally
from hepsom.store.parts import write_part
from tests.readers.ingesting import DATA, EVENT_FILES, LHE, LOOSE, card_for, ingest, survey_of

TEXT = gzip.decompress(LHE.read_bytes()).decode()
HEADER = TEXT[: TEXT.index("<event>")]
EVENTS = [f"{event}\n" for event in re.findall(r"<event>.*?</event>", TEXT, re.DOTALL)]
WEIGHT = "+3.2781649e-02"


def lhe(events, header=HEADER):
    return header + "".join(events) + "</LesHouchesEvents>\n"


def surveyed(tmp_path, content):
    path = tmp_path / "events.lhe"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return survey_of(path)


@pytest.mark.parametrize("strategy", ["-4", "3", "-1"])
def test_every_event_keeps_its_weight_and_sign(tmp_path, strategy):
    weights = [0.5, -0.25, 2.0, 0.0, -1.5, 0.125, 3.0, 1.0]
    events = [event.replace(WEIGHT, str(weight)) for event, weight in zip(EVENTS, weights, strict=False)]
    path = tmp_path / "weighted.lhe"
    path.write_text(lhe(events, HEADER.replace(" -4 1\n", f" {strategy} 1\n")), newline="\r\n")
    jets, manifest = ingest(tmp_path / "out", path, *LOOSE)
    leading = jets.take(jets.columns["rank"] == 0).columns
    assert set(leading["event"]) >= {0, 1, 2, 4, 5, 6, 7}
    np.testing.assert_allclose(leading["weight"], np.array(weights)[leading["event"]])
    assert (manifest.generated, manifest.sum_weights) == (8, pytest.approx(sum(weights)))
    assert manifest.cross_section_fb == pytest.approx(32.781649)


def test_pythia_decays_what_the_file_leaves(tmp_path):
    jets, manifest = ingest(tmp_path, DATA / "tw_undecayed.lhe.gz", *LOOSE)
    assert (manifest.generated, manifest.cross_section_fb) == (12, pytest.approx(435.8, abs=0.05))
    assert np.count_nonzero(jets.subjets["flavour"] == 5) >= 9  # from t -> bW


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, text.zstd.compress])
def test_slices_hold_each_event_once(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(text, "BLOCK_BYTES", 4001)
    events = [EVENTS[0].replace(WEIGHT, str(number + 1)) for number in range(450)]
    header = HEADER.replace("<header>", "<header>\n<!-- one <event> a collision -->")
    survey = surveyed(tmp_path, compress(lhe(events, header).encode()))
    assert [piece[:2] for piece in survey.slices] == [(0, 200), (200, 400), (400, 450)]
    for piece in survey.slices:
        weights = write_slice(survey.source, piece, tmp_path / "slice.lhe")
        assert weights == list(range(piece.start + 1, piece.stop + 1))
        copy = re.sub(' hepsom="\\d+"', "", (tmp_path / "slice.lhe").read_text()).partition("</init>\n")[2]
        assert copy == lhe(events[piece.start : piece.stop], "")
    assert survey.identity == surveyed(tmp_path, lhe(events)).identity


def test_cross_sections_of_processes_add_and_a_placeholder_gives_the_mean_weight(tmp_path):
    process = " 3.278164888399E-02 3.011779911578E-04 3.278164888399E-02 1\n"
    two = HEADER.replace(" -4 1\n", " -4 2\n").replace(process, "1.5 0 1 1\n2 0 1 2\n")
    assert surveyed(tmp_path, lhe([EVENTS[0].replace(WEIGHT, "3.5")], two)).cross_section_fb == 3500
    unknown = HEADER.replace(process, "-1 -1 1 1\n")
    events = [EVENTS[0].replace(WEIGHT, weight) for weight in ("3", "-1")]
    assert surveyed(tmp_path, lhe(events, unknown)).cross_section_fb == 1000
    with pytest.raises(InputError, match="IDWTUP = 2"):
        surveyed(tmp_path, lhe(events, two.replace(" -4 2\n", " 2 2\n")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[:-300], "truncated: event 11 lacks its </event>"),
        (HEADER + EVENTS[0], "truncated: it lacks the closing"),
        (HEADER[:-100], "lacks a whole <init>"),
        (TEXT + TEXT, "joined end to end"),
        (lhe([EVENTS[0], EVENTS[1].replace(WEIGHT, "nan")]), "event 1 lacks a finite weight"),
        (lhe(["<event>\n" + EVENTS[0].splitlines()[1] + "\n</event>\n"]), "event 0 lacks"),
        (TEXT.replace("2212 2212", "11 -11"), "beams with the PDG ids 11 and -11"),
        (lhe([EVENTS[0].replace("0.00000000000e+00", "NaN", 1)]), "event 0 lacks"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"events.lhe .*{cause}"):
        surveyed(tmp_path, content)


def test_events_that_pythia_cannot_use_are_blamed_on_the_file(tmp_path):
    path = tmp_path / "colourless.lhe"
    path.write_text(lhe(event.replace(" 501", "   0") for event in EVENTS))
    with pytest.raises(InputError, match=r"colourless.lhe, events 0 to 11: Pythia"):
        ingest(tmp_path / "out", path, *LOOSE)


def test_a_forced_decay_wins_over_the_decay_table_in_the_file(tmp_path):
    # MadSpin leaves such a table for t -> bW, even where it decays only one top of a pair.
    assert re.search(r"DECAY +6 .*\n +1.0+e\+00 +2 +24 +5", HEADER)
    undecayed = gzip.decompress((DATA / "tw_undecayed.lhe.gz").read_bytes()).decode()
    path = tmp_path / "events.lhe"
    path.write_text(HEADER + undecayed[undecayed.index("<event>") :])
    card, survey = card_for(path, *LOOSE, "samples.mine.top_decay=cbb"), survey_of(path)
    (records,) = shower_lhe(card, "mine", survey, survey.slices[0], seed=1)
    assert np.logical_or.reduceat(records.pdg_id == 25, records.offsets[:-1]).all()


@pytest.mark.parametrize(
    ("strategy", "process", "weights", "header", "femtobarns"),
    [
        ("-4", "1 0.1", [10] * 4, "", 10_000),  # the header contradicts the weights
        ("-4", "10.2 0.1", [10] * 4, "", 10_200),
        ("-4", "10 0.1", [10, 10, 10, -10], "", 10_000),  # or they only fluctuate
        ("-4", "40 0.1", [10] * 4, "", 40_000),  # or add up to it
        ("-4", "80 0.1", [10] * 4, "sum = event_norm", 80_000),
        ("-4", "2.5 0.1", [1] * 4, "", 2500),
        ("-4", "1 1", [1] * 4, "", None),
        ("3", "1 1", [40] * 4, "", None),
        ("3", "2.5 0.1", [40] * 4, "", 2500),
    ],
)
def test_the_cross_section_is_checked_against_the_weights(
    tmp_path, strategy, process, weights, header, femtobarns
):
    init = f"2212 2212 6500 6500 0 0 0 0 {strategy} 1\n{process} 1 1"
    header = f"<LesHouchesEvents>\n{header}\n<init>\n{init}\n</init>\n"
    events = [EVENTS[0].replace(WEIGHT, str(weight)) for weight in weights]
    assert surveyed(tmp_path, lhe(events, header)).cross_section_fb == pytest.approx(femtobarns)


def test_sherpas_placeholder_gives_weights_over_trials():
    assert survey_of(EVENT_FILES / "placeholder-xsec.lhe").cross_section_fb == 1000 * 4 * 40 / (3 + 5 + 2 + 6)


def test_fortran_exponents_change_no_event(tmp_path):
    start = TEXT.index("<init>")
    path = tmp_path / "fortran.lhe"
    path.write_text(TEXT[:start] + re.sub(r"(?<=\d)[eE](?=[+-]\d)", "D", TEXT[start:]))
    showered = []
    for file in (path, LHE):
        survey = survey_of(file)
        (records,) = shower_lhe(card_for(file, *LOOSE), "mine", survey, survey.slices[0], seed=1)
        showered.append((survey.cross_section_fb, survey.energy, records.weight, records.momentum))
    np.testing.assert_equal(*showered)


def test_events_that_pythia_loses_give_their_weight_to_no_other(tmp_path):
    text = (EVENT_FILES / "dropped-events.lhe").read_text()
    *good, bad = re.findall(r"<event>.*?</event>\n", text, re.DOTALL)
    good = [event for event in good if "6000006" not in event]
    path = tmp_path / "one-lost.lhe"
    path.write_text(lhe([*good[:3], bad, *good[3:9]], text[: text.index("<event>")]))
    jets, manifest = ingest(tmp_path / "out", path, *LOOSE)
    assert set(jets.columns["event"]) == set(range(10)) - {3}
    np.testing.assert_allclose(jets.columns["weight"] * manifest.cross_section_fb / manifest.sum_weights, 300)
    assert re.match("Pythia failed on 1 of 10 events, 10.00% of the weight: .*colour", manifest.notes[0])

    # A part of format 1, in which the others shared out its weight.
    part = manifest.parts[0]
    write_part(
        tmp_path / "out",
        part.file,
        jets,
        Tally(generated=10, sum_weights=27, sum_squared_weights=81, cross_section_fb=3000),
    )
    (tmp_path / "out" / "samples" / "mine" / "selected.json").unlink()
    assert ingest(tmp_path / "out", path, *LOOSE)[1].sum_weights == 30


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("dropped-events", "failed on 2 of 12 events, 16.67% of the weight: .*unphysical colour flow"),
        ("no-reason", "failed on 4 of 4 events.*unphysical colour flow"),
        ("traceback", "event 0 is no collision"),
    ],
)
def test_a_failed_shower_names_the_file_and_the_reason(tmp_path, capfd, name, cause):
    with pytest.raises(InputError, match=f"{name}.lhe.*{cause}"):
        ingest(tmp_path / "out", EVENT_FILES / f"{name}.lhe", *LOOSE)
    assert "PYTHIA" not in capfd.readouterr().out
    assert not (tmp_path / "out" / "samples").exists()


def test_decays_that_the_card_closes_need_their_branching_ratio(tmp_path):
    path, closed = (
        DATA / "tw_undecayed.lhe.gz",
        'samples.mine.pythia=["24:onMode = off", "24:onIfAny = 11 13"]',
    )
    with pytest.raises(InputError, match=r"leave 0\.21\d of the decays.*`branching`"):
        ingest(tmp_path, path, *LOOSE, closed)
    assert ingest(tmp_path, path, *LOOSE, closed, "samples.mine.branching.leptons=0.047")[1].generated == 12


def test_files_of_other_energies_or_charges_are_not_taken_for_runs_of_one_process(tmp_path):
    top, antitop, lower = (tmp_path / f"{name}.lhe" for name in ("top", "antitop", "lower"))
    for path, pdg_id in ((top, "6"), (antitop, "-6")):
        path.write_text(lhe(event for event in EVENTS * 4 if re.search(f"^ +{pdg_id} ", event, re.MULTILINE)))
    with pytest.raises(InputError, match=r"hold a particle .* lack\. Set `combine`"):
        ingest(tmp_path / "out", [top, antitop], *LOOSE)
    _, manifest = ingest(tmp_path / "out", [top, antitop], *LOOSE, combine="sum")
    assert (manifest.cross_section_fb, manifest.provenance["energy"]) == (pytest.approx(2 * 32.781649), 13000)
    lower.write_text(lhe(EVENTS, HEADER.replace("6.500000e+03", "4000")))
    with pytest.raises(InputError, match=r"lower.lhe is at 8000 GeV"):
        ingest(tmp_path / "out", [top, lower], *LOOSE)
