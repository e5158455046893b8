"""Seeded, resumable training of one network."""

import logging
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from brainseg_bids.errors import UsageError
from brainseg_bids.files import write_atomically
from brainseg_bids.synthesis.head import HeadModel
from brainseg_bids.training.batches import PatchDataset, iterate_steps
from brainseg_bids.training.config import TrainingConfig
from brainseg_bids.training.imaging import Batch, Imager
from brainseg_bids.training.pairs import (
    PairImager,
    compute_class_divergence,
    compute_group_divergence,
)
from brainseg_bids.training.scans import LabeledScan
from brainseg_bids.training.soap import Soap
from brainseg_bids.training.symmetry import MirrorConstraint
from brainseg_bids.training.unet import UNet

logger = logging.getLogger(__name__)

# Both are shortened for a short run
_WARM_UP_STEPS = 100
_AVERAGED_STEPS = 200
# The learning rate falls linearly to 0 over this last fraction of the steps
_DECAY_FRACTION = 0.8
_WEIGHT_DECAY = 0.02
_STEPS_PER_CHECKPOINT = 250
# A GPU takes 250 steps in seconds
_CUDA_STEPS_PER_CHECKPOINT = 2000
_VALIDATION_BATCH_COUNT = 12
# Of each structure group's loss against the class loss. The last group is the hemisphere
_STRUCTURE_WEIGHT, _HEMISPHERE_WEIGHT = 2.0, 0.3
# Of the divergence within pairs against the cross-entropy
_PAIR_WEIGHT = 0.7
# cuDNN selects its algorithms in these steps, before the graph is captured
_EAGER_STEP_COUNT = 3


def fit_network(
    network: UNet,
    config: TrainingConfig,
    subjects: tuple[Sequence[HeadModel | LabeledScan], Sequence[HeadModel | LabeledScan]],
    checkpoint: Path,
    *,
    step_count: int,
    seed: int,
    device: str,
    worker_count: int,
) -> UNet:
    """Train up to step ``step_count``, and return the moving average of the weights.

    ``subjects`` are the training and the validation subjects. If ``checkpoint`` exists, training
    resumes from it.
    """
    network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
    constraint = MirrorConstraint(network)
    constraint.project()
    average, optimizer = deepcopy(network), Soap(network.parameters(), _WEIGHT_DECAY)
    parts: dict[str, Any] = {"network": network, "average": average, "optimizer": optimizer}
    first_step = _resume_training(checkpoint, parts, step_count, device)
    imager = Imager(config.spec, config.patch_size, device)
    pair_imager = PairImager(config.spec, config.patch_size, device)
    average_weight = 1 / min(_AVERAGED_STEPS, 1 + step_count // 10)

    def prepare_batch(batch: Batch) -> Batch:
        if "shift" in batch:
            return pair_imager.synthesize_batch(batch)
        return imager.synthesize_batch(batch) if "materials" in batch else batch

    def take_step(batch: Batch) -> None:
        optimizer.zero_grad()
        compute_losses(network, prepare_batch(batch)).sum().backward()
        constraint.project(gradients=True)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        constraint.project()
        with torch.no_grad():
            for mean, weight in zip(average.parameters(), network.parameters(), strict=True):
                mean.lerp_(weight, average_weight)

    torch.manual_seed(0)
    validation_dataset = PatchDataset(replace(config, repeat_count=1), subjects[1], seed=0)
    steps = range(_VALIDATION_BATCH_COUNT)
    validation = list(map(prepare_batch, validation_dataset.iterate_batches(steps, device, 0)))
    is_cpu = device == "cpu"
    # A graph has fixed shapes, so pairs need their own
    run_step, run_pair_step = (take_step if is_cpu else _GraphedStep(take_step) for _ in range(2))
    interval = _STEPS_PER_CHECKPOINT if is_cpu else _CUDA_STEPS_PER_CHECKPOINT
    warm_up = min(_WARM_UP_STEPS, step_count / 5)
    dataset = PatchDataset(config, subjects[0], seed)
    batches = iterate_steps(dataset, range(first_step, step_count), device, worker_count)
    for step, batch in enumerate(batches, start=first_step + 1):
        if is_cpu:
            # A resumed run then draws the same noise
            torch.manual_seed(seed * 10**9 + step)
        rate = min(1, step / warm_up, (step_count + 1 - step) / (_DECAY_FRACTION * step_count))
        optimizer.set_schedule(step, config.max_learning_rate * rate)
        (run_pair_step if "shift" in batch else run_step)(batch)
        # The gradient covariances change quickly at first
        if step % (15 if step < 300 else 60 if step < 3000 else 150) == 1:
            optimizer.update_bases()
        if step % interval == 0 or step == step_count:
            with torch.no_grad():
                losses = torch.stack([compute_losses(average, b) for b in validation]).mean(0)
            if not losses.isfinite().all():
                raise FloatingPointError(f"the validation loss is {losses} at step {step}")
            state = {name: part.state_dict() for name, part in parts.items()}
            with write_atomically(checkpoint) as partial, partial.open("wb") as file:
                torch.save(state | {"step": step}, file)
            terms = " + ".join(f"{loss:.4f}" for loss in losses.tolist())
            logger.info("Step %d of %d: validation loss %s", step, step_count, terms)
    return average.cpu()


def compute_losses(network: UNet, batch: Batch) -> torch.Tensor:
    """Return the cross-entropy of the classes and of each structure group, and a pair's loss.

    The targets are volume fractions, so the outputs estimate volume fractions too.
    """
    image = batch["image"]
    with torch.autocast("cuda", torch.bfloat16, enabled=image.is_cuda, cache_enabled=False):
        logits, structure_logits = network(image, batch["position"])
    terms = [(1.0, logits, batch["fractions"])]
    if structure_logits is not None:
        sizes = network.spec.group_sizes
        weights = np.append([_STRUCTURE_WEIGHT] * (len(sizes) - 1), _HEMISPHERE_WEIGHT).tolist()
        groups = structure_logits.split(sizes, dim=1), batch["structures"].split(sizes, dim=1)
        terms += zip(weights, *groups, strict=True)
    losses = [
        -weight * (output.contiguous().log_softmax(1, torch.float32) * target).sum(1).mean()
        for weight, output, target in terms
    ]
    if "shift" in batch:
        divergence = compute_class_divergence(logits, batch)
        for weight, output, target in terms[1:-1]:
            divergence = divergence + weight * compute_group_divergence(output, target, batch)
        losses.append(_PAIR_WEIGHT * divergence)
    return torch.stack(losses)


def _resume_training(checkpoint: Path, parts: dict[str, Any], step_count: int, device: str) -> int:
    """Load ``checkpoint`` into ``parts`` if it exists, and return the number of steps taken."""
    if not checkpoint.exists():
        return 0
    saved = torch.load(checkpoint, map_location=device)
    if saved["step"] > step_count:
        raise UsageError(
            f"already trained for {saved['step']} steps, over {step_count}", checkpoint
        )
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    logger.info("Resuming after step %d", saved["step"])
    return saved["step"]


class _GraphedStep:
    """Replays a step as a CUDA graph: launching its thousands of small kernels takes longer."""

    def __init__(self, take_step: Callable[[Batch], None]) -> None:
        self._take_step, self._call_count = take_step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._inputs: Batch = {}

    def __call__(self, batch: Batch) -> None:
        self._call_count += 1
        if self._call_count <= _EAGER_STEP_COUNT:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._take_step(batch)
            torch.cuda.synchronize()
            return
        if not self._inputs:
            self._inputs = {name: values.clone() for name, values in batch.items()}
            # The data loader's thread keeps pinning memory during the capture
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._take_step(self._inputs)
        for name, values in batch.items():
            self._inputs[name].copy_(values)
        self._graph.replay()
