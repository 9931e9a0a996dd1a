import gzip
import lzma

import numpy as np
import pyhepmc
import pytest

from hepsom.errors import InputError
from hepsom.physics.truth import heavy_hadrons
from hepsom.produce import ingest as ingest_stage
from hepsom.readers import hepmc, text
from tests.readers.ingesting import DATA, ingest

REAL = DATA / "tw_sm.hepmc3.xz"  # one event, written by Pythia
TEXT = lzma.decompress(REAL.read_bytes()).decode()


def real_event(tmp_path):
    (tmp_path / "real.hepmc").write_text(TEXT)
    with pyhepmc.open(tmp_path / "real.hepmc") as file:
        return file.read()


def read(path):
    survey = hepmc.survey_hepmc(str(path))
    return survey, [batch for _, batches in hepmc.read_hepmc(str(path), survey.slices) for batch in batches]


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

    for found, wanted in zip(summary(copy), summary(original), strict=True):
        assert len(wanted)
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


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
    loose = "jets.min_pt=100", "jets.min_mass=0", "jets.max_mass=1000"
    plain, manifest = ingest(tmp_path / "a", tmp_path / "plain.hepmc", *loose)
    packed, _ = ingest(tmp_path / "b", tmp_path / "packed.gz", *loose)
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
