import csv
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest

from hepsom.config.card import load_card
from hepsom.errors import ConfigError
from hepsom.paper.report import findings_of
from hepsom.report.page import FIGURES, build_tables
from hepsom.store.results import read_scan
from tests.analysis.stores import (
    DROPPED,
    analyse,
    fit,
    normal_table,
    real_jets,
    scan,
    search_folder,
    store,
    summarise,
    table_folder,
    write_report,
)

LABEL = r"<script>x</script> $\nosuch$"
OFFLINE = ("gpu", "quic", "background-networking", "component-update", "sync")
SETTINGS = [
    "map.shape=[14, 16]",
    "map.epochs=12",
    "likelihood={shape=[12, 12], folds=2, luminosities=[300]}",
    "scan.pseudo_experiments=200",
    f"samples.tw_hbb.label='{LABEL}'",
]


def without_data(names):
    """This run has no data, and one signal point."""
    return {name for name in names if not name.startswith(("data_", "point"))}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    card = load_card("paper", SETTINGS)
    folder = search_folder(tmp_path_factory.mktemp("report"), card)
    for name in DROPPED:
        store(folder, card, name, real_jets("tw_hbb"), "preselected")
    results = analyse(folder, card)
    scan(folder, card)
    write_report(folder)
    return folder, results


def test_the_page_is_self_contained_and_users_text_stays_text(reported):
    folder, results = reported
    page = Page(folder.report_file.read_text(encoding="utf-8"))
    assert page.tags.count("img") == len(without_data(FIGURES))
    assert page.tags.count("table") == len(
        without_data(build_tables(findings_of(results, read_scan(folder))))
    )
    assert all(link.startswith(("#", "data:image/png;base64,")) for link in page.links)
    assert "script" not in page.tags
    assert LABEL in page.text
    assert summarise(results).splitlines()[0] in page.text
    assert '"multiparton_interactions": true' in page.text


def test_figures_and_tables_are_saved_beside_it(reported):
    folder, results = reported
    for name in without_data(FIGURES):
        assert (folder.root / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder.root / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    assert {path.stem for path in (folder.root / "tables").glob("*.tex")} == without_data(
        build_tables(findings_of(results, read_scan(folder)))
    )
    with (folder.root / "tables" / "significance.csv").open(newline="") as file:
        (row,) = (row for row in csv.DictReader(file) if (row["Region"], row["BR"]) == ("SR-II", "0.05%"))
    totals = results.regions["SR-II"].expected
    assert float(row["Z"]) == totals.significances[0].statistical.value
    assert float(row["S error"]) == totals.signal.error * 5e-4
    assert int(row["B events"]) == totals.background.events


@pytest.mark.parametrize(
    "change", ["analysis.luminosity=300", 'analysis.regions.SR-II=["n_b > 0"]', "preselection.met=250"]
)
def test_the_papers_numbers_stand_beside_the_papers_search_only(reported, tmp_path, change):
    folder, results = reported
    assert "(published: 1.9)" in summarise(results)
    assert build_tables(findings_of(results))["table9"].published
    other = analyse(
        folder.at(shutil.copytree(folder.root, tmp_path / "copy")),
        load_card("paper", [*SETTINGS, change, "likelihood.enabled=false"]),
    )
    assert "published" not in summarise(other)
    assert not any(table.published for table in build_tables(findings_of(other)).values())


def test_a_bare_run_still_has_a_report_and_no_file_of_the_last_one(reported, tmp_path):
    """No region, one feature, one cluster, a sample with no jets and one with no cross section."""
    folder = reported[0].at(shutil.copytree(reported[0].root, tmp_path / "copy"))
    regions = [f"analysis.regions.{name}=false" for name in ("SR-I", "SR-II", "SR-III")]
    dropped = [f"samples.{name}.enabled=false" for name in DROPPED]
    card = load_card("paper", [*SETTINGS, *regions, *dropped, 'features.names=["tau21"]'])
    store(folder, card, "tt_sm", real_jets("qcd").take(np.arange(0)), "preselected")
    store(folder, card, "tw_hbb", real_jets("tw_hbb"), "preselected", cross_section=None)
    fit(folder, card)
    analyse(folder, card)
    text = Page(write_report(folder).read_text(encoding="utf-8")).text
    for sentence in ("it has no cross section", "a score needs two clusters"):
        assert sentence in text
    assert not list(folder.root.glob("*/figure7*")) + list(folder.root.glob("*/table9*"))


@pytest.mark.slow
def test_a_browser_shows_every_figure_on_a_narrow_screen(reported):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=[f"--disable-{feature}" for feature in OFFLINE]
        )
        page, complaints = browser.new_page(viewport={"width": 420, "height": 800}), []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(reported[0].report_file.as_uri())
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 500).length") == len(
            without_data(FIGURES)
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        assert not complaints
        browser.close()


def test_a_card_with_no_base_has_nothing_of_the_paper_and_names_its_own_parameter(tmp_path):
    folder, card = table_folder(tmp_path, 'analysis.regions.far=["x > 1"]', "likelihood.luminosities=[300]")
    with_met = normal_table(6000, seed=1, shift=1).with_columns(met=np.zeros(6000))
    store(folder, card, "odd", with_met, generated=6000, cross_section=0.1)
    results = analyse(folder, card)
    assert sum(one.signal.value for one in results.likelihood.methods["map"].bins) == pytest.approx(
        300, rel=0.05
    )
    assert list(results.likelihood.methods) == ["map"]
    assert "limit on the signal strength" in summarise(results)
    write_report(folder)
    texts = [Page(folder.report_file.read_text()).text.replace('"paper_tables": false', "")]
    texts += [path.read_text() for path in folder.root.glob("tables/*")]
    texts.append(folder.results_file.read_text().partition('"provenance"')[0])
    for word in ("paper", "SR-I", "cH", "BR ", "ATLAS", "tw_sm", "qcd", "table3", "2503.09247", "C-4"):
        assert not any(word in text for text in texts), word

    named = analyse(folder, card.with_overrides({"analysis": {"parameter": "g^2", "signal_branching": 4}}))
    assert "far at g^2 = 4 and 3000/fb" in summarise(named)
    assert "limit on g^2" in summarise(named)
    limits = [one.likelihood.methods["map"].statistical.limit.value for one in (results, named)]
    assert limits[1] == pytest.approx(limits[0], rel=0.01)
    with pytest.raises(ConfigError, match="sample 'usual' has no column 'met'"):
        analyse(folder, card.with_overrides(["preselection.met=200"]))


def test_two_backgrounds_with_one_label_are_both_drawn(reported):
    results = reported[1]
    samples = {name: sample.model_copy(update={"label": "top"}) for name, sample in results.samples.items()}
    figure, _ = FIGURES["likelihood_bins"](findings_of(results.model_copy(update={"samples": samples})))
    assert [text.get_text() for text in figure.axes[0].get_legend().texts].count("top") == 2
