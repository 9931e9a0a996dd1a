import re

import pytest

from hepsom.config.card import load_card, preset_names
from hepsom.config.commented import commented_toml
from hepsom.config.site import Site, Slurm, load_site


def uncommented(text):
    return re.sub(r"^#(\w+ = )", r"\1", text, flags=re.MULTILINE)


@pytest.mark.parametrize("preset", preset_names())
def test_a_card_means_the_same_with_its_settings_commented_out_or_in(tmp_path, preset):
    card = load_card(preset)
    text = commented_toml(card, f'base = "{preset}"\n')
    assert "# Anti-kT radius of the large jets.\n#radius = 1.0\n" in text
    for version in (text, uncommented(text)):
        (tmp_path / "card.toml").write_text(version)
        assert load_card(str(tmp_path / "card.toml")) == card


def test_awkward_text_survives(tmp_path):
    site = Site(launch="srun", slurm=Slurm(setup=('echo "a\\b" # ü', "x='y'")))
    (tmp_path / "site.toml").write_text(commented_toml(site, keep_set=True))
    assert load_site(str(tmp_path / "site.toml")) == site
