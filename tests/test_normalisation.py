import pytest

from hepsom.errors import InputError
from hepsom.normalisation import nominal_weight


@pytest.mark.parametrize(
    ("names", "all_are_weights", "chosen", "nominal"),
    [
        (["MEWeight", "NTrials", "Weight"], True, None, "Weight"),
        (["MUR2", "Weight", "Weight_MERGING=30.000"], True, None, "Weight_MERGING=30.000"),
        (["anything"], True, None, "anything"),
        ([], True, None, None),
        (["a", "b"], True, "b", "b"),
        (["mass", "WEIGHT", "genWeight"], False, None, "WEIGHT"),
        (["mass", "genWeight", "puWeight"], False, None, "genWeight"),
        (["mass", "width", "w_mass", "pt_weighted_eta"], False, None, None),
        (["mass", "w"], False, "none", None),
        (["mass", "W"], False, "w", "W"),
    ],
)
def test_the_nominal_weight_is_found_by_name(names, all_are_weights, chosen, nominal):
    assert nominal_weight("f", names, chosen, all_are_weights=all_are_weights) == nominal


@pytest.mark.parametrize(
    "names", [["w"], ["wgt"], ["weights"], ["weight_up"], ["puWeight"], ["genWeight", "EventWeight"]]
)
def test_a_doubtful_weight_must_be_named(names):
    with pytest.raises(InputError, match=f"{names[0]}.*--weight none"):
        nominal_weight("f", ["mass", *names], None, all_are_weights=False)
