"""The networks' training and scoring, against standard implementations. All in CPU time, on one thread."""

import time
from dataclasses import dataclass

import numpy as np
import torch
import zuko
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import inputs, peers
from benchmarks.measure import read_dataset_summaries, run_in_process, time_interleaved
from configs.settings import Settings
from inference import evaluation
from inference.learners.base import SIGNAL, Learner
from inference.learners.classifiers import GCNLearner
from inference.model import Model
from inference.training import cross_validation, loop, steps
from inference.training.tensor_batches import TensorBatch
from inference.training.training_dataset import TrainingDataset, compute_weights_at_angle
from reco import identity
from tthcp.storage.directory import OutputDirectory
from workflow.outputs.channel_outputs import ChannelOutputs


def process_samples(directory, channel) -> TrainingDataset:
    """Process the full samples of `channel`, and return them as a training dataset."""
    dataset_list = inputs.SAMPLES / f"{channel}.json"
    run_in_process("process", "--channel", channel, "--datasets", dataset_list, "--output", directory)
    outputs = ChannelOutputs(OutputDirectory(str(directory)), channel)
    return TrainingDataset.from_store(outputs.open_event_store(), Settings(channel=channel))


def create_learner(dataset: TrainingDataset, name, **option_changes) -> Learner:
    return cross_validation.prepare_learner(dataset, dataset.settings.networks[name].model_copy(update=option_changes))


class EpochRunner:
    """A new network of the preset `name`, with the first `event_count` signal events to train it on."""

    def __init__(self, dataset: TrainingDataset, name, event_count, *, precision="float32"):
        self.learner: Learner = create_learner(dataset, name, precision=precision)
        self.events = dataset.read_first_events(self.learner, SIGNAL, event_count)
        self.tensors: TensorBatch = self.learner.build_labelled_inputs(self.events, SIGNAL)
        self.network = self.learner.build_network()
        self.learner.initialise_network(self.network, self.tensors)
        self._rng = np.random.default_rng(0)
        self._trainer = steps.create_trainer(self.learner, [self.network], [len(self.tensors)])

    def run_epoch(self):
        """Train for one epoch, as the `train` stage does."""
        self._trainer.train_on_shard(self.tensors, [self._rng.permutation(len(self.tensors))], (0, 0.05))


def build_baseline_epoch(loader, parameters, compute_loss):
    """Return a function that runs one epoch of a standard PyTorch training loop."""
    optimiser = torch.optim.Adam(parameters, 1e-4, weight_decay=1e-4)

    def run_epoch():
        for batch in loader:
            optimiser.zero_grad()
            compute_loss(batch).backward()
            optimiser.step()

    return run_epoch


def _time_mlp(dataset: TrainingDataset):
    runner = EpochRunner(dataset, "p1_mlp", 15_000)
    bfloat16_runner = EpochRunner(dataset, "p1_mlp", 15_000, precision="bfloat16")
    features = runner.tensors["features"]
    ones = torch.ones(len(features), 1)

    def build_block(input_width, output_width):
        return nn.Sequential(nn.Linear(input_width, output_width), nn.ReLU(), nn.Dropout(0.2))

    body = nn.Sequential(build_block(features.shape[1], 256), build_block(256, 128), build_block(128, 64))
    angle_embedding = nn.Linear(1, 64)
    head = nn.Sequential(build_block(128, 64), nn.Linear(64, 1))

    def compute_loss(batch):
        batch_features, angles, labels, weights = batch
        logits = head(torch.cat([body(batch_features), angle_embedding(angles)], 1))
        return nn.functional.binary_cross_entropy_with_logits(logits, labels, weights)

    loader = DataLoader(TensorDataset(features, ones, ones, ones), 500, shuffle=True)
    baseline = build_baseline_epoch(loader, nn.ModuleList([body, angle_embedding, head]).parameters(), compute_loss)
    calls = {"float32": runner.run_epoch, "bfloat16": bfloat16_runner.run_epoch, "baseline": baseline}
    seconds = time_interleaved(calls, rounds=5, clock=time.process_time)
    print(
        f"p1_mlp: {len(features) / seconds['float32']:,.0f} events/s, "
        f"{seconds['baseline'] / seconds['float32']:.2f}x a DataLoader loop "
        f"({seconds['baseline'] / seconds['bfloat16']:.2f}x in bfloat16)"
    )


def _time_gcn(dataset: TrainingDataset, name):
    from torch_geometric.loader import DataLoader as GraphLoader

    runner = EpochRunner(dataset, name, 15_000)
    bfloat16_runner = EpochRunner(dataset, name, 15_000, precision="bfloat16")
    learner = runner.learner
    assert isinstance(learner, GCNLearner)
    tensors = runner.tensors
    graph_count = 3000
    eta, phi = (
        torch.from_numpy(learner.get_node_values(runner.events, quantity).T[:graph_count].copy())
        for quantity in ("eta", "phi")
    )
    graphs = peers.build_graphs(
        tensors["nodes"][:graph_count], eta, phi, features=tensors["features"], y=torch.ones(graph_count)
    )
    sparse_network = peers.SparseGCN(runner.network).eval()
    with torch.no_grad():
        sparse_logits = sparse_network(next(iter(GraphLoader(graphs, 500))), torch.zeros(500))
        dense_logits = learner.compute_logits(
            runner.network.eval(), tensors.take_events(np.arange(500)), torch.zeros(500)
        )
    baseline = build_baseline_epoch(
        GraphLoader(graphs, learner.options.batch, shuffle=True),
        sparse_network.train().parameters(),
        lambda batch: nn.functional.binary_cross_entropy_with_logits(sparse_network(batch, batch.y), batch.y),
    )
    calls = {"float32": runner.run_epoch, "bfloat16": bfloat16_runner.run_epoch, "baseline": baseline}
    seconds = time_interleaved(calls, rounds=4, clock=time.process_time)
    baseline_seconds = seconds["baseline"] / graph_count * len(tensors)
    print(
        f"{name}: {len(tensors) / seconds['float32']:,.0f} events/s, "
        f"{baseline_seconds / seconds['float32']:.1f}x the sparse loader "
        f"({baseline_seconds / seconds['bfloat16']:.1f}x in bfloat16); "
        f"outputs differ by {float((sparse_logits - dense_logits).abs().max()):.0e}"
    )


def benchmark_classifiers(directory):
    """Time an epoch of the MLP against a DataLoader loop, and of the GCNs against sparse torch-geometric."""
    dataset = process_samples(directory, "dilepton")
    with loop.use_single_thread():
        _time_mlp(dataset)
        for name in ("p1_gcn", "gcn"):
            _time_gcn(dataset, name)


def benchmark_scoring(directory):
    """Time the whole `infer` stage against the whole `process` stage, on the samples."""
    one_epoch = [f"networks.{name}.epochs=1" for name in ("mlp", "gcn", "optimal")]
    options = ("--datasets", inputs.SAMPLES / "dilepton.json", "--set", "training.processes=1", *one_epoch)
    outputs = ChannelOutputs(OutputDirectory(str(directory)), "dilepton")
    process_directory = OutputDirectory(str(directory / "other"))
    run_in_process("train", *options, "--output", directory)

    def run_infer():
        outputs.invalidate_stage("infer")
        run_in_process("infer", *options, "--output", directory)

    def run_process():
        process_directory.remove("")
        run_in_process("process", *options, "--output", process_directory.location)

    seconds = time_interleaved({"infer": run_infer, "process": run_process}, rounds=4, clock=time.process_time)
    event_count = sum(summary["reconstructed"] for summary in read_dataset_summaries(directory).values())
    print(
        f"infer, three models: {event_count / seconds['infer']:,.0f} events/s, "
        f"{seconds['process'] / seconds['infer']:.2f}x process"
    )


def benchmark_flow(directory):
    """Time the training and the sampling of the flow of arXiv:2308.00027, Table 1, against zuko's."""
    dataset = process_samples(directory, "diphoton")
    runner = EpochRunner(dataset, "p2_flow", 2048)
    bfloat16_runner = EpochRunner(dataset, "p2_flow", 2048, precision="bfloat16")
    bayesian_runner = EpochRunner(dataset, "p2_bayesian_flow", 2048)
    event_count = len(runner.tensors)
    dimension = 21
    x = torch.randn(event_count, dimension)
    condition = runner.tensors["objects"]
    options = runner.learner.options
    # With two passes, each of zuko's transformations is a coupling layer, which is its fastest to sample.
    zuko_flow = zuko.flows.NSF(
        dimension,
        condition.shape[1],
        bins=options.bins,
        transforms=options.blocks,
        hidden_features=options.widths,
        passes=2,
        randperm=True,
    )
    zuko_epoch = build_baseline_epoch(
        list(zip(x.chunk(2), condition.chunk(2), strict=True)),
        zuko_flow.parameters(),
        lambda batch: -zuko_flow(batch[1]).log_prob(batch[0]).mean(),
    )

    @torch.inference_mode()
    def draw_samples():
        runner.network.eval().sample(torch.rand(dimension, event_count), 0 * x.T, condition.T)

    @torch.inference_mode()
    def draw_zuko_samples():
        zuko_flow(condition).sample()

    calls = {
        "float32": runner.run_epoch,
        "bfloat16": bfloat16_runner.run_epoch,
        "bayesian": bayesian_runner.run_epoch,
        "zuko": zuko_epoch,
        "sample": draw_samples,
        "zuko sample": draw_zuko_samples,
    }
    with loop.use_single_thread():
        seconds = time_interleaved(calls, rounds=3, clock=time.process_time)
    print(
        f"Table 1's flow trains on {event_count / seconds['float32']:,.0f} events/s: "
        f"{seconds['zuko'] / seconds['float32']:.2f}x zuko; {seconds['zuko'] / seconds['bfloat16']:.2f}x in bfloat16; "
        f"{seconds['zuko'] / seconds['bayesian']:.2f}x when Bayesian. It draws {event_count / seconds['sample']:,.0f} "
        f"a second: {seconds['zuko sample'] / seconds['sample']:.2f}x zuko"
    )


@dataclass(frozen=True)
class FlowConvergence:
    """A flow's mean log-likelihood on held-out events, and the epoch count and CPU time at its best epoch."""

    log_likelihood: float
    epoch_count: int
    seconds: float


def _train_first_fold(dataset: TrainingDataset, directory, name, **option_changes) -> FlowConvergence:
    training = dataset.settings.training
    learner = create_learner(dataset, name, **option_changes)
    key = f"{name}-{learner.options.epochs}"
    shards = cross_validation.write_shards(dataset, learner, directory / key)
    task = loop.TrainingTask(
        model_name=name,
        learner=learner,
        shards=shards,
        training=training,
        network_ids=[loop.NetworkId(fold=0, member=0)],
        device=torch.device("cpu"),
        checkpoint_store=OutputDirectory(str(directory)),
        checkpoint_path=f"{key}.trained",
    )
    start = time.process_time()
    task.train_networks()
    seconds = time.process_time() - start
    (result,) = task.read_results() or ()
    model = Model.from_weights(name, "diphoton", learner, [[result.weights]] * training.folds, {})
    events = dataset.read_first_events(learner, SIGNAL, 20_000)
    is_held_out = identity.fold_of(events.columns["event"], len(model.folds)) == 0
    events = events[np.flatnonzero(is_held_out & np.isfinite(events.truth.momenta[0, 0]))]
    log_likelihoods = evaluation.compute_log_likelihoods(model, events)
    is_finite = np.isfinite(log_likelihoods)
    return FlowConvergence(
        log_likelihood=np.average(log_likelihoods[is_finite], weights=compute_weights_at_angle(events, 0)[is_finite]),
        epoch_count=result.best_epoch + 1,
        seconds=seconds * (result.best_epoch + 1) / len(result.losses),
    )


def benchmark_flow_convergence(directory):
    """Train one fold of each flow, and evaluate them on the same held-out events. It takes about 15 minutes."""
    dataset = process_samples(directory, "diphoton")
    baseline = _train_first_fold(dataset, directory, "p2_flow", precision="bfloat16")
    print(
        f"Table 1, in bfloat16: best ln L {baseline.log_likelihood:.2f} at epoch {baseline.epoch_count}, "
        f"after {baseline.seconds:.0f} s",
        flush=True,
    )
    for epochs in (1, 2, 4, dataset.settings.networks["unfolded"].epochs):
        result = _train_first_fold(dataset, directory, "unfolded", epochs=epochs)
        print(
            f"default, {epochs} epoch(s): ln L {result.log_likelihood:.2f} after {result.seconds:.1f} s, "
            f"{result.seconds / baseline.seconds:.3f} of that"
        )
