"""The inputs of each training step. They depend on the seed and on the step alone."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, Dataset, default_collate

from brainseg_bids.resources import START_METHOD
from brainseg_bids.synthesis.head import HeadModel
from brainseg_bids.synthesis.patches import sample_patch
from brainseg_bids.synthesis.protocols import sample_protocol
from brainseg_bids.training.config import TrainingConfig
from brainseg_bids.training.imaging import Batch
from brainseg_bids.training.pairs import MARGIN
from brainseg_bids.training.scans import LabeledScan, sample_scan_patch

_STEPS_BETWEEN_REPEATS = 20
_PAIR_STEP_PERCENT = 40
# Pairs lie in the deep structures, so the other steps seldom need to
_PAIR_CENTER_PROBABILITIES, _UNPAIRED_CENTER_PROBABILITIES = (0, 1, 0), (0.68, 0.08, 0.24)


def iterate_steps(
    dataset: PatchDataset, steps: range, device: str, worker_count: int
) -> Iterator[Batch]:
    """Yield the batch of each step. If structures are learned from label maps, some are pairs."""
    config, subjects = dataset.config, dataset.subjects
    if not config.spec.structure_groups or not isinstance(subjects[0], HeadModel):
        yield from dataset.iterate_batches(steps, device, worker_count)
        return

    def count_pair_steps(step: int) -> int:
        return step * _PAIR_STEP_PERCENT // 100

    # Half as many patches give as many images
    halved = "repeat_count" if config.repeat_count > 1 else "batch_size"
    sizes: dict[str, Any] = {halved: -(-getattr(config, halved) // 2)}
    paired = replace(
        config, center_probabilities=_PAIR_CENTER_PROBABILITIES, is_paired=True, **sizes
    )
    unpaired = replace(config, center_probabilities=_UNPAIRED_CENTER_PROBABILITIES)
    first, last = map(count_pair_steps, (steps.start, steps.stop))
    pairs, singles = (
        PatchDataset(part, subjects, dataset.seed).iterate_batches(indices, device, worker_count)
        for part, indices in [
            (paired, range(first, last)),
            (unpaired, range(steps.start - first, steps.stop - last)),
        ]
    )
    for step in steps:
        yield next(pairs if count_pair_steps(step + 1) > count_pair_steps(step) else singles)


class PatchDataset(Dataset[tuple[Batch, Batch]]):
    """Item ``index`` holds a step's new patches, and a protocol for every patch of that step."""

    def __init__(
        self, config: TrainingConfig, subjects: Sequence[HeadModel | LabeledScan], seed: int
    ) -> None:
        self.config, self.subjects, self.seed = config, subjects, seed

    def __getitem__(self, index: int) -> tuple[Batch, Batch]:
        config = self.config
        rng = np.random.default_rng([self.seed, index, config.is_paired])
        subjects = [
            self.subjects[n] for n in rng.integers(len(self.subjects), size=config.batch_size)
        ]
        arguments = config.spec, config.patch_size + (2 * MARGIN if config.is_paired else 0)
        patches = [
            sample_patch(rng, subject, *arguments, config.center_probabilities)
            if isinstance(subject, HeadModel)
            else sample_scan_patch(rng, subject, *arguments)
            for subject in subjects
        ]
        if not isinstance(subjects[0], HeadModel):
            return default_collate(patches), {}
        count = config.batch_size * config.repeat_count
        protocols = [sample_protocol(rng, *arguments) for _ in range(count)]
        for protocol in protocols if config.is_paired else ():
            # Even, so that the structures' grid moves by whole voxels
            protocol["shift"] = rng.choice(range(-MARGIN, MARGIN, 2), 3)
        return default_collate(patches), default_collate(protocols)

    def iterate_batches(self, steps: range, device: str, worker_count: int) -> Iterator[Batch]:
        """Yield a batch for each step: its new patches, and those that earlier steps repeat.

        A GPU trains on a patch several times faster than the CPUs can render one.
        """
        lookahead = (self.config.repeat_count - 1) * _STEPS_BETWEEN_REPEATS
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=range(steps.start, steps.stop + lookahead),
            num_workers=worker_count,
            multiprocessing_context=START_METHOD if worker_count else None,
            pin_memory=device != "cpu",
            worker_init_fn=_limit_threads,
        )
        recent: deque[Batch] = deque(maxlen=lookahead + 1)
        for patches, protocols in loader:
            recent.append(_move_batch(patches, device))
            if len(recent) > lookahead:
                selected = list(recent)[::-_STEPS_BETWEEN_REPEATS]
                batch = {name: torch.cat([item[name] for item in selected]) for name in patches}
                yield batch | _move_batch(protocols, device)


def _move_batch(batch: Batch, device: str) -> Batch:
    return {name: values.to(device, non_blocking=True) for name, values in batch.items()}


def _limit_threads(worker_index: int) -> None:
    threadpool_limits(1)
