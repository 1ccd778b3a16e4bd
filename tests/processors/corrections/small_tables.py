"""Small correctionlib files that the tests write."""

import json

from configs import settings as settings_files
from configs.metadata import DatasetMetadata
from processors.corrections.lookup import CorrectionFiles
from processors.dilepton import DileptonProcessor
from processors.samples.sample import Sample


def write_corrections(directory, *corrections, compounds=(), file_name="table.json"):
    document = {"schema_version": 2, "corrections": corrections, "compound_corrections": compounds}
    (directory / file_name).write_text(json.dumps(document))
    return CorrectionFiles(directory, None)


def build_processor(directory, config):
    """Return a dilepton processor with the settings `config`, and a simulated sample of the era `example`."""
    (directory / "config.json").write_text(json.dumps(config))
    settings = settings_files.load(directory / "config.json", [])
    return DileptonProcessor(settings), Sample.from_unresolved_metadata(
        DatasetMetadata(year="example"), settings, default_is_mc=True
    )
