"""The settings of the networks, and the registry of their kinds. `networks.yaml` holds the presets.

Nothing here imports torch: the built-in kinds name their learners by import path.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, SupportsIndex, get_args, override

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from configs import documents
from configs.documents import Section
from configs.plugins import loading
from configs.value_types import Fraction

Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=16)]
Angle = Annotated[float, Field(ge=-90, le=90)]
Dropout = Annotated[float, Field(ge=0, lt=1)]


class TrainingHyperparameters(Section):
    """The hyperparameters of the training loop, which every kind of network shares."""

    epochs: int = Field(default=20, ge=1, le=100_000)
    """The maximum number of passes over the training events."""
    batch: int = Field(default=256, ge=1, le=10**7)
    """The batch size, in events."""
    min_batches: int = Field(default=1, ge=1, le=10**6)
    """The minimum number of batches in an epoch. A sample that is too small for it gets a smaller batch size."""
    learning_rate: float = Field(default=3e-3, gt=0, le=100)
    """The peak learning rate."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """The learning rate schedule: `cosine` or `linear`, which warm up and then decay to 0; or `constant`."""
    optimiser: Literal["adamw", "adam", "muon"] = "adamw"
    """`adamw`; `adam`, which adds the weight decay to the gradient; or `muon`, which orthogonalises the update of each
    weight matrix, and is AdamW for the other parameters."""
    weight_decay: float = Field(default=0.1, ge=0, le=10_000)
    """The optimiser's weight decay."""
    patience: int = Field(default=8, ge=1, le=10**9)
    """Early stopping: the number of epochs without a lower validation loss. The best epoch is kept."""
    members: int = Field(default=1, ge=1, le=100)
    """The ensemble size in each fold. Each member has its own seed and validation events. Classifiers average them."""
    working_points: tuple[Fraction, ...] | None = Field(default=None, max_length=256)
    """Thresholds of the b tagger; by default, those of the training datasets' eras. Whether a score passes each is an
    input, since a network learns step functions slowly. If the eras' differ, these are on the common scale."""
    era_input: bool = True
    """If it is trained on several eras, each with signal and background, add the era to the inputs, one-hot."""
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    """The dtype of matrix products in training: `float32`, `bfloat16`, or `auto` for `bfloat16` where the hardware has
    it. Weights, losses and scoring are always in float32."""


class NetworkOptions(TrainingHyperparameters):
    """One entry of the setting `networks`. A kind of network subclasses this with its own fields.

    Attributes:
        scoring_options: The fields that only scoring reads, so that a loaded model can take new values.
        post_training_options: The fields that are first read after the last epoch, and so keep checkpoints valid.
        output_options: The fields that determine the output columns or their CP parity. They apply to a loaded
            model even if the user did not set them: a scoring option replaces the stored value, and any other must
            equal it.
    """

    kind: str

    scoring_options: ClassVar[tuple[str, ...]] = ()
    post_training_options: ClassVar[tuple[str, ...]] = ()
    output_options: ClassVar[tuple[str, ...]] = ()

    @property
    def network_kind(self) -> NetworkKind:
        """The registry entry of `kind`."""
        return NETWORK_KINDS[self.kind]

    @property
    def training_angle(self) -> float:
        """The CP angle in degrees to which all training events are reweighted, or 0 if there is no single one."""
        return 0.0

    @property
    def draws_per_event(self) -> int:
        """The number of posterior draws that scoring one event takes."""
        return 0

    def reads_added_input(self, *, is_cp_even: bool) -> bool:
        """Return whether the network reads a user's observable that has `network_input` set."""
        return True

    def list_unused_options(self, *, has_tag_scores: bool) -> Iterator[tuple[str, str]]:
        """Yield each field that the network does not read, with the reason.

        Args:
            has_tag_scores: Whether the channel's event columns include b-tag scores.
        """
        return iter(())

    @override
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return loading.reduce_after_plugins(loading.list_network_plugins(self.kind), super().__reduce_ex__(protocol))


class ClassifierOptions(NetworkOptions):
    """The options of the conditional MLP and graph network of arXiv:2405.16499."""

    kind: Literal["mlp", "gcn"]
    widths: Widths = (128, 64)
    """The widths of the fully connected layers before the angle is concatenated."""
    joined_widths: tuple[Width, ...] = Field(default=(64,), max_length=16)
    """The widths of the nonlinear layers after it. With none, as in arXiv:2405.16499, the angle can't change the
    ranking of events."""
    graph_widths: Widths = (32, 32, 32)
    """For `gcn`: the widths of the graph convolutions."""
    dropout: Dropout = 0.1
    """The dropout probability of each hidden layer."""
    b_tags: bool = True
    """Add the b-tag scores and the jet counts to the inputs of arXiv:2405.16499."""
    angles: tuple[Angle, ...] = Field(default=(0, 30, -30, 45, -45, 90), max_length=1000)
    """The training angles, in degrees. With none, each step draws them uniformly from −90° to 90°."""
    score_angle: Angle = 0
    """The angle at which the stored score is evaluated."""

    scoring_options: ClassVar[tuple[str, ...]] = ("score_angle",)

    def list_unused_options(self, *, has_tag_scores: bool) -> Iterator[tuple[str, str]]:
        if self.kind == "mlp":
            yield "graph_widths", "only a network of kind gcn has graph convolutions"
        if not (self.b_tags and has_tag_scores):
            yield "working_points", "the network has no b-tag score among its inputs"


class OptimalOptions(NetworkOptions):
    """The options of the learned optimal observables."""

    kind: Literal["optimal"]
    widths: Widths = (64, 48)
    """The widths of the layers that each assignment passes through."""
    dropout: Dropout = 0.1
    """The dropout probability of the first layer."""
    truth_weight: float = Field(default=0.3, ge=0, le=10_000)
    """The weight of the loss term for finding the assignment nearest to the truth, where that is known."""

    def reads_added_input(self, *, is_cp_even: bool) -> bool:
        return is_cp_even


class FlowOptions(NetworkOptions):
    """The options of the conditional normalizing flow of arXiv:2308.00027."""

    kind: Literal["flow"]
    coordinates: Literal["rest_frames", "eq6", "eq7"] = "rest_frames"
    """The phase-space map: `rest_frames`, or `eq6` or `eq7` of arXiv:2308.00027."""
    condition: Literal["assignments", "objects", "none"] = "assignments"
    """`assignments`, which uses the symmetries and no order of the jets; the paper's list of `objects`; or `none`."""
    blocks: int = Field(default=6, ge=2, le=64)
    """The number of coupling layers."""
    widths: Widths = (64, 64)
    """The widths of each coupling layer's hidden layers."""
    bins: int = Field(default=5, ge=2, le=64)
    """The number of bins of each spline."""
    affine: bool = False
    """Shift and scale each coordinate before its spline."""
    gated: bool = False
    """Multiply each coupling layer's first hidden layer by a linear function of the condition, in place of a ReLU."""
    bayesian: Literal["none", "embedding", "all"] = "embedding"
    """Which weights are Gaussians: `none`, those of the layer that feeds the condition to all others, or `all`.
    That layer exists only with `condition: assignments`."""
    prior_log_variance: float = Field(default=1, ge=-20, le=20)
    """The log variance of the prior on the Gaussian weights."""
    angle: Angle = 0
    """The angle of the training events, in degrees."""
    calibrate: bool = True
    """After training, reweight the posterior so that θ_CS, Δη, b₄ and Δφ are unbiased on the training events."""
    draws: int = Field(default=15, ge=1, le=10_000)
    """The number of draws from each event's posterior, of which the median is stored."""
    observables: tuple[str, ...] = (
        "theta_cs",
        "abs_cos_theta_cs",
        "delta_eta_tt",
        "b4",
        "delta_phi_tt",
        "m_tt",
        "pt_higgs",
        "o_l_d",
        "sin_delta_phi_l_d",
    )
    """The parton-level observables that are stored as columns."""

    scoring_options: ClassVar[tuple[str, ...]] = ("draws", "observables")
    post_training_options: ClassVar[tuple[str, ...]] = ("calibrate",)
    output_options: ClassVar[tuple[str, ...]] = ("angle", "condition", "observables")

    @model_validator(mode="after")
    def _check_member_count(self) -> FlowOptions:
        if self.members != 1:
            raise ValueError("a flow has one member in each fold; its Bayesian weights stand for an ensemble")
        return self

    @property
    def has_gaussian_weights(self) -> bool:
        """Whether any layer is Bayesian. Only a flow that is conditioned on assignments has an embedding layer."""
        return self.bayesian == "all" or (self.bayesian == "embedding" and self.condition == "assignments")

    @property
    def training_angle(self) -> float:
        return self.angle

    @property
    def draws_per_event(self) -> int:
        return self.draws

    def reads_added_input(self, *, is_cp_even: bool) -> bool:
        return is_cp_even and self.condition == "assignments"

    def list_unused_options(self, *, has_tag_scores: bool) -> Iterator[tuple[str, str]]:
        if self.condition != "assignments":
            yield "working_points", f"a flow with condition={self.condition} reads no b-tag score"
        if not self.has_gaussian_weights:
            yield "prior_log_variance", "the flow has no Gaussian weights (see its option 'bayesian')"


@dataclass(frozen=True, kw_only=True)
class NetworkKind:
    """All that the rest of the package knows about one kind of network.

    A class or function may be given as an import path, `package.module:name`, which is imported on first use. That
    keeps torch out of the launch checks and off the workers that read ROOT files.

    Attributes:
        name: The value of `kind` in the settings, in lower case.
        options_class: The subclass of `NetworkOptions` that validates the kind's settings.
        learner_class: The subclass of `inference.Learner` that defines its inputs, loss and outputs.
        observables: A function from a model's name and options to the `Observable` of each output column that a fit or
            a plot may use. By default, one score in [0, 1] that has the model's name.
        plotted_suffixes: The columns that the report plots by default, as suffixes of the model's name.
        onnx_graph_class: The subclass of `inference.onnx_export.OnnxGraph` that exports it, if any.
        needs_assignments: Whether `process` must store every jet assignment of each event.
        needs_truth: Whether training needs the signal's generator record.
        trains_on_background: Whether it learns from the backgrounds too, and is evaluated as a classifier.
        estimates_rates: Whether its column `<name>_even` is ln(σ_even/σ_B), from which unfolding takes each event's
            probability of being signal.
        can_unfold: Whether its learner is an `inference.PosteriorLearner`, which draws parton-level events. Its options
            then list the parton-level `observables` to unfold.
    """

    name: str
    options_class: type[NetworkOptions]
    learner_class: type | str
    observables: Callable[[str, Any], Any] | str = "reco.observables.learned_observables:describe_score"
    plotted_suffixes: tuple[str, ...] = ("",)
    onnx_graph_class: type | str | None = None
    needs_assignments: bool = False
    needs_truth: bool = False
    trains_on_background: bool = True
    estimates_rates: bool = False
    can_unfold: bool = False


NETWORK_KINDS: dict[str, NetworkKind] = {}


def register_network_kind(kind: NetworkKind) -> None:
    """Make a kind of network available to the settings, to model files and to every stage.

    Call it at the top level of a plugin, or of the module that defines `kind.options_class`. Worker processes import
    that module when they receive the settings, and so register the kind too.

    Args:
        kind: The kind's learner, options class, output observables and capabilities.

    Raises:
        ValueError: The name is already registered, is not in lower case, or is refused by the options class.
    """
    if kind.name in NETWORK_KINDS:
        raise ValueError(f"a kind of network named '{kind.name}' is already registered")
    if not kind.name or kind.name != kind.name.strip().lower():
        raise ValueError(f"the name of a kind of network must be in lower case, not '{kind.name}'")
    accepted_names = get_args(kind.options_class.model_fields["kind"].annotation)
    if accepted_names and kind.name not in accepted_names:
        raise ValueError(f"the field 'kind' of {kind.options_class.__name__} does not accept '{kind.name}'")
    NETWORK_KINDS[kind.name] = kind
    loading.record_network_kind(kind.name, partial(NETWORK_KINDS.pop, kind.name, None))


register_network_kind(
    NetworkKind(
        name="mlp",
        options_class=ClassifierOptions,
        learner_class="inference.learners.classifiers:MLPLearner",
        onnx_graph_class="inference.onnx_export:MLPGraph",
    )
)
register_network_kind(
    NetworkKind(
        name="gcn",
        options_class=ClassifierOptions,
        learner_class="inference.learners.classifiers:GCNLearner",
        onnx_graph_class="inference.onnx_export:GCNGraph",
    )
)
register_network_kind(
    NetworkKind(
        name="optimal",
        options_class=OptimalOptions,
        learner_class="inference.learners.optimal:OptimalLearner",
        observables="reco.observables.learned_observables:describe_rates",
        plotted_suffixes=("_even", "_oddness", "_asymmetry"),
        onnx_graph_class="inference.onnx_export:OptimalGraph",
        needs_assignments=True,
        estimates_rates=True,
    )
)
register_network_kind(
    NetworkKind(
        name="flow",
        options_class=FlowOptions,
        learner_class="inference.learners.flow:FlowLearner",
        observables="reco.observables.learned_observables:describe_posterior_draws",
        plotted_suffixes=("_median_theta_cs",),
        needs_assignments=True,
        needs_truth=True,
        trains_on_background=False,
        can_unfold=True,
    )
)


def parse_network_options(value: Any) -> NetworkOptions:
    """Validate one entry of `networks` with the options class of its `kind`."""
    name = None
    if isinstance(value, NetworkOptions):
        name = value.kind
    elif isinstance(value, dict):
        name = str(value.get("kind")).strip().lower()
        value = {**value, "kind": name}
    if name not in NETWORK_KINDS:
        raise ValueError(f"give it a 'kind', one of {', '.join(NETWORK_KINDS)}")
    return NETWORK_KINDS[name].options_class.model_validate(value)


# SerializeAsAny keeps the fields that each kind's subclass adds.
AnyNetwork = Annotated[SerializeAsAny[NetworkOptions], BeforeValidator(parse_network_options)]


class TrainingSettings(Section):
    """The settings of k-fold training that all networks share."""

    folds: int = Field(default=5, ge=2, le=100)
    """The k of k-fold cross-validation. Each event is scored by networks that were trained on the other folds."""
    validation: float = Field(default=0.1, gt=0, lt=1)
    """The fraction of the training events that is used only for early stopping."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """The random seed of the initial weights, the order of events, and the flows' draws."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`auto` trains on a CUDA GPU where that is faster, and scores on the CPU; or `cpu`, `cuda:N` or `mps`."""
    processes: int | None = Field(default=None, ge=1, le=4096)
    """The number of networks trained in parallel on the CPU; by default, one for each core."""
    on_workers: bool = False
    """Train the networks and score the tables on the workers of `--cluster`, which then need torch."""
    memory_mb: float = Field(default=512, ge=0.01, le=10**8)
    """The maximum training input that a process holds in memory. More is streamed from a temporary directory."""
    load: Path | None = None
    """An earlier run's output directory. Its networks are used, and none is trained."""
    keep: bool = False
    """Keep the output directory's networks when a cut, a cross section, a scale factor or the datasets change their
    training events. The fit stays valid, but differs from that of a fresh run."""
    allow_mismatch: bool = False
    """Apply the networks of `load` even if the selection, reconstruction or tagger differs from their training's."""
    onnx: bool = False
    """Also export the classifiers and the learned observables to ONNX (needs the `onnx` extra)."""


class UnfoldingSettings(Section):
    """The settings of the parton-level histograms."""

    bins: int = Field(default=16, ge=2, le=250)
    """The number of bins of each parton-level histogram."""
    draws: int = Field(default=12, ge=1, le=1000)
    """The number of draws from each event's posterior."""
    weight_samples: int = Field(default=8, ge=2, le=1000)
    """The number of samples of the Bayesian weights, whose standard deviation is the band."""
    iterations: int = Field(default=6, ge=0, le=1000)
    """The number of times that the unfolded events become the prior. More leave less bias, and more noise."""
    angle: Angle = 45
    """The angle of the simulated events on which the iteration is tested, in degrees."""
    events: int = Field(default=20_000, ge=100, le=10**10)
    """The approximate maximum number of simulated events of each process. All collision data is used."""


def load_presets() -> dict[str, AnyNetwork]:
    """Return the networks that `networks.yaml` defines, by name."""
    entries = documents.read_document(Path(__file__).with_suffix(".yaml"))
    return {name: parse_network_options(entry) for name, entry in entries.items()}
