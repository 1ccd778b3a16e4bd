"""`report.html`, in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.keys import Keys

import workflow
from reco.theory import couplings
from tests import support
from tools import nanoaod

pytestmark = pytest.mark.slow

_CHROMIUM_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    chromedriver = shutil.which("chromedriver")
    support.skip_unless(chromium and chromedriver, "chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in _CHROMIUM_FLAGS.split():
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as session:
        yield session


def open_report(browser, output_directory, tmp_path, width=1366):
    """Open a copy of the page in another directory, where it can use no other output file."""
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get((tmp_path / shutil.copy(output_directory / "report.html", tmp_path / "copy.html")).as_uri())
    assert browser.get_log("browser") == []


@pytest.mark.parametrize("width", [1366, 375])
def test_page_starts_with_interval_within_viewport(browser, example_output, tmp_path, width):
    open_report(browser, example_output, tmp_path, width)
    answer = browser.find_element("class name", "answer")
    fit = json.loads((example_output / "combined/fit.json").read_text())
    assert f"{fit['expected']['alpha_95_deg'][1]:.1f}°" in answer.text
    assert answer.rect["y"] < 200
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    widths = browser.execute_script("return [...document.images].map((image) => image.naturalWidth)")
    assert len(widths) > 30
    assert min(widths) > 0
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_sliders_match_reweighted_events(browser, example_output, tmp_path):
    open_report(browser, example_output, tmp_path)
    section = browser.find_element("css selector", "[data-channel=diphoton]")
    initial_outline = section.find_element("css selector", ".signal").get_attribute("points")
    for name, keys in (("alpha", Keys.LEFT * 40), ("kappa", Keys.RIGHT * 20), ("luminosity", Keys.LEFT * 50)):
        section.find_element("name", name).send_keys(keys)
    assert [element.text for element in section.find_elements("tag name", "output")] == ["-40°", "1.20", "300 fb⁻¹"]
    assert section.find_element("css selector", ".signal").get_attribute("points") != initial_outline
    signal, background = (workflow.events(example_output, name, "diphoton").columns for name in ("tth_aa", "ttaa"))
    weights = (
        0.1 * couplings.compute_coefficients(1.2, -40)[:3] @ [signal[f"weight_{term}"] for term in couplings.TTH_TERMS]
    )
    total = float(section.find_element("tag name", "svg").get_attribute("data-total"))
    assert total == pytest.approx(weights.sum() + 0.1 * background["weight"].sum(), rel=1e-5)
    prediction = browser.execute_script("return computePrediction(channels.diphoton.distributions[1], 1.2, -40, 0.1)")
    np.testing.assert_allclose(
        prediction["signal"],
        np.histogram(signal["pt_higgs"].clip(max=599), 20, (0, 600), weights=weights)[0],
        rtol=1e-4,
    )
    min_errors = np.hypot(
        0.1 * np.array(prediction["signal"]), 0.2 * np.subtract(prediction["total"], prediction["signal"])
    )
    assert (prediction["error"] > min_errors).all()
    assert np.median(prediction["error"] / min_errors) < 1.6


def test_cp_odd_plot_is_hidden_without_interference(browser, two_angle_datasets, run_tthcp, tmp_path):
    open_report(
        browser,
        run_tthcp("--datasets", two_angle_datasets, "--set", "plots.observables=[m_tt, delta_phi_ll_tt]").output,
        tmp_path,
    )
    for step_count, expected_drawn in ((0, [True, True]), (45, [True, False]), (45, [True, True])):
        browser.find_element("name", "alpha").send_keys(Keys.RIGHT * step_count)
        svgs = browser.find_elements("tag name", "svg")
        assert [bool(element.find_elements("class name", "signal")) for element in svgs] == expected_drawn
        assert ("third angle" in svgs[1].text) != expected_drawn[1]


@pytest.mark.parametrize("unblind", [False, True])
def test_page_with_markup_names_respects_blinding(browser, run_tthcp, tmp_path, unblind):
    name = "</script><img src=x onerror=alert(1)>$links"
    branches = nanoaod.read_branches([support.EXAMPLE / "ttaa.root"])[0]
    data = nanoaod.write_file(
        tmp_path / "data.root",
        {key: values[:400] for key, values in branches.items() if not key.startswith(("gen", "Gen"))},
    )
    datasets = {
        name: {"files": [support.EXAMPLE / "ttaa.root"], "metadata": support.BACKGROUND},
        "data": {"files": [data], "metadata": {"isMC": False}},
    }
    settings = "plots.observables=[m_higgs, b4]", f"unblind={unblind}", "plots.label=<b>$"
    open_report(
        browser,
        run_tthcp(
            "--channel", "diphoton", "--datasets", support.write_dataset_list(tmp_path, datasets), "--set", *settings
        ).output,
        tmp_path,
    )
    assert name in browser.find_element("class name", "legend").text
    assert name in browser.find_element("tag name", "th").find_element("xpath", "..").text
    point_counts = [
        len(element.find_elements("tag name", "circle")) for element in browser.find_elements("tag name", "svg")
    ]
    assert point_counts[0] == (40 if unblind else 20)
    assert (point_counts[1] > 0) == unblind
