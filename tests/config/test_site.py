from pathlib import Path

import pytest

from hepsom.config.site import load_site, slurm_seconds
from hepsom.errors import ConfigError

EXAMPLES = sorted((Path(__file__).parents[2] / "hpc" / "sites").glob("*.toml"))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("2:30", 150),
        ("1:02:03", 3723),
        ("2-3", 183600),
        ("1-0:30", 88200),
        ("1-01:01:01", 90061),
    ],
)
def test_times_mean_what_they_mean_to_sbatch(text, seconds):
    assert slurm_seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('launch = "jobs"\n[slurm]\npartiton = "a"', "did you mean 'partition'"),
        ('launch = "jobs"\n[slurm]\npartition = "a\\nrm x"', "slurm.partition"),
        ('launch = "jobs"\n[slurm]\nmodules = ["a; b"]', "slurm.modules"),
        ('launch = "jobs"\n[slurm]\nworker_time = "4h"', "not a SLURM time"),
        ('launch = "jobs"\n[slurm]\nworker_time = "0"', "under a minute"),
        ('launch = "jobs"\n[slurm]\nextra_directives = ["constraint=ib"]', "one sbatch option"),
        ('[slurm]\npartition = "a"', "needs launch"),
        ("workers = 0", "workers"),
    ],
)
def test_a_wrong_profile_is_refused_by_key(tmp_path, text, complaint):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(ConfigError, match=complaint):
        load_site(str(tmp_path / "site.toml"))


def test_a_mistyped_name_gets_the_nearest():
    with pytest.raises(ConfigError, match="did you mean 'slurm'"):
        load_site("slrum")


def test_the_workers_option_is_checked_too():
    assert load_site("slurm").with_workers(5).workers == 5
    with pytest.raises(ConfigError, match="--workers"):
        load_site("local").with_workers(0)


def test_the_example_profiles_load():
    assert {load_site(str(path)).launch for path in EXAMPLES} == {"jobs", "srun"}
