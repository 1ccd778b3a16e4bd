"""Write the example's correction file: python -m tools.example_corrections

The numbers are invented. Every nominal scale factor is 1, so that the example's yields stay those of its samples.
"""

import json

from configs import EXAMPLE_DIRECTORY


def build_binning(name, edges, content):
    """Return a correctionlib node that bins the input `name`."""
    return {
        "nodetype": "binning",
        "input": name,
        "edges": list(map(float, edges)),
        "content": list(map(float, content)),
        "flow": "error",
    }


def build_category(contents):
    """Return a correctionlib node that selects one of `contents` by the input `systematic`."""
    content = [{"key": key, "value": value} for key, value in contents.items()]
    return {"nodetype": "category", "input": "systematic", "content": content}


def build_correction(name, inputs, data):
    """Return a correctionlib correction. `inputs` are the names of its inputs, separated by spaces."""
    input_types = {"systematic": "string", "flavor": "int"}
    variables = [{"name": input_name, "type": input_types.get(input_name, "real")} for input_name in inputs.split()]
    return {"name": name, "version": 1, "inputs": variables, "output": {"name": "factor", "type": "real"}, "data": data}


def _build_id_correction(name, uncertainties):
    signs = {"nominal": 0, "up": 1, "down": -1}
    nodes = {
        key: build_binning("pt", [15, 50, 500], [1 + sign * uncertainty for uncertainty in uncertainties])
        for key, sign in signs.items()
    }
    return build_correction(name, "systematic pt", build_category(nodes))


def _build_b_tag_correction():
    def build_score_node(slope):
        return build_binning("discriminant", [0, 0.5, 0.8, 1.01], [1 - slope, 1.0, 1 + slope])

    def build_flavour_node(flavour, slope):
        content = [{"key": flavour, "value": build_score_node(slope)}]
        return {"nodetype": "category", "input": "flavor", "content": content, "default": 1.0}

    nodes = {"central": build_score_node(0)}
    for direction, sign in (("up", 1), ("down", -1)):
        nodes[f"{direction}_lf"] = build_flavour_node(5, 0.005 * sign)
        nodes[f"{direction}_hf"] = build_flavour_node(0, 0.03 * sign)
    return build_correction("tagger_shape", "systematic flavor discriminant", build_category(nodes))


def main():
    corrections = [
        _build_id_correction("electron", [0.02, 0.01]),
        _build_id_correction("muon", [0.01, 0.005]),
        _build_b_tag_correction(),
        build_correction(
            "jet_energy_uncertainty", "JetPt", build_binning("JetPt", [15, 50, 100, 1000], [0.02, 0.01, 0.005])
        ),
        _build_id_correction("photon", [0.02, 0.015]),
    ]
    document = {"schema_version": 2, "description": "Invented, for tthcp's example.", "corrections": corrections}
    (EXAMPLE_DIRECTORY / "corrections.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
