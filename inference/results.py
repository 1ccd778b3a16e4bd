"""The results of training and unfolding, which `training.json` and `unfolding.json` store. This needs no torch."""

from typing import Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from tthcp.storage.json_format import JsonRecord


class ModelEvaluation(JsonRecord):
    """The training history of one model, and its metrics on held-out events.

    A metric is None, and absent from the JSON, if the kind of network has none or the events leave it undefined.
    """

    auc: float | None = None
    """The area under the ROC curve of the Standard Model signal against all backgrounds."""
    auc_error: float | None = None
    """DeLong's standard error of `auc`."""
    auc_on_training_events: float | None = None
    auc_by_background: dict[str, float] | None = None
    """The AUC against each background process."""
    roc: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The signal efficiencies and the background efficiencies of the ROC curve."""
    auc_odd_against_even: float | None = None
    """The AUC of the CP-odd against the CP-even signal."""
    log_likelihood: float | None = None
    """A normalizing flow's weighted mean log density of the true partons."""
    log_likelihood_on_training_events: float | None = None
    kind: str
    """The name of the kind of network."""
    best_epochs: tuple[tuple[int, ...], ...]
    """The epoch whose weights were kept, counted from 1, by fold and ensemble member."""
    losses: tuple[tuple[tuple[tuple[float, float], ...], ...], ...]
    """The training loss and the validation loss, by fold, ensemble member and epoch."""

    @model_serializer(mode="wrap")
    def _omit_undefined_metrics(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


class TrainingResult(JsonRecord):
    """The evaluation of each trained model. In the JSON, the models' names are top-level keys."""

    models: dict[str, ModelEvaluation]
    fingerprint: str
    """The cache key of the networks' settings and code, a hyphen, and that of the training events."""

    @property
    def network_key(self) -> str:
        """The part of `fingerprint` that the training events don't change."""
        return self.fingerprint.partition("-")[0]

    @model_validator(mode="before")
    @classmethod
    def _nest_models(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        # A stored model may itself be named "models"; its entry has a string under "kind".
        models = document.get("models")
        if isinstance(models, dict) and not isinstance(models.get("kind"), str):
            return document
        models = {name: entry for name, entry in document.items() if isinstance(entry, dict)}
        return {"models": models, "fingerprint": document.get("fingerprint")}

    @model_serializer(mode="wrap")
    def _flatten_models(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document = serialize(self)
        return {**document.pop("models"), **document}


class UnfoldedObservable(JsonRecord):
    """The parton-level histograms of one observable. In the JSON, their names are keys beside `edges`."""

    edges: tuple[float, ...]
    histograms: dict[str, tuple[float, ...]]
    """Expected events per bin, by the names in the manual's page on unfolding, such as `unfolded` and `truth`."""

    @model_validator(mode="before")
    @classmethod
    def _nest_histograms(cls, document: Any) -> Any:
        if not isinstance(document, dict) or "histograms" in document:
            return document
        histograms = {name: values for name, values in document.items() if name != "edges"}
        return {"edges": document.get("edges"), "histograms": histograms}

    @model_serializer(mode="wrap")
    def _flatten_histograms(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document = serialize(self)
        histograms = document.pop("histograms")
        return {**document, **histograms}


class ModelUnfolding(JsonRecord):
    """The parton-level histograms from one normalizing flow."""

    training_angle_deg: float
    test_angle_deg: float
    iterations: int
    unphysical_fraction: float = Field(
        validation_alias="draws_that_are_no_event", serialization_alias="draws_that_are_no_event"
    )
    """The fraction of the signal's posterior draws that are unphysical."""
    observables: dict[str, UnfoldedObservable]


class UnfoldingResult(JsonRecord):
    """The parton-level histograms from each normalizing flow, by the model's name."""

    models: dict[str, ModelUnfolding]
    fingerprint: str
