"""Adam, AdamW and Muon, on one tensor that holds the parameters of one or more networks.

An update takes a few operations however many layers and networks there are, and reads no value back from the device,
so that a CUDA graph can capture it.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from configs.networks import TrainingHyperparameters
from inference.devices import uses_bfloat16

_WARM_UP_FRACTION = 0.05
_MAX_GRADIENT_NORM = 10.0
_MOMENTUM_DECAY = 0.9  # Adam's β₁, and Muon's momentum
_VARIANCE_DECAY = 0.999  # Adam's β₂
_EPSILON = 1e-8
_MIN_MUON_WIDTH = 8
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 3  # the usual 5 cost more time than their better updates save
_MUON_UPDATE_RMS = 0.2  # that of a typical AdamW update, so that both share a learning rate (arXiv:2502.16982)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Return the (N, rows, columns) `matrices` with all but their smallest singular values moved towards 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + _EPSILON)
    if is_tall:
        x = x.mT.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if is_tall else x


def _is_decayed(name: str) -> bool:
    return name.endswith("weight")


class ScheduledOptimiser:
    """The optimiser that `options` names, with its learning rate schedule. Each network is updated independently.

    Weight decay applies only to parameters named `weight`. Muon updates the weight matrices, and AdamW the rest.

    Args:
        networks: Networks of one architecture, on one device. Their parameters become views of this optimiser's tensor.
        options: The hyperparameters.
        clips_gradients: Whether to limit the norm of each network's gradient.

    Attributes:
        parameters: By name, the tensors that a loss must be computed from. For one network these are its parameters.
            For several, each has a leading axis with one entry for each network.
    """

    def __init__(
        self, networks: Sequence[nn.Module], options: TrainingHyperparameters, *, clips_gradients: bool = False
    ) -> None:
        self._options = options
        self._clips_gradients = clips_gradients
        shapes = {name: value.shape for name, value in networks[0].named_parameters() if value.requires_grad}
        matrix_names = sorted((name for name in shapes if self._uses_muon(name, shapes[name])), key=shapes.__getitem__)
        # The order is Muon's matrices by shape, the other decayed parameters, and the undecayed ones.
        names = matrix_names + sorted(shapes.keys() - matrix_names, key=lambda name: (not _is_decayed(name), name))
        self._matrix_counts = Counter(shapes[name] for name in matrix_names)
        self._muon_size = sum(shapes[name].numel() for name in matrix_names)
        self._decayed_size = sum(shapes[name].numel() for name in names if _is_decayed(name))

        self._values = torch.stack(
            [torch.cat([network.get_parameter(name).detach().flatten() for name in names]) for network in networks]
        )
        self.parameters: dict[str, Tensor] = {}
        for name, block in zip(names, self._values.split([shapes[name].numel() for name in names], 1), strict=True):
            stacked = block.view(len(networks), *shapes[name])
            for network, values in zip(networks, stacked, strict=True):
                network.get_parameter(name).data = values
            is_single = len(networks) == 1
            self.parameters[name] = networks[0].get_parameter(name) if is_single else stacked.detach().requires_grad_()

        self._momentum = torch.zeros_like(self._values)
        self._variance = torch.zeros_like(self._values[:, self._muon_size :])
        self._step_count = 0
        self._weight_decay = self._values.new_tensor(options.weight_decay)
        self._learning_rate = self._values.new_zeros(())
        self._momentum_correction = self._values.new_ones(())
        self._variance_correction = self._values.new_ones(())
        self._muon_dtype = (
            torch.bfloat16 if uses_bfloat16(options.precision, self._values.device) else self._values.dtype
        )

    def _uses_muon(self, name: str, shape: torch.Size) -> bool:
        is_matrix = len(shape) == 2 and min(shape) >= _MIN_MUON_WIDTH
        return self._options.optimiser == "muon" and is_matrix and _is_decayed(name)

    def advance_schedule(self, progress: float) -> None:
        """Set the learning rate of the next update. `progress` runs from 0 to 1 over the whole training."""
        factor = 1.0
        if self._options.schedule == "cosine":
            factor = min(progress / _WARM_UP_FRACTION, 0.5 + 0.5 * math.cos(math.pi * progress))
        elif self._options.schedule == "linear":
            factor = min(progress / _WARM_UP_FRACTION, 1 - progress)
        self._step_count += 1
        self._learning_rate.fill_(factor * self._options.learning_rate)
        self._momentum_correction.fill_(1 - _MOMENTUM_DECAY**self._step_count)
        self._variance_correction.fill_(1 - _VARIANCE_DECAY**self._step_count)

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Return the gradient of `loss`, which is summed over the networks, with shape (networks, parameters)."""
        gradients = torch.autograd.grad(loss, list(self.parameters.values()), materialize_grads=True)
        gradient = torch.cat([values.reshape(len(self._values), -1) for values in gradients], dim=1)
        if self._clips_gradients:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient *= (_MAX_GRADIENT_NORM / (norm + _EPSILON)).clamp(max=1.0)
        return gradient

    def _compute_muon_updates(self, gradient: Tensor) -> list[Tensor]:
        """Return the orthogonalised Nesterov momentum of the matrices of each shape."""
        if not self._muon_size:
            return []
        direction = gradient.lerp(self._momentum[:, : self._muon_size], _MOMENTUM_DECAY).to(self._muon_dtype)
        blocks = direction.split([count * shape.numel() for shape, count in self._matrix_counts.items()], dim=1)
        updates = []
        for shape, block in zip(self._matrix_counts, blocks, strict=True):
            matrices = orthogonalise_matrices(block.reshape(-1, *shape))
            updates.append(matrices.reshape(block.shape) * (_MUON_UPDATE_RMS * math.sqrt(max(shape))))
        return updates

    def _compute_adam_update(self, gradient: Tensor) -> Tensor:
        self._variance.lerp_(gradient.square(), 1 - _VARIANCE_DECAY)
        denominator = (
            (self._variance / self._variance_correction).sqrt_().add_(_EPSILON).mul_(self._momentum_correction)
        )
        return self._momentum[:, self._muon_size :] / denominator

    def apply_gradient(self, gradient: Tensor) -> None:
        """Update the parameters from what `compute_gradient` returned, which is overwritten."""
        decayed_values = self._values[:, : self._decayed_size]
        if self._options.optimiser == "adam":
            gradient[:, : self._decayed_size].addcmul_(decayed_values, self._weight_decay)
        else:
            decayed_values.mul_(1 - self._learning_rate * self._weight_decay)
        self._momentum.lerp_(gradient, 1 - _MOMENTUM_DECAY)
        updates = self._compute_muon_updates(gradient[:, : self._muon_size])
        updates.append(self._compute_adam_update(gradient[:, self._muon_size :]))
        self._values.addcmul_(torch.cat(updates, dim=1), self._learning_rate, value=-1)

    def minimise_loss(self, loss: Tensor, progress: float) -> None:
        """Take one whole step. `progress` is as in `advance_schedule`."""
        self.advance_schedule(progress)
        self.apply_gradient(self.compute_gradient(loss))

    def get_state(self) -> dict[str, Tensor]:
        """Return the moments and the step count."""
        return {"momentum": self._momentum, "variance": self._variance, "step_count": torch.tensor(self._step_count)}

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore what `get_state` returned."""
        self._momentum.copy_(tensors["momentum"])
        self._variance.copy_(tensors["variance"])
        self._step_count = int(tensors["step_count"])
