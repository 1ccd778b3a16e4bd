"""The record of the settings that determine a network's inputs."""

import gzip
import json

import tthcp as api
from inference import compatibility, input_settings


def load_settings(*assignments):
    return api.load_settings(assignments=assignments)


def test_dataset_is_described_by_its_era_alone(archive):
    settings = load_settings()
    summary = api.open_event_store(archive / "output").summary
    eras = {"toy": "samples", "real": "2018"}
    datasets = {name: summary.datasets["ttbb"].model_copy(update={"era": era}) for name, era in eras.items()}
    record = input_settings.describe_settings(settings, eras.values())
    summary = summary.model_copy(update={"datasets": datasets, "input_settings": record})
    trained = input_settings.describe_settings(settings, ["example"])
    differences = {
        name: compatibility.list_differences(
            "dilepton", settings.networks["mlp"], trained, input_settings.describe_dataset(summary, name)
        )
        for name in datasets
    }
    assert differences["toy"] == []
    assert "era 2018, threshold was 0.5 and is 0.2783" in differences["real"]


def test_era_working_points_match_published_values(shared_directory):
    for era in (load_settings().eras[name] for name in ("2018", "2022")):
        with gzip.open(shared_directory / "public/pog" / era.directory / "btagging.json.gz") as file:
            corrections = {correction["name"]: correction for correction in json.load(file)["corrections"]}
        for tagger in era.taggers.values():
            entries = corrections[f"{tagger.prefix}_wp_values"]["data"]["content"]
            assert list(tagger.working_points) == [entry["value"] for entry in entries if entry["key"] in "LMT"]


def test_default_working_points_follow_eras():
    settings = load_settings("eras.mine.taggers.DeepJet={branch: Jet_mine, threshold: 0.3}")
    assert input_settings.get_working_points(settings, ["2018"]) == (0.049, 0.2783, 0.71)
    assert input_settings.get_working_points(settings, ["example", "mine"]) == (0.3, 0.5, 0.7, 0.8)
