import pytest

from hepsom.config.analysis import DEFAULT_FEATURES, parse_cut
from hepsom.config.card import load_card
from hepsom.errors import ConfigError


@pytest.mark.parametrize(
    ("text", "comparisons"),
    [
        ("n_b>=2", [("n_b", ">=", 2)]),
        ("  n_b  !=  -1e1 ", [("n_b", "!=", -10)]),
        ("110 <= m_bb < 140", [("m_bb", ">=", 110), ("m_bb", "<", 140)]),
        ("-2<jet_eta<=2", [("jet_eta", ">", -2), ("jet_eta", "<=", 2)]),
        ("Jet pT [GeV] > 5", [("Jet pT [GeV]", ">", 5)]),
    ],
)
def test_cuts_are_read(text, comparisons):
    assert parse_cut(text) == comparisons


@pytest.mark.parametrize(
    "text",
    [
        "",
        "n_b",
        "n_b = 2",
        "n_b => 2",
        "2 <= n_b",
        "n_b > n_c",
        "n_b > nan",
        "n_b > 1 + 1",
        "140 > m_bb > 110",
        "n_b > 1 and n_c > 0",
        "140 < m_bb < 110",
    ],
)
def test_a_cut_that_is_not_plain_is_refused(text):
    with pytest.raises(ValueError, match="the cut"):
        parse_cut(text)


def test_no_cut_runs_as_python(tmp_path):
    marker = tmp_path / "ran"
    for cut in (f"open('{marker}', 'w').close() == 0", f"n_b > open('{marker}', 'w').close()"):
        with pytest.raises(ConfigError):
            load_card("paper", [f'analysis.regions.mine=["{cut}"]'])
    assert not marker.exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tagging.tagger=table4", "unknown tagger 'table4'; did you mean 'table3'"),
        ('features.names=["n_b", "tau_21"]', "unknown feature 'tau_21'; did you mean 'tau21'"),
        ('features.names=["n_b", "n_b"]', "'n_b' is named twice"),
        ('analysis.regions.SR-I=["mbb > 3"]', "SR-I: unknown variable 'mbb'; did you mean 'm_bb'"),
        ("analysis.headline_region=SR-2", "unknown region 'SR-2'"),
        ("tagging.taggers.stated.b_as_b=70", "b_as_b"),
        ("tagging.taggers.mine.b_as_b=0.5", "mine.c_as_b"),
    ],
)
def test_a_mistake_is_refused_when_the_card_is_read(override, message):
    with pytest.raises(ConfigError, match=message):
        load_card("paper", [override])


def test_regions_are_added_changed_and_dropped():
    changes = ['mine=["cluster == 4"]', 'SR-II=["n_b > 2"]', "SR-III=false"]
    card = load_card("paper", [f"analysis.regions.{change}" for change in changes])
    assert list(card.with_overrides([]).analysis.regions) == ["SR-I", "SR-II", "mine"]
    assert card.analysis.comparisons("SR-II") == [("n_b", ">", 2)]
    assert card.features.names == DEFAULT_FEATURES
    assert len(DEFAULT_FEATURES) == 13


def test_a_changed_tagger_cannot_pass_for_the_original():
    assert load_card("paper").tagging.label == "stated"
    assert load_card("paper", ["tagging.taggers.stated.b_as_b=0.9"]).tagging.label == "stated (modified)"
