import bz2
import gzip
import lzma
import re

import numpy as np
import pytest

from hepsom.errors import InputError
from hepsom.generators.processes import shower_lhe_file
from hepsom.readers import text
from hepsom.readers.lhe import slice_text, survey_lhe
from tests.readers.ingesting import DATA, LHE, card_for, ingest

TEXT = gzip.decompress(LHE.read_bytes()).decode()
HEADER = TEXT[: TEXT.index("<event>")]
EVENTS = [f"{event}\n" for event in re.findall(r"<event>.*?</event>", TEXT, re.DOTALL)]
WEIGHT = "+3.2781649e-02"
# Every event gives a jet, so each weight can be seen.
LOOSE = (
    "generation.multiparton_interactions=false",
    "jets.min_pt=100",
    "jets.min_mass=0",
    "jets.max_mass=1000",
)


def lhe(events, header=HEADER):
    return header + "".join(events) + "</LesHouchesEvents>\n"


def surveyed(tmp_path, content):
    path = tmp_path / "events.lhe"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return survey_lhe(str(path), 13000)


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
        copy = b"".join(slice_text(survey.source, piece)).decode().partition("</init>\n")[2]
        assert copy == lhe(events[piece.start : piece.stop], "")
    assert survey.identity == surveyed(tmp_path, lhe(events)).identity


def test_cross_sections_of_processes_add_and_a_placeholder_gives_the_mean_weight(tmp_path):
    process = " 3.278164888399E-02 3.011779911578E-04 3.278164888399E-02 1\n"
    two = HEADER.replace(" -4 1\n", " -4 2\n").replace(process, "1.5 0 1 1\n2 0 1 2\n")
    assert surveyed(tmp_path, lhe(EVENTS, two)).cross_section_fb == 3500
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
        (TEXT.replace("<header>", "<header>\n 1 = ickkw ! MLM"), "jet matching"),
    ],
    ids=range(7),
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
    card = card_for(path, *LOOSE, "samples.mine.top_decay=cbb")
    (records,) = shower_lhe_file(card, "mine", path, 12, seed=1)
    assert np.logical_or.reduceat(records.pdg_id == 25, records.offsets[:-1]).all()
