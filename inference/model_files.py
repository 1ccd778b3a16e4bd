"""Name, encode and load the model files of an output directory. torch is imported only when a model is loaded."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from configs.settings import Settings
from inference import input_settings, model_checks
from inference.model_metadata import Mismatch, read_metadata
from tthcp.storage.directory import OutputDirectory

if TYPE_CHECKING:
    from inference.model import Model


def get_model_path(channel: str, name: str) -> str:
    """Return the path of a model's file within an output directory."""
    return f"{channel}/models/{name}.safetensors"


def list_pretrained_paths(settings: Settings) -> dict[str, Path]:
    """Return the file of each of the channel's models in `training.load`, or none if that is not set."""
    if settings.training.load is None:
        return {}
    return {name: settings.training.load / get_model_path(settings.channel, name) for name in settings.models}


def resolve_tag_scale(settings: Settings, era_names: Iterable[str]) -> Settings:
    """Return `settings` with `reconstruction.b_tag_scale: auto` resolved: as a loaded model has it, or by the eras."""
    era_scale = input_settings.select_tag_scale(settings, era_names)
    scale = era_scale
    for path in list_pretrained_paths(settings).values():
        with suppress(Mismatch, KeyError):  # `check_loaded_model` reports an unusable file
            scale = input_settings.get_stored_tag_scale(read_metadata(path).provenance["analysis"])
    # The processor reads `auto` as `raw`, so the settings of a run on one era keep their default.
    return settings if scale == era_scale == "raw" else input_settings.replace_tag_scale(settings, scale)


def decode_model(content: bytes, settings: Settings, name: str) -> Model:
    """Return the model `name` from its file's `content`, with the scoring options and on the device of `settings`."""
    from inference.devices import select_device
    from inference.model import Model

    with model_checks.report_mismatch(name):
        model = Model.from_bytes(content).replace_options(model_checks.get_scoring_options(settings, name))
    return model.to(select_device(settings.training))


def load_model(directory: OutputDirectory, settings: Settings, name: str) -> Model:
    """Return the model `name` of an output directory, as `decode_model` does."""
    return decode_model(directory.read(get_model_path(settings.channel, name)), settings, name)


def encode_model_files(model: Model, *, with_onnx: bool) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of a model's file and, if requested and supported, of each fold's ONNX graph."""
    yield get_model_path(model.channel, model.name), model.to_bytes()
    if with_onnx and model.learner.options.network_kind.onnx_graph_class is not None:
        from inference import onnx_export

        for fold in range(len(model.folds)):
            yield f"{model.channel}/models/{model.name}.fold{fold}.onnx", onnx_export.export_fold(model, fold)
