"""The methods text for a result's configuration, and the citation files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from brainseg_bids.derivatives.provenance import SOFTWARE
from brainseg_bids.derivatives.sidecar import get_lesion_contrast
from brainseg_bids.derivatives.status import ScanStatus
from brainseg_bids.files import write_text
from brainseg_bids.methods import CONTRASTS, EDITABLE_MAPS
from brainseg_bids.outputs import load_outputs
from brainseg_bids.references import REFERENCES, Reference

_MASK_TEXTS = {
    "network": "The brain was outlined by 3D U-Nets ({ronneberger2015}).",
    "morphology": "The brain was outlined by thresholding and morphology ({maji2015}).",
    "none": "No brain mask was made: every voxel that is not zero was classified.",
    "supplied": "The brain mask was made beforehand and supplied.",
}
_PRIOR_TEXT = " and a Kullback-Leibler pull towards the prior of a 3D U-Net"
# Each follows "Voxels were classified"
METHOD_TEXTS = {
    "skew-normal": "by fuzzy c-means with {density} class densities{prior} ({zhu2024})",
    "unet": "by a 3D U-Net ({ronneberger2015})",
    "rough-fuzzy": "by robust rough-fuzzy c-means ({maji2015})",
    "hcm": "by hard c-means",
    "fcm": "by fuzzy c-means ({bezdek1981})",
    "rfcm": "by rough-fuzzy c-means ({maji2007})",
    "lmklfcm": "by fuzzy c-means with a local membership KL divergence ({gharieb2014})",
    "flicm": "by fuzzy local information c-means ({krinidis2010})",
    "mico": "by multiplicative intrinsic component optimization ({li2014})",
}


class MethodsText(NamedTuple):
    """A paragraph for a paper's methods section, and the references that it cites, by key."""

    text: str
    references: dict[str, Reference]

    @classmethod
    def from_sidecar(cls, sidecar: Mapping[str, Any]) -> MethodsText:
        """Describe the native result in ``sidecar``."""
        return cls.from_sentences(_generate_sentences(sidecar))

    @classmethod
    def from_sentences(cls, sentences: Iterable[str]) -> MethodsText:
        """Join ``sentences``, and replace each ``{key}`` field with its citation."""
        template = " ".join(sentences)
        references = dict(REFERENCES)
        for output in load_outputs().values():
            references |= output.references
        return cls(
            template.format_map({key: item.short_form for key, item in references.items()}),
            {key: reference for key, reference in references.items() if f"{{{key}}}" in template},
        )


def describe_methods(*scans: ScanStatus) -> MethodsText:
    """Describe results of one configuration. A sentence that holds for some says how many."""
    outputs = load_outputs().values()
    ordered: list[str] = []
    counts: Counter[str] = Counter()
    for scan in scans:
        optional = (text for output in outputs for text in output.describe_methods(scan))
        sentences = list(dict.fromkeys([*_generate_sentences(scan.sidecar or {}), *optional]))
        for index, sentence in enumerate(sentences):
            if sentence not in counts:
                ordered.insert(ordered.index(sentences[index - 1]) + 1 if index else 0, sentence)
        counts.update(sentences)
    return MethodsText.from_sentences(
        text
        if counts[text] == len(scans)
        else f"{text[:-1]} [{counts[text]} of {len(scans)} scans]."
        for text in ordered
    )


def _generate_sentences(sidecar: Mapping[str, Any]) -> Iterator[str]:
    """Yield the paragraph's sentences, with a ``{key}`` field for each citation."""
    configuration, contrast = sidecar["Provenance"]["Recipe"], sidecar["Contrast"]
    method, settings, inputs = (configuration[key] for key in ("Method", "Settings", "Uses"))
    secondary = [suffix for suffix, name in CONTRASTS.items() if name in inputs]
    version = sidecar["SoftwareVersion"]
    yield (
        f"{' and '.join([contrast, *secondary])} images were segmented into gray matter, white "
        f"matter and cerebrospinal fluid with {SOFTWARE} {version} (method {method})."
    )
    if "RunDisplacements" in sidecar:
        yield "The runs of each acquisition were first aligned rigidly and averaged."
    if "inv2" in inputs:
        yield "The background of the MP2RAGE was suppressed by its second inversion."
    if secondary:
        yield f"The other contrasts were rigidly aligned to the {contrast}."
    yield _MASK_TEXTS["supplied" if "brain_mask" in inputs else settings["mask"]]
    if "lesion_mask" in inputs:
        yield "Voxels in a supplied lesion mask were left out."
    # With unet, the result has the field that was removed from the network's input
    if settings.get("bias_degree") or method == "unet":
        yield "A polynomial bias field was fitted and removed."
    if settings.get("features") == "wavelets":
        yield "Features were bands of an undecimated wavelet transform ({maji2015})."
    # rough-fuzzy can be set to cluster as a baseline method does
    classifier = METHOD_TEXTS.get(settings.get("clustering")) or METHOD_TEXTS.get(method)
    classifier = (classifier or "by that method").replace("{density}", settings.get("density", ""))
    prior = "" if settings.get("prior") == "flat" else _PRIOR_TEXT
    yield f"Voxels were classified {classifier.replace('{prior}', prior)}."
    if settings.get("fractions") == "unmixed":
        yield "Partial volumes were then unmixed from the intensities."
    if structures := sidecar.get("StructureVolumes"):
        yield (
            f"A 3D U-Net divided the tissues into {len(structures)} structures, which are named "
            "as in FreeSurfer ({fischl2002})."
        )
    edits = sidecar.get("Edits", {})
    is_drawn = "edited_wmh" in edits and not sidecar.get("LesionContrast")
    if not is_drawn and (source := get_lesion_contrast(sidecar)):
        yield (
            f"White matter lesions were detected on the {source} by a 3D U-Net, and counted as "
            "white matter."
        )
    if names := [EDITABLE_MAPS[name] for name, count in edits.items() if count]:
        yield f"Corrections were made by hand in the {' and the '.join(names)}."
    yield "Each tissue's volume is a sum of volume fractions on the scan's own grid."
    if sidecar.get("Volumes", {}).get("Intracranial") is not None:
        yield "The intracranial volume is that of the brain mask, which follows the dura."
    assignments = ", ".join(
        f"{name}={value}"
        for name, value in settings.items()
        if name != "mask" or "brain_mask" not in inputs
    )
    if assignments:
        yield f"The settings were {assignments}."
    if models := configuration["Models"]:
        hashes = ", ".join(f"{digest[:8]} ({name})" for name, digest in models.items())
        yield f"The networks' SHA-256 hashes begin with {hashes}."


def write_citation(directory: Path, methods: Iterable[MethodsText]) -> None:
    """Write CITATION.md and CITATION.bib to ``directory``, with each distinct methods text."""
    texts = dict(methods)
    if not texts:
        return
    references = {key: reference for cited in texts.values() for key, reference in cited.items()}
    sections = ["# Methods", *texts]
    if references:
        items = (f"- {reference.full_form}" for reference in references.values())
        sections += ["## References", "\n".join(items)]
    write_text(directory / "CITATION.md", "\n\n".join(sections) + "\n")
    entries = (reference.format_bibtex(key) for key, reference in references.items())
    write_text(directory / "CITATION.bib", "\n".join(entries))
