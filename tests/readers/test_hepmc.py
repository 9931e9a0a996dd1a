import gzip
import lzma

import numpy as np
import pyhepmc
import pytest

from hepsom.errors import InputError
from hepsom.physics.truth import heavy_hadrons
from hepsom.produce import ingest as ingest_stage
from hepsom.readers import hepmc, text
from tests.readers.ingesting import DATA, EVENT_FILES, LOOSE, ingest, survey_of

REAL = DATA / "tw_sm.hepmc3.xz"  # one event, written by Pythia
TEXT = lzma.decompress(REAL.read_bytes()).decode()


def real_event(tmp_path):
    (tmp_path / "real.hepmc").write_text(TEXT)
    with pyhepmc.open(tmp_path / "real.hepmc") as file:
        return file.read()


def read(path):
    survey = survey_of(path)
    return survey, [batch for _, batches in hepmc.read_hepmc(survey, survey.slices) for batch in batches]


def test_the_record_is_that_of_hepmcs_own_graph(tmp_path):
    event = real_event(tmp_path)
    survey, (records,) = read(REAL)
    assert survey.cross_section_fb == pytest.approx(32.781649)
    assert list(records.weight) == [event.weight(0)]
    assert list(records.pdg_id) == [particle.pid for particle in event.particles]
    assert list(records.mother) == [p.parents[0].id - 1 if p.parents else -1 for p in event.particles]
    final = [particle for particle in event.particles if particle.status == 1]
    np.testing.assert_allclose(records.momentum[records.is_final].sum(axis=0), [0, 0, 0, 13000], atol=1e-3)
    places = [list(particle.production_vertex.position)[:3] for particle in final]
    np.testing.assert_allclose(records.vertex[records.is_final], places, atol=1e-9)
    assert np.abs(places).max() > 1


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
@pytest.mark.parametrize("in_mev", [False, True])
def test_version_units_and_line_ends_change_nothing(tmp_path, version, in_mev):
    event, path = real_event(tmp_path), tmp_path / "copy.dat"
    if in_mev:
        event.set_units(pyhepmc.Units.MEV, pyhepmc.Units.CM)
    with pyhepmc.open(path, "w", format=version) as file:
        file.write(event)
    assert (b"\nU MEV CM" in path.read_bytes()) == in_mev
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (survey, (copy,)), (_, (original,)) = read(path), read(REAL)
    assert survey.cross_section_fb == pytest.approx(32.781649)

    def summary(records):
        rows = np.hstack([records.momentum, records.vertex])[records.is_final]
        return np.sort(rows, axis=0), np.sort(heavy_hadrons(records, 5).momentum, axis=0)

    for read_back, wanted in zip(summary(copy), summary(original), strict=True):
        assert len(wanted)
        np.testing.assert_allclose(read_back, wanted, rtol=1e-9, atol=1e-9)


def test_plain_and_compressed_files_give_the_same_jets_and_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "INDEX_STEP", 1)
    monkeypatch.setattr(hepmc, "LEAST_EVENTS", 2)
    monkeypatch.setattr(ingest_stage, "SEQUENTIAL_TASKS", 2)
    event, weights = real_event(tmp_path), [1.0, -2.0, 3.0, 4.0, 5.0]
    with pyhepmc.open(tmp_path / "plain.hepmc", "w") as file:
        for weight in weights:
            event.weights = [weight]
            event.cross_section.set_cross_section(weight + 10, 1)
            file.write(event)
    (tmp_path / "packed.gz").write_bytes(gzip.compress((tmp_path / "plain.hepmc").read_bytes(), 1))
    plain, manifest = ingest(tmp_path / "a", tmp_path / "plain.hepmc", *LOOSE)
    packed, _ = ingest(tmp_path / "b", tmp_path / "packed.gz", *LOOSE)
    np.testing.assert_equal(packed.columns, plain.columns)
    leading = plain.take(plain.columns["rank"] == 0).columns
    assert (list(leading["event"]), list(leading["weight"])) == ([0, 1, 2, 3, 4], weights)
    assert len(set(leading["jet_pt"])) == 5  # the detector's random numbers do not repeat
    assert (len(manifest.parts), manifest.sum_weights, manifest.cross_section_fb) == (3, 11, 15000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT[: len(TEXT) // 2], "truncated"),
        (TEXT + TEXT, "joined end to end"),
        (TEXT[: TEXT.index("\nP 500 ")] + TEXT[TEXT.index("\nP 900 ") :], "cannot read event 0"),
        (TEXT[: TEXT.index("\nE ")] + "\nHepMC::Asciiv3-END_EVENT_LISTING\n", "holds no events"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.hepmc").write_text(content)
    with pytest.raises(InputError, match=f"bad.hepmc .*{cause}"):
        ingest(tmp_path / "out", tmp_path / "bad.hepmc")


def written(path, version, names, weights, picobarns):
    """By HepMC's own writer: four small events with these rows of weights and running cross sections."""
    with pyhepmc.open(EVENT_FILES / "hepmc-unchecked.hepmc") as file:
        events = list(file)
    run = pyhepmc.GenRunInfo()
    run.weight_names = names
    with pyhepmc.open(path, "w", format=version) as file:
        for event, row, estimate in zip(events, weights, picobarns, strict=True):
            event.run_info, event.weights = run, row
            event.cross_section = pyhepmc.GenCrossSection()
            event.cross_section.set_cross_section(estimate, 0.1)
            file.write(event)
    return path


def test_the_nominal_weight_is_found_by_name(tmp_path):
    path = EVENT_FILES / "nominal-weight.hepmc"
    jets, manifest = ingest(tmp_path, path, *LOOSE)
    assert (list(jets.columns["weight"]), manifest.cross_section_fb) == ([10, 20, 30, 40], 2500)
    assert list(ingest(tmp_path, path, *LOOSE, weight="NTrials")[0].columns["weight"]) == [4, 1, 7, 2]
    assert list(ingest(tmp_path, path, *LOOSE, weight="none")[0].columns["weight"]) == [1] * 4


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
def test_unknown_weights_must_be_named(tmp_path, version):
    path = written(tmp_path / "two.hepmc", version, ["up", "down"], [[1, 2]] * 4, [2.5] * 4)
    with pytest.raises(InputError, match=r"two.hepmc .* up, down. Name it with --weight"):
        survey_of(path)
    assert ingest(tmp_path / "out", path, *LOOSE, weight="down")[1].sum_weights == 8


@pytest.mark.parametrize("version", ["hepmc2", "hepmc3"])
def test_madgraphs_merged_weights_give_the_cross_section(tmp_path, version):
    """Its shower keeps vetoed events at weight 0, and counts them in the cross section that it states."""
    names = ["MUF=2_MERGING=45.000", "Weight", "Weight_MERGING=30.000", "Weight_MERGING=45.000"]
    rows = [[3, 8, 2, 2], [0, 8, 0, 0], [3, 8, 0, 2], [3, 8, 2, 2]]
    path = written(tmp_path / "mlm.hepmc", version, names, rows, [2, 4, 6, 8])
    jets, manifest = ingest(tmp_path / "out", path, *LOOSE)
    assert (list(jets.columns["weight"]), manifest.cross_section_fb) == ([2, 0, 2, 2], 6000)

    # The running sum of a file that stops early falls short of the cross section.
    written(path, version, ["Weight", "Weight_MERGING=0.000"], [[20, 2]] * 4, [2, 4, 6, 8])
    path.write_text(path.read_text().rpartition("HepMC::")[0])
    assert survey_of(path).cross_section_fb is None


@pytest.mark.parametrize("name", ["no-footer", "nominal-weight"])
def test_whole_events_need_no_closing_line_but_a_cut_one_is_refused(tmp_path, name):
    text = (EVENT_FILES / f"{name}.hepmc").read_text()
    text = text[: text.index("\n", text.rindex("\nP ") + 1)]
    path = tmp_path / "open.hepmc"
    for ending in ("", "\n", "\r\n\n"):
        path.write_text(text + ending)
        assert ingest(tmp_path / "out", path, *LOOSE)[1].generated == 4
    for cut in (
        len(text) - 2,
        len(text) - 40,
        text.rindex("\nP ") + 1,
        text.rindex("\nV "),
        text.rindex("\nE ") + 5,
    ):
        path.write_text(text[:cut])
        with pytest.raises(InputError, match="truncated: it ends within event 3"):
            survey_of(path)


def test_beams_and_hadronisation_are_checked(tmp_path):
    path = EVENT_FILES / "hepmc-unchecked.hepmc"
    assert ingest(tmp_path / "out", path, *LOOSE)[1].provenance["energy"] == 8000
    for old, new, cause in (
        (" 2212 ", " 11 ", "beams with the PDG ids 11"),
        (" -211 ", " 21 ", "not hadronised"),
    ):
        (tmp_path / "other.hepmc").write_text(path.read_text().replace(old, new))
        with pytest.raises(InputError, match=f"other.hepmc .*{cause}"):
            survey_of(tmp_path / "other.hepmc")
