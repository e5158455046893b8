"""``brainseg segment``."""

import argparse
import sys

from brainseg_bids.cli.common import (
    add_method_options,
    format_thickness,
    format_volumes,
    list_path_arguments,
    parse_absolute_path,
    parse_positive_integer,
    print_status,
)
from brainseg_bids.methods import CONTRASTS, MASK_CHOICES
from brainseg_bids.settings import PRIMARY_CONTRASTS

SUMMARY = "Segment one scan, which need not be in BIDS."


# fmt: off
def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    add = parser.add_argument
    add("t1w", type=parse_absolute_path, metavar="IMAGE", help="a head, with or without the skull")
    add("-o", "--output-dir", type=parse_absolute_path, required=True, metavar="DIR",
        help="where to write")
    add("--contrast", choices=PRIMARY_CONTRASTS,
        help="the contrast of IMAGE (default: the suffix of its name, or else T1w)")
    for suffix, name in CONTRASTS.items():
        add(f"--{name}", type=parse_absolute_path, metavar="FILE",
            help=f"a {suffix} image to use as well")
    add("--inv2", type=parse_absolute_path, metavar="FILE",
        help="the second inversion, if IMAGE is the uniform image of an MP2RAGE")
    add("--mask", metavar="FILE",
        help=f"a brain mask, or a way to make one: {', '.join(MASK_CHOICES)}")
    add("--lesion-mask", type=parse_absolute_path, metavar="FILE",
        help="voxels to exclude and report separately")
    add("--morphometry", action="store_true",
        help="add the 68 Desikan-Killiany parcels and cortical thickness")
    add("--report", action="store_true", help="write an HTML report too")
    add("--omp-nthreads", "--nprocs", type=parse_positive_integer, metavar="N",
        help="threads (default: all)")
    add("--overwrite", action="store_true", help="replace a different result of the same name")
    add_method_options(parser)
# fmt: on


def run(arguments: argparse.Namespace) -> None:
    """Segment the scan unless its result is stored already, and print its volumes."""
    from brainseg_bids.api import Job
    from brainseg_bids.bids import provenance
    from brainseg_bids.bids.derivatives import ScanFiles
    from brainseg_bids.postprocessing import morphometry
    from brainseg_bids.resources import get_available_cpu_count

    input_names = ("t1w", "inv2", "lesion_mask", *CONTRASTS.values())
    job = Job.from_options(
        arguments.method,
        dict(arguments.set),
        arguments.model,
        arguments.mask,
        contrast=arguments.contrast,
        **{name: getattr(arguments, name) for name in input_names},
    )
    if arguments.morphometry:
        morphometry.check_morphometry_supported(job.settings)
    files = ScanFiles(arguments.output_dir, job.stem, job.settings.contrast)
    overwrite = arguments.overwrite
    files.check_inputs_not_overwritten(job.inputs.values())
    thread_count = arguments.omp_nthreads or get_available_cpu_count()
    context = {"InputFiles": provenance.describe_input_files(job.inputs)}
    requested = provenance.build_provenance(
        job.inputs, job.settings, str(arguments.t1w), None if overwrite else files.read_sidecar()
    )
    if not overwrite and files.is_current(requested):
        print_status(f"{job.stem}: already done")
    else:
        result = job.run(thread_count, _print_stage)
        paths = [*list_path_arguments(arguments), *map(parse_absolute_path, result.input_paths)]
        context |= provenance.get_runtime_environment(paths)
        files.write(result.maps, result.facts, thread_count, context=context, overwrite=overwrite)
        # The next steps read the few maps that they need
        del result
    if arguments.morphometry and not (output := morphometry.MorphometryOutput()).is_current(files):
        _print_stage(output.name)
        output.write(files, files.directory, thread_count)
    print(format_volumes(job.stem, files.read_sidecar() or {}) + format_thickness(files))
    print(f"Maps: {files.directory}")
    if arguments.report:
        from brainseg_bids.reports import write_single_report

        print(f"Report: {write_single_report(files, thread_count)}")


def _print_stage(stage_name: str) -> None:
    # A log file should hold errors alone
    if sys.stderr.isatty():
        print_status(f"  {stage_name.replace('_', ' ')}")
