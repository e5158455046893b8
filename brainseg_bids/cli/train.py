"""``brainseg train``."""

import argparse
import logging
from importlib.util import find_spec

from brainseg_bids.cli.common import (
    add_label_scheme_option,
    make_integer_parser,
    parse_absolute_path,
    parse_positive_integer,
)
from brainseg_bids.errors import UsageError
from brainseg_bids.settings import PRIMARY_CONTRASTS, Settings

SUMMARY = "Train a network on your labeled scans, or on images synthesized from label maps."
_STEP_COUNT, _TUNING_STEP_COUNT = 16000, 1000
# The field of TrainingConfig that each option sets
_CONFIG_FIELDS = {
    "patch": "patch_size",
    "batch": "batch_size",
    "repeats": "repeat_count",
    "learning_rate": "max_learning_rate",
}


def _parse_learning_rate(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=parse_absolute_path,
        help="label maps at 1 mm or, with --scans, <scan>_dseg images; "
             "every tenth is held out for validation")  # fmt: skip
    add("-o", "--output-dir", type=parse_absolute_path, required=True, metavar="DIR",
        help="gets NETWORK.onnx, and NETWORK.pt, from which the same command resumes")  # fmt: skip
    add("--scans", type=parse_absolute_path, metavar="DIR",
        help="the <scan>_T1w images that the labels belong to, such as a BIDS dataset")  # fmt: skip
    add_label_scheme_option(parser, "--labels", "with --scans, the")
    add("--start", default="scratch", metavar="FROM",
        help="scratch, shipped, or a model file (default: %(default)s)")  # fmt: skip
    add("--network", choices=("tissue", "mask", "parcels"), default="tissue",
        help="(default: %(default)s)")  # fmt: skip
    add("--contrasts", nargs="+", choices=PRIMARY_CONTRASTS, default=[],
        help="those to synthesize (default: the starting model's; from scratch, T1w for the "
             "tissue network and all for the mask network)")  # fmt: skip
    add("--learning-rate", type=_parse_learning_rate, metavar="RATE",
        help="the peak (default: 0.003, or 0.0003 with --scans and --start)")  # fmt: skip
    add("--steps", type=parse_positive_integer,
        help=f"in all (default: {_STEP_COUNT}, or {_TUNING_STEP_COUNT} with --start)")  # fmt: skip
    add("--patch", type=int, choices=range(16, 97, 8), metavar="16,24,..,96",
        help="a patch's side, in voxels (default: 40; for the other networks, 48)")  # fmt: skip
    add("--batch", type=parse_positive_integer,
        help="new patches in a step (default: 3; for the other networks, 2)")  # fmt: skip
    add("--repeats", type=parse_positive_integer,
        help="steps that each patch is part of; more keep a GPU busy (default: 1)")  # fmt: skip
    add("--seed", type=make_integer_parser(0), default=0, help="(default: %(default)s)")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: CUDA if there is any)")
    add("--workers", type=make_integer_parser(0), default=0,
        help="processes that prepare the examples (default: none)")  # fmt: skip
    add("--omp-nthreads", type=parse_positive_integer, metavar="N", help="PyTorch's threads")


def run(arguments: argparse.Namespace) -> None:
    if not all(map(find_spec, ("torch", "onnx"))):
        raise UsageError('training needs the train extra: pip install ".[train]" in a clone')
    from brainseg_bids.training.command import TrainingData, train_model

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("brainseg_bids").setLevel(logging.INFO)
    contrasts = tuple(name for name in PRIMARY_CONTRASTS if name in arguments.contrasts)
    settings = Settings(contrast=(contrasts or PRIMARY_CONTRASTS)[0])
    model_paths = {"scratch": None, "shipped": settings.get_network_path(arguments.network)}
    initial_model = model_paths.get(arguments.start, parse_absolute_path(arguments.start))
    model = train_model(
        TrainingData(arguments.directory, arguments.scans, arguments.labels),
        arguments.output_dir,
        name=arguments.network,
        step_count=arguments.steps or (_TUNING_STEP_COUNT if initial_model else _STEP_COUNT),
        overrides={
            field: value
            for option, field in _CONFIG_FIELDS.items()
            if (value := getattr(arguments, option))
        },
        contrasts=contrasts,
        seed=arguments.seed,
        initial_model=initial_model,
        device=arguments.device,
        worker_count=arguments.workers,
        thread_count=arguments.omp_nthreads,
    )
    print(f"Model: {model}")
