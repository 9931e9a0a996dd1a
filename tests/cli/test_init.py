from typer.testing import CliRunner

from hepsom.cli.app import app
from hepsom.config.card import load_card
from hepsom.config.site import load_site


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)])


def test_what_it_writes_loads_as_what_it_came_from(tmp_path):
    init(tmp_path / "card.toml", "--card", "quick")
    init(tmp_path / "site.toml", "--site", "slurm")
    assert load_card(str(tmp_path / "card.toml")) == load_card("quick")
    assert load_site(str(tmp_path / "site.toml")) == load_site("slurm")


def test_a_file_is_never_overwritten(tmp_path):
    (tmp_path / "card.toml").write_text("mine")
    assert "exists already" in str(init(tmp_path / "card.toml").exception)
    assert (tmp_path / "card.toml").read_text() == "mine"
