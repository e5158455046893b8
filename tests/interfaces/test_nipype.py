"""The interfaces and the workflow, inside a user's graph."""

import copy
import hashlib
import inspect
import pickle
import shutil

import nipype
import numpy as np
import pytest
from nipype import IdentityInterface, MapNode, Node, Workflow

from brainseg_bids import __version__, interfaces
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.interfaces import Conform, Segment
from brainseg_bids.interfaces.stages.base import STAGE_INTERFACES
from brainseg_bids.pipeline import PipelineError
from brainseg_bids.settings import Settings
from brainseg_bids.workflows import init_brainseg_wf
from tests.fake_runs import install_fake_segmentation, make_scan
from tests.helpers import load_voxels, save_image
from tests.running import get_first_scan_files


@pytest.fixture
def t1w(study):
    return str(study / "bids/sub-01/anat/sub-01_T1w.nii.gz")


def make_outer_workflow(directory):
    workflow = Workflow("theirs", base_dir=str(directory))
    workflow.config["execution"] = {"poll_sleep_duration": 0.05, "crashdump_dir": str(directory)}
    return workflow


def get_node_outputs(graph, name):
    return next(node for node in graph if node.name == name).result.outputs


def collect_paths(t1w_preproc, t1w_mask, t1w_dseg, t1w_tpms):
    return [t1w_preproc, t1w_mask, t1w_dseg, *t1w_tpms]


@pytest.mark.slow
def test_a_nested_workflow_under_multiproc_matches_the_app_and_is_cached(t1w, study, tmp_path):
    settings_before = copy.deepcopy(nipype.config._sections)
    outer = make_outer_workflow(tmp_path)
    source = Node(IdentityInterface(["scan"]), "source")
    source.inputs.scan = t1w
    inner = init_brainseg_wf()
    consumer = Node(nipype.Function(function=collect_paths), "consumer")
    outer.connect(source, "scan", inner, "inputnode.t1w")
    for name in inspect.signature(collect_paths).parameters:
        outer.connect(inner, f"outputnode.{name}", consumer, name)

    # A spawned worker has to rebuild each interface's class from its name
    graph = outer.run("MultiProc", {"n_procs": 1, "mp_context": "spawn"})
    paths = [tmp_path / path for path in get_node_outputs(graph, "consumer").out]
    # The reference is the BIDS-App's result for the same scan
    for path, name in zip(paths, ["preproc", "brain", "dseg", "gm", "wm", "csf"], strict=True):
        assert np.array_equal(
            load_voxels(path), load_voxels(get_first_scan_files(study).get_path(name))
        ), name

    written = [path.stat().st_mtime_ns for path in paths]
    inner.get_node("restore").inputs.num_threads = 2
    outer.run("Linear")
    assert [path.stat().st_mtime_ns for path in paths] == written
    assert nipype.config._sections == settings_before


@pytest.mark.slow
def test_segment_maps_over_scans_under_multiproc(t1w, result, tmp_path):
    outer = make_outer_workflow(tmp_path)
    node = MapNode(Segment(), iterfield=["t1w", "method"], name="segment")
    node.inputs.t1w = [t1w, shutil.copy(t1w, tmp_path / "other.nii.gz")]
    node.inputs.method = ["skew-normal", "unet"]
    outer.add_nodes([node])
    outputs = get_node_outputs(outer.run("MultiProc", {"n_procs": 2}), "segment")
    assert np.array_equal(load_voxels(tmp_path / outputs.t1w_dseg[0]), load_voxels(result.dseg))
    assert outputs.t1w_tpms[1] == [outputs.gm[1], outputs.wm[1], outputs.csf[1]]
    assert outputs.gm[1].endswith("other_label-GM_probseg.nii.gz")
    assert outputs.facts[0]["Volumes"] == result.volumes != outputs.facts[1]["Volumes"]


def test_segment_keeps_the_warnings_of_an_earlier_node(tmp_path, monkeypatch):
    install_fake_segmentation(monkeypatch, Warnings=["second"])
    path = save_image(make_scan(1), tmp_path / "scan.nii")
    facts = {"Warnings": ["first"], "RunDisplacements": [0, 1.5]}
    outputs = Segment(t1w=path, facts=facts).run(cwd=tmp_path).outputs
    assert outputs.facts["Warnings"] == ["first", "second"]
    assert outputs.facts["RunDisplacements"] == [0, 1.5]
    assert ScanFiles(tmp_path, "scan").read_sidecar()["Warnings"] == ["first", "second"]


@pytest.mark.slow
def test_a_stage_runs_in_a_map_node(t1w, tmp_path):
    node = MapNode(Conform(), iterfield="t1w", name="conform", base_dir=str(tmp_path))
    node.inputs.t1w = [t1w, t1w]
    first, second = node.run().outputs.conformed
    assert first != second
    assert load_voxels(tmp_path / first).shape == (147, 176, 147)


def test_cache_key_holds_the_version_and_every_network(tmp_path):
    (path := tmp_path / "scan.nii").touch()
    hashed_inputs = str(Segment(t1w=path).inputs.get_hashval()[0])
    assert __version__ in hashed_inputs
    for name in "mask", "tissue":
        content = Settings().get_network_path(name).read_bytes()
        assert hashlib.sha256(content).hexdigest()[:12] in hashed_inputs


@pytest.mark.parametrize("name", ["NetworkMask", "FitSkewNormal", "Cluster", "MeasureVolumes"])
def test_unconnected_facts_raise(name, head, tmp_path):
    interface = getattr(interfaces, name)()
    path = save_image(head, tmp_path / "image.nii")
    interface.inputs.trait_set(**dict.fromkeys(interface.inputs.traits(mandatory=True), path))
    with pytest.raises(PipelineError, match="connect the facts input"):
        interface.run(cwd=tmp_path)


@pytest.mark.parametrize("name", [*STAGE_INTERFACES, "Segment"])
def test_each_interface_is_public_documented_and_can_be_pickled(name):
    interface = getattr(interfaces, name)
    assert name in interfaces.__all__
    assert interface.__doc__
    for spec in interface.input_spec(), interface.output_spec():
        assert not [key for key, trait in spec.items() if not trait.desc]
    assert type(pickle.loads(pickle.dumps(interface()))) is interface
