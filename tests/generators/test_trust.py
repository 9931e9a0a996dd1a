"""A card alone runs no code."""

from pathlib import Path

import pytest

from hepsom.config.inputs import DelphesProgram, MadGraphProcess
from hepsom.errors import ConfigError
from hepsom.generators.delphes import find_delphes
from hepsom.generators.madgraph_scripts import adds_multiplicities, require_plain_or_trusted
from hepsom.generators.pythia import Console, configured_pythia

PLAIN = """set gauge unitary
import model sm-no_b_mass
define p = g u u~
generate p p > t t~ QED<=2, (t > w+ b) $ z @1
"""
PARAMETERS = "Block MASS Q= 9.1e+01\n  6 1.73e+02 # (top)\nDECAY 6 Auto\nBLOCK SPINFO\n 1 SOFTSUSY\n"


@pytest.mark.parametrize(
    "setting",
    [
        "Init:plugins = {libmine.so::Mine}",
        "\tINIT::PLUGINS+={libmine.so::Mine}",
        "Init:other::plugins {libmine.so::Mine}",
        "\bInit:plugins = {libmine.so::Mine}",
        "Init:plugins\a = {libmine.so::Mine}",
        "include = mine.cmnd",
        "Vincia:MEplugin = mine",
        "MultipartonInteractions:reuseInit = 3",
        "xmlPath = .",
        "Main:subrun = 2",
    ],
)
def test_pythia_settings_that_load_anything_never_reach_it(setting):
    with pytest.raises(ConfigError, match=r"can load code|in plain characters"):
        configured_pythia([setting], Console())


def test_ordinary_pythia_settings_pass():
    settings = [
        "! a comment",
        "",
        "Tune:pp 14",
        "Print::quiet=on",
        "UncertaintyBands:List = {",
        "hi isr:muRfac=2,",
        "lo isr:muRfac=0.5}",
    ]
    assert len(configured_pythia(settings, Console()).settings.wvec("UncertaintyBands:List")) == 2


@pytest.mark.parametrize("name", ["tunes/Monash2013.cmnd", "libpythia8lhapdf6.so"])
def test_the_working_folder_cannot_stand_in_for_pythias_files(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("tunes").mkdir()
    Path(name).touch()
    with pytest.raises(ConfigError, match=f"{name} in place of its own"):
        configured_pythia([], Console())


def madgraph(folder, commands="", parameters="", **keys):
    (folder / "process.mg5").write_text(PLAIN + commands)
    (folder / "param_card.dat").write_text(PARAMETERS + parameters)
    return MadGraphProcess(
        process_card=str(folder / "process.mg5"), param_card=str(folder / "param_card.dat"), **keys
    )


def test_plain_madgraph_cards_need_no_trust(tmp_path):
    settings = {
        "pt_min_pdg": "{6:350}",
        "mass 6": 172.5,
        "wt": "auto",
        "pdlabel": "nn23lo1",
        "cut_decays": True,
    }
    process = madgraph(tmp_path, settings=settings, decays=("t > w+ b, w+ > j j",))
    require_plain_or_trusted(process)
    assert not adds_multiplicities(process)
    assert adds_multiplicities(madgraph(tmp_path, "add process p p > t t~ j"))


@pytest.mark.parametrize(
    "keys",
    [
        {"commands": "set fortran_compiler ./mine"},
        {"commands": "set gauge print(1)"},
        {"commands": "import model sm --last"},
        {"parameters": "Block YUKAWA\n 6 scan:[1, 2]"},
        {"parameters": "DECAY 25 print(1)"},
        {"settings": {"mt": "scan:range(3)"}},
        {"settings": {"run_card boost_event": "mine"}},
        {"settings": {"global_flag": "-fplugin=mine"}},
        {"settings": {"custom_fcts": "mine"}},
        {"decays": ("t > w+ b \\",)},
        {"model": "ufo"},
    ],
)
def test_madgraph_inputs_that_can_run_code_need_the_users_word(tmp_path, monkeypatch, keys):
    monkeypatch.chdir(tmp_path)
    process = madgraph(tmp_path, **keys)
    for elsewhere in ("", "1", ".", f"{tmp_path}-other"):
        monkeypatch.setenv("HEPSOM_TRUSTED", elsewhere)
        with pytest.raises(ConfigError, match=f"export HEPSOM_TRUSTED={tmp_path}/"):
            require_plain_or_trusted(process)
    monkeypatch.setenv("HEPSOM_TRUSTED", f"/elsewhere:{tmp_path}")
    require_plain_or_trusted(process)


def test_a_gridpack_and_a_delphes_card_of_ones_own_need_it_too(tmp_path, monkeypatch):
    for name in ("delphes/DelphesHepMC2", "delphes/cards/stock.tcl", "mine.tcl"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("HEPSOM_DELPHES", str(tmp_path / "delphes"))
    assert find_delphes(DelphesProgram(card="stock.tcl"))[1].name == "stock.tcl"
    for card in (str(tmp_path / "mine.tcl"), "../../mine.tcl"):
        with pytest.raises(ConfigError, match=r"mine\.tcl is a Delphes card.*HEPSOM_TRUSTED"):
            find_delphes(DelphesProgram(card=card))
    with pytest.raises(ConfigError, match=r"is a gridpack.*HEPSOM_TRUSTED"):
        require_plain_or_trusted(MadGraphProcess(gridpack=str(tmp_path / "mine.tar.gz")))
