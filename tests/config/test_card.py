import pytest

from hepsom.config.card import load_card, preset_names
from hepsom.errors import ConfigError


@pytest.fixture
def card_file(tmp_path):
    def write(text, name="card.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_survives_being_stored(preset):
    card = load_card(preset)
    assert card.with_overrides([]) == card


def test_branching_ratios_are_those_of_table_5_with_both_leptons_and_both_tops():
    samples = load_card("paper").samples
    assert samples["tw_hbb"].branching_ratio == pytest.approx(2 * 0.11 * 0.6)
    assert samples["tw_hzz"].branching_ratio == pytest.approx(2 * 0.11 * 0.0264 * 0.547**2)
    assert samples["tt_sm"].branching_ratio == pytest.approx(2 * 2 * 0.11 * 0.68)
    assert samples["qcd"].branching_ratio == 1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("jets.minpt=300", "jets: unknown key 'minpt'; did you mean 'min_pt'"),
        ("jest.min_pt=300", "unknown key 'jest'; did you mean 'jets'"),
        ("samples.tw_hb.jets=5", "unknown sample 'tw_hb'; did you mean 'tw_hbb'"),
        ("samples.qcd.event=5", "samples.qcd: unknown key 'event'"),
        ('map.samples=["tw_sm", "qdc"]', "unknown sample 'qdc'"),
        ("map.epochs=0", "map.epochs.*got 0"),
        ("map.epochs=true", "map: epochs cannot be true"),
        ("jets.min_pt=nan", "jets.min_pt"),
        ("jets.min_mass=250", "min_mass .* must be below max_mass"),
        ('generation.pythia=["Random:seed = 4"]', "generation.pythia.0: .* use the card's `seed`"),
        ('samples.qcd.pythia=["beams:LHEF = a.lhe"]', 'process = "files"'),
        ("samples=3", "each sample must be a table"),
        ("jets", "write it as key=value"),
    ],
)
def test_a_mistake_is_refused_by_name(override, message):
    with pytest.raises(ConfigError, match=message):
        load_card("quick", [override])


@pytest.mark.parametrize("name", ["../up", "a b", "<b>", "TW_SM"])
def test_a_sample_name_must_be_safe_as_a_file_name(card_file, name):
    with pytest.raises(ConfigError, match="sample name"):
        load_card(card_file(f'base = "quick"\n[samples."{name}"]\nprocess = "dijet"\nevents = 5\n'))


def test_later_settings_win_and_tables_merge(card_file):
    card_file('base = "quick"\n[detector.ecal]\nmin_energy = 2\n[jets]\nmin_pt = 450\n', "lower.toml")
    card = load_card(
        card_file('base = "lower.toml"\n[jets]\nmin_pt = 500\nmax_eta = 2'), ["jets.max_eta=2.5"]
    )
    assert (card.jets.min_pt, card.jets.max_eta, card.detector.ecal.min_energy) == (500, 2.5, 2)
    assert card.detector.ecal.rings == load_card("paper").detector.ecal.rings


def test_a_size_in_events_replaces_one_in_jets():
    sample = load_card("paper", ["samples.tw_sm.events=50"]).sample("tw_sm")
    assert (sample.events, sample.jets, sample.preselected_jets) == (50, None, 100_000)


def test_a_sample_given_a_process_inherits_no_branching_ratio():
    card = load_card("paper", ["samples.tw_hbb.process=dijet"])
    assert card.sample("tw_hbb").branching_ratio == 1


def test_a_disabled_sample_is_gone():
    assert "tw_hzz" not in load_card("paper", ["samples.tw_hzz.enabled=false"]).samples


def test_a_card_saved_on_windows_reads_the_same(card_file):
    text = 'base = "quick"\n\n[jets]\nmin_pt = 450\n'
    windows = card_file(text.replace("\n", "\r\n"), "windows.toml", "utf-8-sig")
    assert load_card(windows) == load_card(card_file(text))


def test_unusable_files_are_named(card_file):
    for source, message in [
        ("quik", "did you mean 'quick'"),
        (card_file("[jets", "broken.toml"), "broken.toml is not valid TOML"),
        (card_file("seed = 1", "wide.toml", "utf-16"), "wide.toml is not UTF-8"),
        (card_file('base = "loop.toml"', "loop.toml"), "circle"),
    ]:
        with pytest.raises(ConfigError, match=message):
            load_card(source)
