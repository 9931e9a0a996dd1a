"""Forced decays, and the factors that go with them."""

import json

import numpy as np
import pytest
from pydantic import ValidationError

from hepsom.config.card import load_card
from hepsom.config.samples import Sample
from hepsom.errors import ConfigError, InputError
from hepsom.generators.processes import shower_lhe, shower_process
from hepsom.produce.partition import Partition
from hepsom.produce.preflight import check_programs
from hepsom.store.manifest import Manifest
from hepsom.store.outdated import why_outdated
from tests.readers.ingesting import DATA, EVENT_FILES, LHE, card_for, ingest, survey_of

HARD_PROCESS_ONLY = [
    "PartonLevel:ISR = off",
    "PartonLevel:MPI = off",
    "PartonLevel:FSR = off",
    "HadronLevel:all = off",
]
TOP_PAIRS = ["Top:gg2ttbar = on", *HARD_PROCESS_ONLY]
FORCED = 0.11 * 0.68


def card_with(**sample):
    return load_card("paper", kept={"mine": Sample(**sample)})


def decays(batches, pdg_id):
    """For each event, what each such particle decays to, as sorted PDG ids without their signs."""
    for records in batches:
        for first, last in zip(records.offsets, records.offsets[1:], strict=False):
            ids, mother = abs(records.pdg_id[first:last]), records.mother[first:last]
            products = (tuple(sorted(ids[mother == row].tolist())) for row in np.flatnonzero(ids == pdg_id))
            yield [daughters for daughters in products if len(daughters) > 1]


@pytest.mark.parametrize("name", ["tw_sm", "tw_wcs", "tw_hbb", "tw_hww", "tw_hzz", "tt_sm", "tt_hbb", "qcd"])
def test_without_branching_the_papers_samples_have_its_ratios(name):
    sample = load_card("paper").sample(name)
    assert sample.branching_factors == sample.branching
    assert Sample(process=sample.process, top_decay=sample.top_decay).branching_factors == sample.branching


@pytest.mark.parametrize(
    ("branching", "ratio"),
    [
        ({}, FORCED),
        ({"k_factor": 1.6}, 1.6 * FORCED),
        ({"k": 0.7}, 0.7 * FORCED),
        ({"extra": 0.5}, 0.5 * FORCED),
        ({"w_to_lepton": 0.108}, 0.108 * 0.68),
        ({"w_to_lepton": 0.11, "w_to_quarks": 0.68, "br_more": 0.1}, 0.1 * FORCED),
        ({"given": 0.073}, 0.073),
        ({"one": 0.108, "other": 0.674, "nnlo": 1.6}, 0.108 * 0.674 * 1.6),
    ],
)
def test_a_users_factors_neither_drop_nor_double_the_forced_ones(branching, ratio):
    sample = Sample(process="ttbar", branching=branching)
    assert sample.branching_ratio == pytest.approx(4 * ratio)
    assert Sample(**sample.model_dump(exclude_none=True)) == sample


@pytest.mark.parametrize("branching", [{"mine": 0.108}, {"br": 0.3}])
def test_a_factor_that_may_be_a_forced_one_is_refused_unless_stored_by_format_1(branching):
    with pytest.raises(ValidationError, match=r"w_to_lepton = 0.11.*automatic_branching = false"):
        Sample(process="ttbar", branching=branching)
    stored = Sample(process="ttbar").model_dump(exclude={"automatic_branching"}) | {"branching": branching}
    for table in (stored, {"process": "ttbar", "branching": branching, "automatic_branching": False}):
        assert Sample(**table).branching_factors == branching


def test_format_1_forced_nothing_by_its_default_top_decay():
    sample = Sample(process="pythia", pythia=TOP_PAIRS)
    assert Sample(**sample.model_dump(exclude={"automatic_branching"}) | {"top_decay": "bqq"}) == sample
    keys = {
        Partition(card_with(process="pythia", pythia=TOP_PAIRS, top_decay=decay), "mine", "selected").key
        for decay in (None, "bqq")
    }
    assert (sample.branching_ratio, len(keys)) == (1, 2)


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ({"process": "ttbar", "pythia": ["24:onIfAny = 15"]}, "does not reach"),
        ({"process": "ttbar", "pythia": ["24 : onMode off"]}, "does not reach"),
        ({"process": "tw", "pythia": [" 6:M0=170"]}, "does not reach"),
        ({"process": "tw", "pythia": ["PhaseSpace:pTHatMin = 600"]}, "does not reach"),
        ({"process": "tw", "top_decay": "cbb", "pythia": ["25:onIfAny = 15"]}, "automatic_branching"),
        ({"process": "dijet", "pythia": ["POWHEG:veto = 1"]}, "is for LHE events"),
        ({"process": "pythia", "top_decay": "cbb", "pythia": ["24:onMode = off"]}, "keep one"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(sample, cause):
    with pytest.raises(ConfigError, match=f"samples.mine: .*{cause}"):
        check_programs(card_with(**sample), "mine")


def test_a_second_process_beside_a_built_in_one_is_refused():
    with pytest.raises(ConfigError, match="beside the sample's own"):
        shower_process(card_with(process="tw", pythia=["HardQCD:all = on"]), "mine", "selected", 1, 1)


def test_one_top_of_a_pair_is_forced_and_either_can_be():
    def shower(decay):
        card = card_with(process="pythia", pythia=TOP_PAIRS, top_decay=decay)
        events = shower_process(card, "mine", "selected", 300, 1)
        batches, tally = list(events), events.tally()
        weight = np.concatenate([records.weight for records in batches]).sum() / tally.sum_weights
        return batches, tally.cross_section_fb * weight * card.sample("mine").branching_ratio

    _, inclusive = shower(None)
    batches, rate = shower("cbb")
    assert all(higgs == [(5, 5)] for higgs in decays(batches, 25))
    assert np.mean([w[0][0] > 10 for w in decays(batches, 24)]) == pytest.approx(0.32, abs=0.08)
    assert rate == pytest.approx(2 * 0.6 * inclusive, rel=0.1)
    for decay, ratio, quarks in (("bqq", 0.68, {1, 2, 3, 4, 5}), ("bcs", 0.32, {3, 4})):
        batches, rate = shower(decay)
        assert all(any(set(pair) <= quarks for pair in w) for w in decays(batches, 24))
        assert rate == pytest.approx((1 - (1 - ratio) ** 2) * inclusive, rel=0.1)


@pytest.mark.parametrize(("decay", "boson", "hadronic"), [("bcs", 24, 1), ("cWW", 24, 2), ("cZZ", 23, 2)])
def test_the_w_beside_a_forced_top_decays_freely(decay, boson, hadronic):
    path = DATA / "tw_undecayed.lhe.gz"
    card = card_for(
        path, f"samples.mine.top_decay={decay}", f"generation.pythia={json.dumps(HARD_PROCESS_ONLY)}"
    )
    survey = survey_of(path)
    batches = list(shower_lhe(card, "mine", survey, survey.slices[0], seed=1))
    assert all(sum(pair[1] < 6 for pair in pairs) >= hadronic for pairs in decays(batches, boson))
    assert any(pair[0] > 10 for pairs in decays(batches, 24) for pair in pairs)
    np.testing.assert_allclose(batches[0].weight, 0.4358, rtol=1e-3)


def test_a_top_pair_of_a_file_counts_for_both_tops():
    path = EVENT_FILES / "placeholder-xsec.lhe"
    card, survey = card_for(path, "samples.mine.top_decay=cbb"), survey_of(path)
    shower = shower_lhe(card, "mine", survey, survey.slices[0], seed=1)
    (records,) = shower
    assert records.weight.sum() / shower.tally().sum_weights == pytest.approx(2)
    assert shower.tally().decay_weight == pytest.approx(2)
    assert list(decays([records], 25)) == [[(5, 5)]] * 4


def test_a_top_that_has_decayed_cannot_be_forced(tmp_path):
    with pytest.raises(InputError, match="Remove `top_decay`, or leave a top undecayed"):
        ingest(tmp_path, LHE, "samples.mine.top_decay=cbb")


@pytest.mark.parametrize(
    ("sample", "provenance", "cause"),
    [
        ({"process": "tw"}, {"simulation_version": 1}, None),
        ({"process": "tw"}, {"simulation_version": 0, "revision": 2}, "earlier version"),
        ({"process": "tw", "pythia": ["24:onIfAny = 15"]}, {}, "ignored its Pythia settings"),
        ({"process": "pythia", "pythia": TOP_PAIRS, "top_decay": "cbb"}, {}, "just one top"),
        ({"process": "pythia", "pythia": TOP_PAIRS, "top_decay": "cbb"}, {"revision": 2}, None),
        (
            {"process": "files", "input": {"files": ["a"]}},
            {"kind": "LHE", "files": [{"cross_section_fb": 1000}]},
            "placeholder",
        ),
    ],
)
def test_samples_that_an_earlier_version_made_wrongly_are_told(sample, provenance, cause):
    manifest = Manifest(
        sample="mine", stream="selected", physics={}, cross_section_fb=1, parts=[], provenance=provenance
    )
    reason = why_outdated(card_with(**sample), manifest)
    assert cause in reason if cause else reason is None
