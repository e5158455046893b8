"""Convert between a U-Net and the ONNX file that the product runs.

The file holds the network in parts, one of which its input ``part`` selects. That lets the
finest levels run slab by slab, in little memory. ``networks/inference.py`` runs it.
"""

import io
import warnings
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper
from torch import nn

from brainseg_bids.errors import InputError
from brainseg_bids.files import write_atomically
from brainseg_bids.networks.contract import PARTS, ModelSpec
from brainseg_bids.training.slicewise import convert_to_slicewise
from brainseg_bids.training.unet import UNet

_INPUTS = {"main": TensorProto.FLOAT, "side": TensorProto.FLOAT, "span": TensorProto.INT64}
_OPSET = 17


class _Part(nn.Module):
    def __init__(self, network: UNet, name: str) -> None:
        super().__init__()
        self.network, self.name = convert_to_slicewise(network), name

    def forward(
        self, features: torch.Tensor, skip_features: torch.Tensor, slice_range: torch.Tensor
    ) -> torch.Tensor:
        network = self.network
        if self.name == "core":
            return network.run_core(features, skip_features)
        if self.name == "descend":
            network.encode[0].slice_range = slice_range
            return network.encode_level(0, network.embed_image(features))
        if self.name == "ascend":
            network.decode[1].slice_range = slice_range
            return network.decode_level(1, features, skip_features)
        if self.name == "structures":
            groups = network.structure_head(features).split(network.spec.group_sizes, dim=1)
            return torch.cat([_quantize_softmax(logits) for logits in groups], dim=1)
        network.decode[0].slice_range = slice_range
        features = network.decode_level(0, features, network.embed_image(skip_features))
        return _quantize_softmax(network.head(features))


def _quantize_softmax(logits: torch.Tensor) -> torch.Tensor:
    """Return probabilities in 255ths, which truncation to integers rounds correctly."""
    # ONNX Runtime's softmax is slow across channels
    odds = (logits - logits.amax(1, keepdim=True)).exp()
    return odds * (255 / odds.sum(1, keepdim=True)) + 0.5


def export_network(network: UNet, path: Path) -> None:
    """Write ``network`` as an ONNX file that carries its ``ModelSpec``."""
    _, half, quarter, _ = network.widths
    # The channel count and the size of a sample of each part's two feature inputs
    samples = {
        "descend": ((1, 16), (1, 16)),
        "core": ((half, 8), (3, 4)),
        "ascend": ((quarter, 4), (half, 8)),
        "finish": ((half, 8), (1, 16)),
        "structures": ((half, 8), (1, 16)),
    }
    names = PARTS if network.spec.structure_groups else PARTS[:-1]
    graphs = [_trace_part(_Part(network, name), samples[name]) for name in names]
    graph = graphs.pop()
    while graphs:
        graph = _create_branch(len(graphs) - 1, graphs.pop(), graph)
    inputs = _INPUTS | {"part": TensorProto.INT64}
    graph.input.extend(helper.make_tensor_value_info(*entry, None) for entry in inputs.items())
    graph.initializer.extend(
        onnx.numpy_helper.from_array(weight.numpy(), f"network.{name}")
        for name, weight in network.state_dict().items()
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
    helper.set_model_props(model, network.spec.to_metadata())
    with write_atomically(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _trace_part(part: _Part, samples: tuple[tuple[int, int], ...]) -> onnx.GraphProto:
    """Return a subgraph that reads its inputs and weights from the enclosing graph."""
    arguments = *(torch.zeros(n, channels, n, n) for channels, n in samples), torch.tensor([0, 4])
    axes = {name: {axis: f"{name}{axis}" for axis in (0, 2, 3)} for name in ("main", "side")}
    with io.BytesIO() as file, warnings.catch_warnings(action="ignore"):
        # Only in training mode does the exporter keep equal weights apart
        torch.onnx.export(
            part, arguments, file, dynamo=False, opset_version=_OPSET, do_constant_folding=False,  # type: ignore[arg-type]
            input_names=list(_INPUTS), dynamic_axes=axes, training=torch.onnx.TrainingMode.TRAINING,
        )  # fmt: skip
        graph = onnx.load_from_string(file.getvalue()).graph
    graph = onnx.compose.add_prefix_graph(
        graph, part.name, rename_inputs=False, rename_initializers=False
    )
    return _create_graph(list(graph.node), graph.output[0].name)


def _create_branch(
    index: int, chosen: onnx.GraphProto, otherwise: onnx.GraphProto
) -> onnx.GraphProto:
    number, test, result = (f"{name}{index}" for name in ("number", "test", "result"))
    nodes = [
        helper.make_node("Constant", [], [number], value_int=index),
        helper.make_node("Equal", ["part", number], [test]),
        helper.make_node("If", [test], [result], then_branch=chosen, else_branch=otherwise),
    ]
    return _create_graph(nodes, result)


def _create_graph(nodes: list[onnx.NodeProto], output: str) -> onnx.GraphProto:
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
    return helper.make_graph(nodes, output, [], [result])


def load_network(path: Path) -> UNet:
    """Rebuild the network of a file that ``export_network`` wrote."""
    try:
        model = onnx.load(path)
        spec = ModelSpec.from_metadata({entry.key: entry.value for entry in model.metadata_props})
        if spec.format_version == 1:
            raise InputError("a model of format 1 segments, but cannot be trained", path)
        state = {
            tensor.name.removeprefix("network."): torch.tensor(onnx.numpy_helper.to_array(tensor))
            for tensor in model.graph.initializer
        }
        layers = ("stem", "down.0", "down.1", "down.2")
        network = UNet(spec, tuple(len(state[f"{name}.bias"]) for name in layers))
        network.load_state_dict(state)
    except (DecodeError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(f"not a model from `brainseg train`: {error}", path) from None
    return network
