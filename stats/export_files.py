"""The library call that serialises a measurement for Combine, pyhf and HEPData."""

import json

from stats import combine, export, workspace
from stats.fit_results import FitResult
from stats.measurement import Measurement, encode_measurement
from tthcp.storage.json_format import FORMAT_VERSION, encode_json


def export_measurement(measurement: Measurement, result: FitResult | None = None) -> dict[str, bytes]:
    """Serialise a measurement, and its results if they are given, as the `fit` stage does.

    The observed counts are the collision data where they are unblinded, and the Standard Model's Asimov data
    elsewhere. Negative bins are exported as 0; `FitResult.diagnostics` lists them.

    Args:
        measurement: The model and its data.
        result: The result of `fit_measurement` for it. It adds the intervals and the diagnostics to the datacard's
            comments, and is needed for HEPData.

    Returns:
        The content of each file by its relative path: `combine/shapes.root`, `combine/datacard.txt`, `workspace.json`
        and `model.json`, and with `result` also `hepdata/*.yaml` and `fit.json`. `fit.json` comes last, so that if the
        files are written in order, its presence implies that of the others.
    """
    data = measurement.data
    combine_model = combine.prepare(measurement.model)
    comments = combine.format_comments(result) if result else []
    files = {
        f"combine/{combine.SHAPES_FILE}": combine.shapes_file(combine_model, data),
        "combine/datacard.txt": combine.datacard(combine_model, data, comments=comments).encode(),
        "workspace.json": json.dumps(workspace.workspace(export.prepare(measurement.model), data)).encode(),
        "model.json": json.dumps({"format_version": FORMAT_VERSION, **encode_measurement(measurement)}).encode(),
    }
    if result:
        from stats import hepdata  # it imports the fitting code

        files |= {f"hepdata/{name}": content for name, content in hepdata.build_submission(result).items()}
        files["fit.json"] = encode_json(result.to_document())
    return files
