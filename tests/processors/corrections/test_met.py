"""The xy correction of the MET."""

import numpy as np
import pytest

from tests.processors.corrections.jet_eras import JET_NAMES, RUN_2_ERAS, JetEvents
from tests.processors.corrections.small_tables import write_corrections
from tools import nanoaod


@pytest.fixture(scope="module")
def branches(cms_branches):
    return nanoaod.take_events(cms_branches, slice(20))


@pytest.mark.parametrize("source", ["mc", "data"])
@pytest.mark.parametrize("year", RUN_2_ERAS)
def test_run_2_correction_matches_correctionlib(shared_directory, branches, year, source):
    branches = branches | {"run": np.full(20, JET_NAMES[year].run, np.uint32)}
    era = JetEvents(shared_directory, year, branches, "met_xy", isMC=source == "mc")
    objects = era.correct_objects()[None]
    tables = era.load_file("met")
    for index, record in enumerate(era.records):
        inputs = [float(record[name]) for name in ("MET_pt", "MET_phi", "PV_npvs", "run")]
        pt, phi = (tables[f"{name}_metphicorr_pfmet_{source}"].evaluate(*inputs) for name in ("pt", "phi"))
        np.testing.assert_allclose(objects.met[:, index], [pt * np.cos(phi), pt * np.sin(phi)], atol=1e-9)
        assert objects.met_pt[index] == pytest.approx(pt)
    assert np.hypot(*(objects.met - era.objects.met)).min() > 0.5


def test_displacement_is_common_to_all_shifts_and_any_met(shared_directory, branches):
    branches = branches | {"MET_pt": np.geomspace(1, 9000, 20)}
    corrected = JetEvents(shared_directory, "2018", branches, "met_xy unclustered").correct_objects()
    uncorrected = JetEvents(shared_directory, "2018", branches, "unclustered").correct_objects()
    expected = -np.array([0.183518 * branches["PV_npvs"] + 0.546754, 0.192263 * branches["PV_npvs"] - 0.42121])
    assert len(corrected) == 3
    for shift, objects in corrected.items():
        # CMS's formula rounds π to 3.14159.
        np.testing.assert_allclose(objects.met - uncorrected[shift].met, expected, atol=0.02)


def test_met_from_another_branch_is_not_corrected(shared_directory, branches):
    era = JetEvents(shared_directory, "2018", branches, "met_xy", "branches.MET_pt=PuppiMET_pt")
    np.testing.assert_array_equal(era.correct_objects()[None].met, era.objects.met)


def test_run_3_layout_is_read(shared_directory, branches, tmp_path):
    def select_key(input_name, **nodes):
        content = [{"key": key, "value": node} for key, node in nodes.items()]
        return {"nodetype": "category", "input": input_name, "content": content}

    def build_formula(expression):
        variables = ["met_pt", "met_phi", "npvGood"]
        return {"nodetype": "formula", "expression": expression, "parser": "TFormula", "variables": variables}

    pt_formula = build_formula("sqrt((x*sin(y))^2+(x*cos(y)-0.1*z)^2)")
    node = select_key("pt_phi", pt=pt_formula, phi=build_formula("atan2(x*sin(y), x*cos(y)-0.1*z)"))
    fixed = {"met_type": "PuppiMET", "epoch": "2022EE", "dtmc": "MC", "variation": "nom"}
    for input_name, key in fixed.items():
        node = select_key(input_name, **{key: node})
    inputs = [{"name": name, "type": "string"} for name in ("pt_phi", *fixed)]
    inputs += [{"name": name, "type": "real"} for name in ("met_pt", "met_phi", "npvGood")]
    output = {"name": "value", "type": "real"}
    correction = {"name": "met_xy_corrections", "version": 1, "inputs": inputs, "output": output, "data": node}
    files = write_corrections(tmp_path, correction)
    settings = ("eras.2022EE.met_xy.enabled=true", "eras.2022EE.met_xy.file=table.json")
    era = JetEvents(shared_directory, "2022EE", branches, "met_xy", *settings, files=files)
    displacement = era.correct_objects()[None].met - era.objects.met
    np.testing.assert_allclose(displacement, [-0.1 * branches["PV_npvsGood"], np.zeros(20)], atol=1e-9)
