import os
import subprocess
import sys

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.errors import ConfigError
from hepsom.generators.processes import shower_process
from hepsom.generators.pythia import Console, configured_pythia, initialise
from hepsom.generators.shower import Shower
from hepsom.produce.simulate import simulate
from hepsom.random import random_stream

NO_MPI = "generation.multiparton_interactions=false"
DIJETS = ["HardQCD:all = on", "PhaseSpace:pTHatMin = 350", "PartonLevel:MPI = off"]


def test_pythias_random_state_comes_from_the_whole_seed():
    """RANMAR's first number is the difference of two table entries, less a constant."""
    numbers = []
    for seed in (5, 5 + 2**100):
        console = Console()
        pythia = configured_pythia(["ProcessLevel:all = off"], console)
        initialise(pythia, seed, console)
        rng, state = random_stream(seed, "pythia"), pythia.rndm.getState()
        rng.integers(1, 900_000_000)
        table = rng.integers(1, 2**48, 97) / 2**48
        numbers.append(pythia.rndm.flat())
        assert numbers[-1] == pytest.approx(
            (table[state.i97] - table[state.j97] - (state.c - state.cd) % state.cm) % 1
        )
    assert numbers[0] != numbers[1]


@pytest.mark.parametrize(
    ("name", "parent", "daughters"),
    [
        ("tw_wcs", 6, {5, 24}),
        ("tw_hbb", 25, {5}),
        ("tw_hww", 25, {24}),
        ("tw_hzz", 25, {23}),
        ("tt_hbb", 25, {5}),
    ],
)
def test_each_sample_has_its_decay_and_one_prompt_lepton(name, parent, daughters):
    (records,) = shower_process(
        load_card("paper", [NO_MPI, "generation.filters=false"]), name, "selected", 20, 1
    )
    number = abs(records.pdg_id)
    first_row = np.repeat(records.offsets[:-1], np.diff(records.offsets))
    mother = np.where(records.mother >= 0, number[first_row + records.mother], 0)
    assert set(number[mother == parent]) - {parent, 21, 22} == daughters
    from_bosons = np.isin(mother, (23, 24)) & np.isin(number, (11, 13, 15))
    assert list(np.add.reduceat(from_bosons, records.offsets[:-1], dtype=int)) == [1] * 20


def test_vetoed_events_count_as_generated_and_leave_the_cross_section_alone():
    shower = shower_process(load_card("paper", [NO_MPI]), "qcd", "selected", 1500, 1)
    weights = np.concatenate([records.weight for records in shower])
    tally = shower.tally()
    assert len(weights) < 700
    assert tally.generated == tally.sum_weights == 1500
    assert weights.sum() == pytest.approx(1500, abs=3.5 * np.sqrt(weights @ (weights - 1)))
    assert tally.cross_section_fb == pytest.approx(3.91e6, rel=0.06)


def test_generator_weights_are_kept():
    shower = Shower([*DIJETS, "PhaseSpace:bias2Selection = on"], 30, 1)
    (records,) = shower
    assert len(set(records.weight)) == 30
    assert shower.tally().sum_weights == pytest.approx(records.weight.sum())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["HardQCD:al = on"], "does not accept the setting 'HardQCD:al = on'"),
        (["Beams:eCM = 13000"], "could not start"),
        (
            ["Top:gg2ttbar = on", "PartonLevel:MPI = off", "6:oneChannel = 1 1.0 0 4 25"],
            "Pythia (failed|could not)",
        ),
    ],
)
def test_pythias_silent_failures_are_errors(settings, message, capfd):
    with pytest.raises(ConfigError, match=message):
        list(Shower(settings, 10, 1))
    assert capfd.readouterr().out == ""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "events"), [("wjets", 9000), ("tth", 7000)])
def test_a_filtered_pythia_process_keeps_its_rate_of_jets(name, events):
    found = []
    for filters in ("true", "false"):
        card = load_card("reach", [NO_MPI, f"generation.filters={filters}"])
        jets, tally = simulate(card, name, "selected", events, 3)
        weight = jets.columns["weight"] * tally.cross_section_fb / tally.sum_weights
        found.append(
            (weight.sum(), np.linalg.norm(weight), tally.cross_section_fb, jets.columns["weight"].max())
        )
    (filtered, error, sigma, heaviest), (plain, plain_error, plain_sigma, _) = found
    assert heaviest > 1
    assert filtered == pytest.approx(plain, abs=3 * np.hypot(error, plain_error))
    assert sigma == pytest.approx(plain_sigma, rel=0.04)


def test_pythia_uses_its_own_tables_whatever_the_environment_says(tmp_path):
    script = "from hepsom.generators.pythia import *; configured_pythia(['Tune:pp = 14'], Console())"
    environment = os.environ | {"PYTHIA8DATA": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
