"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each layer's gradient covariance.

A step costs little more than Adam's, and lowers the loss far more.
"""

from collections.abc import Iterable
from typing import Any

import torch

_BETA1 = 0.92
_BETA2 = 0.99


class Soap(torch.optim.Optimizer):
    """All state is updated in place, on the device, so that a CUDA graph can replay ``step``."""

    def __init__(self, parameters: Iterable[torch.nn.Parameter], weight_decay: float) -> None:
        super().__init__(parameters, {})
        self._parameters = self.param_groups[0]["params"]
        self._weight_decay = weight_decay
        # The learning rate with Adam's bias corrections, and the weight decay factor
        self._schedule = self._parameters[0].new_zeros(2)
        for parameter in self._parameters:
            zeros = torch.zeros_like(_flatten_kernel(parameter.detach()))
            sizes = zeros.shape if parameter.ndim > 1 else ()
            self.state[parameter] = {
                "mean": zeros,
                "square": zeros.clone(),
                "covariances": [zeros.new_zeros(size, size) for size in sizes],
                "bases": [torch.eye(size, device=zeros.device) for size in sizes],
            }

    def set_schedule(self, step: int, learning_rate: float) -> None:
        """Set the learning rate of the next call to ``step``, which counts from 1."""
        correction = (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
        self._schedule[0].fill_(learning_rate * correction)
        self._schedule[1].fill_(1 - learning_rate * self._weight_decay)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        step_size, decay = self._schedule
        for parameter in self._parameters:
            direction = _compute_direction(self.state[parameter], _flatten_kernel(parameter.grad))
            if parameter.ndim > 1:
                parameter.mul_(decay)
            parameter.addcmul_(direction.reshape(parameter.shape), step_size, value=-1)

    @torch.no_grad()
    def update_bases(self) -> None:
        """Recompute the eigenbases, and carry the second moments over to them."""
        for state in self.state.values():
            overlaps = []
            for basis, covariance in zip(state["bases"], state["covariances"], strict=True):
                # Matrices this small are faster on the CPU
                updated = torch.linalg.eigh(covariance.cpu().double())[1].to(basis)
                overlaps.append((basis.T @ updated).square())
                basis.copy_(updated)
            state["square"].copy_(_rotate_tensor(state["square"], overlaps))


def _flatten_kernel(tensor: torch.Tensor) -> torch.Tensor:
    """Reshape a kernel to (outputs, inputs, offsets)."""
    return (tensor.flatten(2) if tensor.ndim > 2 else tensor).contiguous()


def _compute_direction(state: dict[str, Any], gradient: torch.Tensor) -> torch.Tensor:
    bases = state["bases"]
    state["mean"].lerp_(gradient, 1 - _BETA1)
    state["square"].lerp_(_rotate_tensor(gradient, bases).square(), 1 - _BETA2)
    scaled = _rotate_tensor(state["mean"], bases) / (state["square"].sqrt() + 1e-9)
    for axis, covariance in enumerate(state["covariances"]):
        rows = gradient.movedim(axis, 0).reshape(len(covariance), -1)
        covariance.addmm_(rows, rows.T, beta=_BETA2, alpha=1 - _BETA2)
    return _rotate_tensor(scaled, [basis.T for basis in bases])


def _rotate_tensor(tensor: torch.Tensor, matrices: list[torch.Tensor]) -> torch.Tensor:
    for matrix in matrices:
        tensor = torch.tensordot(tensor, matrix, dims=([0], [0]))
    return tensor
