import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import hepsom
from hepsom import asimov_significance, open_run
from hepsom.config.samples import Sample
from hepsom.errors import ConfigError, StoreError
from hepsom.records import Jets
from hepsom.store.folder import Folder
from hepsom.store.results import read_results
from hepsom.tools.cutflow import cutflow
from tests.analysis.stores import (
    analyse,
    describe,
    fit,
    manifest_of,
    paper_cluster,
    real_jets,
    search_folder,
    small_card,
    store,
    summarise,
    table,
)

CARD = small_card()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return search_folder(tmp_path_factory.mktemp("search"), CARD)


@pytest.fixture(scope="module")
def results(original):
    return analyse(original, CARD)


@pytest.fixture
def folder(original, tmp_path):
    return Folder.at(shutil.copytree(original.root, tmp_path / "copy"))


def headline(results):
    return results.regions["SR-II"].expected.significances[0].statistical


def in_sr3(columns):
    return (columns["n_subjets"] >= 3) & (columns["n_b"] > 0) & (columns["n_c"] > 0)


def test_a_yield_is_luminosity_times_cross_section_times_branching_times_efficiency(folder):
    """With weights that vary and go negative, and second jets that must not count."""
    card = small_card("tagging.weighted=false")
    jets = real_jets("tw_sm", 4)
    jets = jets.with_columns(weight=np.random.default_rng(0).choice([1.0, 1, 3, -1], len(jets)))
    both = jets.take(np.repeat(np.arange(len(jets)), 2)).with_columns(rank=np.arange(2 * len(jets)) % 2)
    store(folder, card, "tt_sm", both, "preselected", generated=50_000, cross_section=8000.0)
    sample = analyse(folder, card).samples["tt_sm"]

    columns = describe(jets, card, manifest_of("tt_sm", "preselected"))
    passing = columns["weight"][columns["preselected"] & in_sr3(columns)]
    preselected = columns["weight"][columns["preselected"]].sum()
    as_in_paper = 3000 * 8000 * 0.11 * 0.68
    expected = sample.regions["SR-III"].expected
    assert expected.events == len(passing) > 15
    assert expected.value == pytest.approx(as_in_paper * 2 * 2 * passing.sum() / 50_000)
    assert expected.error == pytest.approx(as_in_paper * 2 * 2 * np.linalg.norm(passing) / 50_000)
    assert sample.regions["SR-III"].paper_convention.value == pytest.approx(
        as_in_paper * passing.sum() / preselected
    )
    assert sample.cut_flow.met.value == pytest.approx(preselected / 50_000)
    assert sample.cut_flow.jet.value == pytest.approx(columns["weight"].sum() / 50_000)

    cluster = open_run(folder.root).place(columns)["cluster"]
    by_cluster = np.bincount(cluster - 1, columns["weight"] * columns["preselected"]) / preselected
    assert [share.value for share in sample.projection.cluster_shares] == pytest.approx(by_cluster)


def test_factors_that_a_files_rate_already_holds_leave_the_papers_convention_only(folder, results):
    ttbar = Sample(
        process="files", role="background", input={"files": ["tt.root"]}, branching={"all": 4 * 0.11 * 0.68}
    )
    card = CARD.with_sample("tt_sm", ttbar).with_overrides(
        ["analysis.included.tt_sm={lepton_flavours=2, assignments=2}"]
    )
    store(folder, card, "tt_sm", real_jets("tw_sm", 4), "preselected", cross_section=8000.0)
    for ours, built_in in zip(analyse(folder, card).walk, results.walk, strict=True):
        assert ours.background.value == pytest.approx(built_in.background.value)


def test_training_events_never_reach_a_yield_and_the_rest_is_scaled_up(folder):
    folder.manifest_file("tw_sm", "preselected").unlink()
    sample = analyse(folder, CARD).samples["tw_sm"]
    columns = describe(real_jets("tw_sm", 2), CARD, manifest_of("tw_sm"))
    held_out = np.sum(~columns["training"])
    assert (sample.cut_flow.jet.events, sample.projection.jets) == (held_out, held_out)
    assert sample.cut_flow.jet.value == pytest.approx(held_out / (0.2 * 10_000))


def test_totals_and_significances_follow_from_the_samples(results):
    for name, region in results.regions.items():
        tw, tt, signal = (results.samples[s].regions[name] for s in ("tw_sm", "tt_sm", "tw_hbb"))
        b, s = tw.expected.value + tt.expected.value, signal.expected.value
        assert region.expected.background.error == pytest.approx(
            np.hypot(tw.expected.error, tt.expected.error)
        )
        assert sum(count.value for count in tt.expected_by_cluster) == pytest.approx(tt.expected.value)
        assert [z.branching for z in region.expected.significances] == [5e-4, 1e-3, 3e-4]
        for z in region.expected.significances:
            assert z.statistical.value == pytest.approx(asimov_significance(s * z.branching, b))
            assert z.with_systematic.value == pytest.approx(asimov_significance(s * z.branching, b, 0.05 * b))
            relative = np.hypot(signal.expected.error / s, region.expected.background.error / b / 2)
            assert z.statistical.error == pytest.approx(z.statistical.value * relative, rel=0.01)


def test_the_walk_makes_one_correction_at_a_time(results):
    _, stated, jet, lepton, assignments, flavours, systematic = results.walk
    region, signal = results.regions["SR-II"], results.samples["tw_hbb"]
    assert stated.significance == region.paper_convention.significances[0].statistical
    assert jet.signal.value == pytest.approx(stated.signal.value * signal.cut_flow.jet.value)
    assert lepton.signal.value == pytest.approx(stated.signal.value * signal.cut_flow.met.value)
    ttbar = results.samples["tt_sm"].regions["SR-II"].expected.value
    assert assignments.background.value - lepton.background.value == pytest.approx(ttbar / 4)
    assert flavours.significance == headline(results)
    assert systematic.significance == region.expected.significances[0].with_systematic


def test_the_walks_first_step_is_the_fitted_taggers_own_result(folder, results):
    card = small_card("tagging.tagger=table3")
    fit(folder, card)
    fitted = analyse(folder, card)
    assert fitted.walk[0] == results.walk[0]
    assert "fitted to the paper's Table 3" in summarise(fitted)


def test_weighted_tags_agree_with_drawn_ones_and_are_more_precise(folder):
    store(
        folder,
        CARD,
        "tt_sm",
        real_jets("tw_sm", 60).with_columns(met=np.full(60_000, 300.0), lepton_pt=np.full(60_000, 300.0)),
        "preselected",
        generated=100_000,
    )
    for region in analyse(folder, CARD).samples["tt_sm"].regions.values():
        assert region.drawn_share.events > 40
        assert abs(region.share.value - region.drawn_share.value) < 3 * region.drawn_share.error
        assert region.share.error < region.drawn_share.error / 2


def test_the_mass_histogram_drops_only_the_mass_cut(results):
    regions = results.samples["tw_hbb"].regions
    shares = [count.value for count in regions["SR-II"].m_bb]
    assert results.m_bb_edges[11:15:3] == [110, 140]
    assert sum(shares[11:14]) == pytest.approx(regions["SR-II"].share.value)
    assert sum(shares) > 1.2 * sum(shares[11:14])
    assert regions["SR-III"].m_bb == []


def test_qcd_with_no_preselected_event_is_bounded_and_the_summary_says_so(results):
    qcd = results.samples["qcd"]
    region = qcd.regions["SR-III"]
    one_event = 3000 * 4e6 / (0.2 * 10_000)
    assert qcd.factorised
    assert region.expected.value == 0
    heaviest = one_event / CARD.generation.keep_after_shower_veto
    assert region.bounds.unconditional == pytest.approx(2.996 * heaviest, rel=1e-3)
    assert 1 < region.bounds.independent_jet / (2.996 * one_event * region.share.value) < 1.7
    totals = results.regions["SR-III"].expected
    at_limit = asimov_significance(
        5e-4 * totals.signal.value, totals.background.value + region.bounds.independent_jet
    )
    assert totals.significances[0].with_bounds.value == pytest.approx(at_limit)
    assert "B holds tw_sm, tt_sm and nothing else" in summarise(results)
    assert "qcd is not in B: none of its" in summarise(results)


def test_qcd_with_a_few_preselected_events_is_a_number_and_with_many_is_counted(folder):
    jets = real_jets("qcd", 3)
    for passing, factorised in ((2, True), (500, False)):
        cut = 300.0 * (np.arange(len(jets)) < passing)
        store(
            folder, CARD, "qcd", jets.with_columns(met=cut, lepton_pt=cut), "preselected", cross_section=1.0
        )
        found = analyse(folder, CARD)
        region = found.samples["qcd"].regions["SR-III"]
        assert (found.samples["qcd"].factorised, region.bounds is not None) == (factorised, factorised)
        assert region.expected.value == pytest.approx(3000 * passing / 10_000 * region.share.value, rel=0.01)
        assert "B holds tw_sm, qcd, tt_sm" in summarise(found)


@pytest.mark.parametrize(
    ("name", "jets", "cross_section", "reason"),
    [
        ("tt_sm", 0, 8000.0, "tt_sm has only 0 of the 10 effective events needed"),
        ("tt_sm", 20, 8000.0, "tt_sm has only"),
        ("tt_sm", 1000, None, "sample tt_sm: it has no cross section"),
        ("tw_hbb", 0, 400.0, "the signal rests on only 0 of the 10"),
    ],
)
def test_an_unsupported_significance_is_null_with_a_reason(folder, name, jets, cross_section, reason):
    store(
        folder,
        CARD,
        name,
        real_jets("tw_sm").take(np.arange(jets)),
        "preselected",
        cross_section=cross_section,
    )
    found = analyse(folder, CARD)
    assert reason in summarise(found).splitlines()[0]
    assert all(step.significance.value is None for step in found.walk)
    document = json.loads(folder.results_file.read_text(), parse_constant=pytest.fail)
    assert document["regions"]["SR-II"]["expected"]["significances"][0]["statistical"]["value"] is None


def test_a_heavy_background_that_misses_a_region_by_chance_is_not_taken_for_zero(folder):
    jets = real_jets("tw_sm")
    store(folder, CARD, "tt_sm", jets.take(jets.columns["n_subjets"] < 3), "preselected", cross_section=1e5)
    assert "the background rests on only 0" in headline(analyse(folder, CARD)).reason


def test_a_missing_sample_is_named_and_stops_the_significance(folder):
    shutil.rmtree(folder.root / "samples" / "tt_sm")
    found = analyse(folder, CARD)
    assert found.missing_samples == ["tt_sm"]
    assert "the folder lacks tt_sm" in headline(found).reason
    assert found.regions["SR-II"].expected.background.value is None
    assert found.samples["tw_sm"].regions["SR-II"].expected.value > 0
    assert found.regions["SR-II"].paper_convention.significances[0].statistical.value is None
    assert (
        headline(
            analyse(folder, small_card("samples.tt_sm.role=control", "analysis.min_effective_events=2"))
        ).value
        > 0
    )


def test_regions_can_cut_on_any_variable_or_on_the_cluster(folder, results):
    regions = {"all": "[]", "first": '["cluster == 1"]', "hard": '["jet_pt > 600", "tau32 < 0.5"]'}
    card = small_card(*(f"analysis.regions.{name}={cuts}" for name, cuts in regions.items()))
    found = analyse(folder, card).samples["tt_sm"].regions
    assert found["first"].expected.value == pytest.approx(found["all"].expected_by_cluster[0].value)
    columns = describe(real_jets("tw_sm"), card, manifest_of("tt_sm"))
    hard = ((columns["jet_pt"] > 600) & (columns["tau32"] < 0.5))[columns["preselected"]]
    assert found["hard"].share.value == pytest.approx(hard.mean(), rel=1e-3)


def test_results_repeat_bit_for_bit_and_carry_their_stamps(tmp_path):
    card, texts = small_card("generation.multiparton_interactions=false"), []
    for name in ("one", "two"):
        folder = search_folder(tmp_path / name, card, parts=2)
        store(folder, card, "tw_hbb", real_jets("tw_hbb"), "preselected", notes=["Skipped a.root."])
        found = analyse(folder, card)
        texts.append(folder.results_file.read_text().partition('"provenance"')[0])
    assert texts[0] == texts[1]
    assert "Multiparton interactions were off" in summarise(found)
    assert "tw_hbb: Skipped a.root." in found.notes
    assert found.provenance["card"] == card.to_table()
    assert read_results(folder) == found


def test_stale_or_damaged_results_are_refused(folder):
    analyse(folder, CARD)
    folder.write_card(small_card("analysis.luminosity=300"))
    with pytest.raises(StoreError, match="stale"):
        read_results(folder)
    folder.write_card(CARD)
    read_results(folder)
    store(folder, CARD, "tw_hbb", real_jets("tw_hbb"), "preselected")
    with pytest.raises(StoreError, match="stale"):
        read_results(folder)
    for content, message in (("{", "damaged"), ("[]", "damaged"), ('{"format": 99}', "format 99")):
        folder.results_file.write_text(content)
        with pytest.raises(StoreError, match=message):
            read_results(folder)


def test_weight_planes_are_in_physical_units(results):
    planes = results.map.weight_planes
    assert max(planes["pt_b"]) > 400
    assert np.average(planes["n_b"], weights=results.map.node_shares) == pytest.approx(
        (0.77 + 0.15) / 2, abs=0.05
    )


def test_clusters_follow_the_tags_and_agree_between_seeds(tmp_path):
    folder, labels = Folder.at(tmp_path), []
    store(folder, CARD, "tw_sm", real_jets("tw_sm", 10))
    store(folder, CARD, "qcd", real_jets("qcd", 10))
    columns = describe(real_jets("tw_sm"), CARD, manifest_of("tt_sm"))
    by_tags = [
        paper_cluster(*counts)
        for counts in zip(columns["n_b"], columns["n_c"], columns["n_light"], strict=True)
    ]
    for seed in (1, 2):
        card = small_card(f"seed={seed}", "map.shape=[60, 70]", "map.epochs=30")
        clustering = analyse(folder, card).map
        labels.append(open_run(tmp_path).place(columns)["cluster"])
        names = [clustering.clusters[number - 1].paper_name for number in labels[-1]]
        assert np.mean(np.array(names) == by_tags) > 0.98
        assert [cluster.content for cluster in clustering.clusters[:3]] == [
            "0 b, 0 c",
            "0 b, 1 c",
            "1 b, 1 c, no light",
        ]
    assert adjusted_rand_score(*labels) > 0.9


@pytest.fixture
def tables(tmp_path):
    """A search on a user's own columns: two kinds of background, a signal among the second, and data."""
    card, random = CARD, np.random.default_rng(5)
    roles = {"bkg": "background", "sig": "signal", "data": "data"}
    for name, role in roles.items():
        card = card.with_sample(name, Sample(process="files", role=role, input={"files": [f"{name}.csv"]}))
    card = card.with_overrides(
        [
            *(f"samples.{name}.enabled=false" for name in CARD.samples),
            *('map.samples=["bkg"]', 'features.names=["x", "y"]', "analysis.signal_branching=1"),
            'analysis.regions.far=["x > 5"]',
        ]
    )
    folder = Folder.at(tmp_path)
    for name, far, cross_section in (("bkg", 0.1, 10.0), ("sig", 1, 0.1), ("data", 0.2, None)):
        x = random.normal(10 * (np.arange(2000) < 2000 * far), 0.3)
        store(
            folder,
            card,
            name,
            table(y=random.normal(size=2000), x=x),
            generated=2000,
            cross_section=cross_section,
        )
    fit(folder, card)
    return folder, card


def test_a_feature_table_is_searched_on_its_own_columns(tables):
    found = analyse(*tables, unblind=True)
    assert (list(found.regions), found.headline_region) == (["far"], "far")
    assert "Region SR-I is left out: sample bkg has no column n_subjets." in found.notes
    totals = found.regions["far"].expected
    assert totals.signal.value == pytest.approx(300)
    assert abs(totals.background.value - 3000) < 3 * totals.background.error
    assert found.map.clusters[1].content.startswith("high x")
    assert [share.value for share in found.samples["data"].projection.cluster_shares] == [0.8, 0.2]
    assert found.samples["data"].regions["far"].expected.events == 400
    assert (found.comparable_with_paper, found.tagger) == (False, "none")
    assert "paper" not in summarise(found)


def test_a_mistyped_column_of_a_table_is_refused(tables):
    folder, card = tables
    with pytest.raises(ConfigError, match="far: in sample 'bkg', unknown column 'xx'"):
        analyse(folder, card.with_overrides(['analysis.regions.far=["xx > 5"]']))
    assert not folder.results_file.exists()


def test_data_with_scores_is_projected_and_enters_no_total(folder, results):
    card = CARD.with_sample("data", Sample(process="files", role="data", input={"files": ["data.root"]}))
    jets = real_jets("tw_hbb")
    scores = {"b_score": (jets.subjets["flavour"] == 5) * 1.0, "flavour": jets.subjets["flavour"] * 0 - 1}
    store(
        folder,
        card,
        "data",
        Jets(jets.columns, jets.subjets | scores),
        cross_section=None,
        scores={"b": "SubJet_btagCSVV2"},
    )
    found = analyse(folder, card, unblind=True)
    assert found.samples["data"].projection.jets == len(jets)
    assert found.samples["data"].regions["SR-I"].expected.reason == "it has no cross section"
    assert found.regions == results.regions
    assert "data: tags are cuts on its own scores (b >= 0.8484), not the stated tagger." in found.notes


def test_a_stream_filtered_for_leptons_never_gives_the_jet_cuts_efficiency(folder):
    for name in ("tw_sm", "tt_sm"):
        store(folder, CARD, name, real_jets("tw_sm"), "preselected", generated=40_000)
        manifest = folder.read_manifest(name, "preselected")
        folder.write_manifest(manifest.model_copy(update={"lepton_filter": CARD.preselection}))
    folder.manifest_file("tt_sm", "selected").unlink(missing_ok=True)
    samples = analyse(folder, CARD).samples

    jet, selected = samples["tw_sm"].cut_flow.jet, folder.read_manifest("tw_sm", "selected")
    assert jet.value == pytest.approx(selected.rows / selected.generated, abs=3 * jet.error)
    assert samples["tt_sm"].cut_flow.jet.value is None
    assert "needs a `selected` stream" in samples["tt_sm"].cut_flow.jet.reason
    assert cutflow(folder)["tt_sm"]["selected_efficiency"] is None


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ({"scores": {"b": "SubJet_btagCSVV2"}}, {"scores": {"b": "SubJet_btagDeepB"}}, "different b taggers"),
        ({"energy": 13600}, {}, "different collision energies: .* has 13,000 GeV, sig has 13,600 GeV"),
        ({"scores": {"b": "SubJet_mine"}}, {}, "SubJet_mine, for which hepsom knows no working point"),
    ],
)
def test_samples_that_do_not_go_together_are_refused(folder, one, other, message):
    card, jets = CARD, real_jets("tw_hbb")
    for name, provenance in (("sig", one), ("more", other)):
        card = card.with_sample(name, Sample(process="files", input={"files": [f"{name}.root"]}))
        scores = {"b_score": jets.subjets["px"] * 0} if "scores" in provenance else {}
        store(folder, card, name, Jets(jets.columns, jets.subjets | scores), **provenance)
    with pytest.raises(ConfigError, match=message):
        analyse(folder, card)


def test_a_bound_rests_on_the_filters_that_made_the_sample_and_not_on_the_cards(folder, results):
    for provenance in ({"filters": True}, {"heaviest_filtered_weight": 50}):
        store(folder, CARD, "qcd", real_jets("qcd", 3), cross_section=4e6, **provenance)
        bounds = (
            analyse(folder, small_card("generation.filters=false")).samples["qcd"].regions["SR-II"].bounds
        )
        assert bounds == results.samples["qcd"].regions["SR-II"].bounds
    with pytest.raises(ConfigError, match="acts only while events are made"):
        hepsom.analyse(folder.root, {"generation.keep_after_shower_veto": 1})


def test_a_sample_of_an_earlier_simulation_is_refused(folder):
    store(folder, CARD, "qcd", real_jets("qcd", 3), simulation_version=0)
    with pytest.raises(StoreError, match="'qcd' is out of date: it comes from an earlier version"):
        analyse(folder, CARD)


def test_a_region_can_cut_on_the_split_and_the_preselection(tables):
    folder, card = tables
    cuts = ['analysis.regions={all=[], kept=["preselected == 1", "training == 0"], none=["training == 1"]}']
    regions = analyse(folder, card.with_overrides(cuts)).samples["bkg"].regions
    assert regions["kept"].expected == regions["all"].expected
    assert regions["none"].expected.value == 0
