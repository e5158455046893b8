"""From label maps and real scans to a model file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from brainseg_bids.bids.labelled import LabeledFiles, find_training_files
from brainseg_bids.errors import InputError, MissingInputError, OutputError, UsageError
from brainseg_bids.files import compute_sha256, read_json, write_json
from brainseg_bids.image.reading import open_image
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.resources import get_available_cpu_count
from brainseg_bids.settings import PRIMARY_CONTRASTS, Settings
from brainseg_bids.synthesis.head import Field, HeadModel, load_head
from brainseg_bids.training.config import CONFIGS, TrainingConfig
from brainseg_bids.training.export import export_network, load_network
from brainseg_bids.training.loop import fit_network
from brainseg_bids.training.targets import load_labeled_scans
from brainseg_bids.training.unet import UNet

logger = logging.getLogger(__name__)

_VALIDATION_INTERVAL = 10
# A few scans should adjust a model, not overwrite it
_TUNING_LEARNING_RATE = 3e-4


@dataclass(frozen=True)
class TrainingData:
    """Label maps to synthesize from, real scans with their label images, or both.

    ``teachers`` are the models that complete the scans' labels; by default, the shipped ones.
    ``held_back`` holds the starts of the names of the validation files.
    """

    map_directory: Path | None = None
    scan_directory: Path | None = None
    label_directory: Path | None = None
    label_scheme: str = "bids"
    teachers: tuple[Path, ...] = ()
    held_back: tuple[str, ...] = ()

    def list_maps(self) -> list[Path]:
        if not self.map_directory:
            return []
        paths = sorted(self.map_directory.glob("[!.]*"))
        maps = [path for path in paths if path.name.endswith((".nii", ".nii.gz", ".mgz"))]
        return _check_count(maps, "label images (.nii, .nii.gz or .mgz)", self.map_directory)

    def list_scans(self, contrasts: tuple[str, ...]) -> list[LabeledFiles]:
        if not (self.scan_directory and self.label_directory):
            return []
        files = find_training_files(
            self.scan_directory, self.label_directory, self.label_scheme, contrasts
        )
        description = f"{' or '.join(contrasts)} scans with labels or a T1w to learn from"
        return _check_count(files, description, self.label_directory)

    def select_teachers(self) -> dict[str, Path]:
        """Return the teacher of each contrast."""
        teachers = {c: Settings(contrast=c).get_network_path("tissue") for c in PRIMARY_CONTRASTS}
        for path in self.teachers:
            teachers |= dict.fromkeys(_load_initial_network("tissue", path).spec.contrasts, path)
        return teachers

    def select_held_back(self, names: Sequence[str]) -> list[bool]:
        """Mark the ``names`` of ``held_back``; without it, every tenth or else the last."""
        if self.held_back:
            return [name.startswith(self.held_back) for name in names]
        interval = min(_VALIDATION_INTERVAL, len(names))
        return [(index + 1) % interval == 0 for index in range(len(names))]


def _check_count[T](items: list[T], description: str, directory: Path) -> list[T]:
    if len(items) < 2:
        raise MissingInputError(f"{len(items)} {description}; expected two or more", directory)
    return items


def train_model(
    data: TrainingData,
    output_directory: Path,
    *,
    name: str,
    step_count: int,
    overrides: dict[str, Any],
    contrasts: tuple[str, ...],
    constants: dict[str, float],
    seed: int,
    initial_model: Path | None,
    device: str,
    worker_count: int,
    thread_count: int | None,
) -> Path:
    """Train the network ``name``, and return the path of its ONNX file.

    ``overrides`` replaces fields of the network's ``TrainingConfig``. If ``contrasts`` is empty,
    the network keeps those of its initial model or of its default spec. ``constants`` replaces
    fields of its ``ModelConstants``, which do not affect the training.
    """
    torch.manual_seed(seed)
    network = _create_network(name, initial_model, contrasts)
    if data.scan_directory:
        # The targets from real scans are calibrated already
        network.spec = replace(network.spec, structure_odds={})
    config = replace(_create_config(data, network, initial_model), **overrides)
    device, teachers = _select_device(device), data.select_teachers()
    maps, scans = data.list_maps(), data.list_scans(config.spec.contrasts)
    paths = maps + [path for scan in scans for path in (*scan.images.values(), *scan.label_paths)]
    for path in paths:
        open_image(path)
    _check_held_back(data, [path.name for path in maps] + [scan.stem for scan in scans])
    record = {
        "Seed": seed,
        "Step": {
            "Patch": config.patch_size,
            "Batch": config.batch_size,
            "Repeats": config.repeat_count,
            "ScanBatch": config.scan_batch_size,
            "PairPercent": config.pair_percent,
        },
        "LearningRate": config.max_learning_rate,
        "Contrasts": list(config.spec.contrasts),
        "LesionWeight": config.lesion_weight,
        "MakeEquivariant": config.make_equivariant,
        "LabelOrder": data.label_scheme,
        "Start": initial_model and compute_sha256(initial_model),
        "Teachers": {c: compute_sha256(path) for c, path in teachers.items()} if scans else None,
        "HeldBack": list(data.held_back),
        "Inputs": {path.name: compute_sha256(path) for path in paths},
    }
    model = output_directory / f"{name}.onnx"
    _check_resumable(model, record)
    thread_count = thread_count or get_available_cpu_count()
    torch.set_num_threads(thread_count)
    # Denormal numbers are many times slower on a CPU
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark = True

    logger.info("Preparing %d label maps and the scans of %d people", len(maps), len(scans))
    heads = dict(zip(maps, map_in_threads(load_head, maps, thread_count), strict=True))
    if name == "parcels":
        heads = _select_parcellated(heads)
    subjects: tuple[list[Any], list[Any]] = [], []
    names = [path.name for path in heads]
    for head, is_held_back in zip(heads.values(), data.select_held_back(names), strict=True):
        subjects[is_held_back].append(head)
    names = [scan.stem for scan in scans]
    for files, is_held_back in zip(scans, data.select_held_back(names), strict=True):
        subjects[is_held_back].extend(
            load_labeled_scans(
                files, config.spec.contrasts, teachers, data.label_scheme, thread_count
            )
        )
    write_json(model.with_suffix(".json"), record)
    network = fit_network(
        network,
        config,
        subjects,
        model.with_suffix(".pt"),
        step_count=step_count,
        seed=seed,
        device=device,
        worker_count=worker_count,
    )
    network.spec = replace(network.spec, constants=replace(network.spec.constants, **constants))
    export_network(network, model)
    return model


def _create_network(name: str, initial_model: Path | None, contrasts: tuple[str, ...]) -> UNet:
    if initial_model is None:
        network = UNet(CONFIGS[name].spec, CONFIGS[name].widths)
    else:
        network = _load_initial_network(name, initial_model)
    if contrasts and contrasts != network.spec.contrasts:
        if name == "parcels":
            raise UsageError("--contrasts applies to mask and tissue networks only")
        network.spec = replace(network.spec, contrasts=contrasts)
    return network


def _load_initial_network(name: str, path: Path) -> UNet:
    if not path.is_file():
        raise MissingInputError.from_path(path)
    if (network := load_network(path)).spec.network != name:
        raise InputError(f"a {network.spec.network} network; expected {name}", path)
    return network


def _create_config(data: TrainingData, network: UNet, initial_model: Path | None) -> TrainingConfig:
    config = replace(CONFIGS[network.spec.network], spec=network.spec, widths=network.widths)
    if not data.scan_directory:
        return config
    if network.spec.network != "tissue":
        raise UsageError("only the tissue network learns from real scans")
    return replace(config, max_learning_rate=_TUNING_LEARNING_RATE) if initial_model else config


def _check_held_back(data: TrainingData, names: list[str]) -> None:
    for prefix in data.held_back:
        if not any(name.startswith(prefix) for name in names):
            raise UsageError(f"--hold-back {prefix}: no input's name starts with that")
    if all(data.select_held_back(names)):
        raise UsageError("--hold-back leaves no input to train on")


def _select_parcellated(heads: dict[Path, HeadModel]) -> dict[Path, HeadModel]:
    paths = [path for path, head in heads.items() if head.fields[..., Field.PARCEL].any()]
    _check_count(paths, "maps have Desikan-Killiany parcels", next(iter(heads)).parent)
    return {path: heads[path] for path in paths}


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
