"""From label maps, or labeled scans, to a model file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from brainseg_bids.bids.labelled import find_labelled_scans
from brainseg_bids.errors import InputError, MissingInputError, OutputError, UsageError
from brainseg_bids.files import compute_sha256, read_json, write_json
from brainseg_bids.image.reading import open_image
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.resources import get_available_cpu_count
from brainseg_bids.synthesis.head import Field, HeadModel, load_head
from brainseg_bids.training.config import CONFIGS, TrainingConfig
from brainseg_bids.training.export import export_network, load_network
from brainseg_bids.training.loop import fit_network
from brainseg_bids.training.scans import LabeledScan, load_labeled_scan
from brainseg_bids.training.unet import UNet

logger = logging.getLogger(__name__)

_VALIDATION_INTERVAL = 10
# A few scans should adjust a model, not overwrite it
_TUNING_LEARNING_RATE = 3e-4


@dataclass(frozen=True)
class TrainingData:
    """A directory of label maps, or of the label images that belong to ``scan_directory``."""

    label_directory: Path
    scan_directory: Path | None = None
    label_scheme: str = "bids"

    def list_files(self) -> list[tuple[Path, ...]]:
        """Return the files of each subject."""
        if self.scan_directory:
            pairs = find_labelled_scans(
                self.scan_directory, self.label_directory, self.label_scheme
            )
            return list(pairs.values())
        paths = sorted(self.label_directory.glob("[!.]*"))
        return [(path,) for path in paths if path.name.endswith((".nii", ".nii.gz", ".mgz"))]

    def load_subjects(self, thread_count: int) -> Sequence[HeadModel | LabeledScan]:
        if not self.scan_directory:
            return map_in_threads(lambda files: load_head(*files), self.list_files(), thread_count)
        return [
            load_labeled_scan(t1w, labels, self.label_scheme, thread_count)
            for t1w, labels in self.list_files()
        ]


def train_model(
    data: TrainingData,
    output_directory: Path,
    *,
    name: str,
    step_count: int,
    overrides: dict[str, Any],
    contrasts: tuple[str, ...],
    seed: int,
    initial_model: Path | None,
    device: str,
    worker_count: int,
    thread_count: int | None,
) -> Path:
    """Train the network ``name``, and return the path of its ONNX file.

    ``overrides`` replaces fields of the network's ``TrainingConfig``. If ``contrasts`` is empty,
    the network keeps those of its initial model or of its default spec.
    """
    torch.manual_seed(seed)
    network = _create_network(name, initial_model, contrasts)
    if data.scan_directory:
        # The targets from labeled scans are calibrated already
        network.spec = replace(network.spec, structure_odds={})
    config = replace(_create_config(data, network, initial_model), **overrides)
    device, files = _select_device(device), data.list_files()
    if len(files) < 2:
        raise MissingInputError(
            f"{len(files)} label images (.nii, .nii.gz or .mgz); expected two or more",
            data.label_directory,
        )
    paths = [path for group in files for path in group]
    for path in paths:
        open_image(path)
    record = {
        "Seed": seed,
        "Step": {
            "Patch": config.patch_size,
            "Batch": config.batch_size,
            "Repeats": config.repeat_count,
        },
        "LearningRate": config.max_learning_rate,
        "Contrasts": list(config.spec.contrasts),
        "LabelOrder": data.label_scheme,
        "Start": initial_model and compute_sha256(initial_model),
        "Inputs": {path.name: compute_sha256(path) for path in paths},
    }
    model = output_directory / f"{name}.onnx"
    _check_resumable(model, record)
    thread_count = thread_count or get_available_cpu_count()
    torch.set_num_threads(thread_count)
    # Denormal numbers are many times slower on a CPU
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True

    logger.info("Preparing %d heads", len(files))
    subjects = data.load_subjects(thread_count)
    if name == "parcels":
        subjects = _select_parcellated(subjects, data.label_directory)
    held_out = range(_VALIDATION_INTERVAL - 1, len(subjects), _VALIDATION_INTERVAL)
    held_out = held_out or range(len(subjects) - 1, len(subjects))
    training = [subject for index, subject in enumerate(subjects) if index not in held_out]
    write_json(model.with_suffix(".json"), record)
    network = fit_network(
        network,
        config,
        (training, [subjects[index] for index in held_out]),
        model.with_suffix(".pt"),
        step_count=step_count,
        seed=seed,
        device=device,
        worker_count=worker_count,
    )
    export_network(network, model)
    return model


def _create_network(name: str, initial_model: Path | None, contrasts: tuple[str, ...]) -> UNet:
    if initial_model is None:
        network = UNet(CONFIGS[name].spec, CONFIGS[name].widths)
    elif not initial_model.is_file():
        raise MissingInputError.from_path(initial_model)
    elif (network := load_network(initial_model)).spec.network != name:
        raise InputError(f"a {network.spec.network} network; expected {name}", initial_model)
    if contrasts and contrasts != network.spec.contrasts:
        if name == "parcels" or network.spec.format_version == 1:
            raise UsageError("--contrasts applies to mask and tissue networks of format 2 only")
        network.spec = replace(network.spec, contrasts=contrasts)
    return network


def _create_config(data: TrainingData, network: UNet, initial_model: Path | None) -> TrainingConfig:
    config = replace(CONFIGS[network.spec.network], spec=network.spec, widths=network.widths)
    if not data.scan_directory:
        return config
    if network.spec.network != "tissue" or network.spec.contrasts != ("T1w",):
        raise UsageError("only the tissue network for T1w images learns from labeled scans")
    return replace(config, max_learning_rate=_TUNING_LEARNING_RATE) if initial_model else config


def _select_parcellated(subjects: Sequence[Any], directory: Path) -> list[HeadModel]:
    heads = [head for head in subjects if head.fields[..., Field.PARCEL].any()]
    if len(heads) < 2:
        raise MissingInputError(
            f"{len(heads)} maps have Desikan-Killiany parcels; expected two or more", directory
        )
    return heads


def _select_device(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    devices = ["cpu"]
    if count := torch.cuda.device_count():
        devices += ["cuda", *(f"cuda:{index}" for index in range(count))]
    if name not in devices:
        raise UsageError(f"PyTorch has no device {name!r} here, only {', '.join(devices)}")
    if name.startswith("cuda:"):
        # CUDA graphs and streams belong to the current device
        torch.cuda.set_device(name)
    return name


def _check_resumable(model: Path, record: dict[str, Any]) -> None:
    """Raise if the output directory holds another run, whose model would be lost."""
    if not (present := [path for path in (model, model.with_suffix(".pt")) if path.exists()]):
        return
    path = model.with_suffix(".json")
    stored = read_json(path) if path.exists() else {}
    for key, value in record.items():
        if stored.get(key) != value:
            change = "differ" if key == "Inputs" else f"was {stored.get(key)} and is now {value}"
            raise OutputError(
                f"cannot resume: {key} {change}; use a different --output-dir", present[0]
            )
