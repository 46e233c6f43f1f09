"""Random ONNX graphs: the evaluator against ONNX Runtime, and each device against the evaluator.

SPRAT_SEEDS=FIRST:END chooses the graphs. A failure is shrunk, and saved as a folder for `sprat check`.
"""

import os

import numpy as np
import onnx
import pytest
from fenced import gives_the_same_bits
from helpers import read_pb, write_case
from onnx_cases import run_folder
from random_layers import random_graph
from random_onnx import Graph

QUICK_SHARES = {"ref": 100, "cpu": 12, "cuda": 12, "vulkan": 2, "opencl": 2}


def seeds(device):
    return range(*map(int, os.environ.get("SPRAT_SEEDS", f"0:{QUICK_SHARES[device]}").split(":")))


def find_fault(g, nodes, exposed, device, folder):
    """What goes wrong when these nodes of the graph run on the device, or None."""
    model = g.model(nodes, exposed)
    inputs, outputs = ({x.name: g.values[x.name].array for x in xs} for xs in (model.graph.input, model.graph.output))
    case = write_case(folder / f"case{len(os.listdir(folder))}", model, inputs, outputs)
    expected = outputs.values()
    for each in dict.fromkeys(["ref", device]):
        flags = ["--threads", 1 + g.opset % 3]
        result = run_folder(case / "model.onnx", case / "test_data_set_0", case / each, each, *flags, status=None)
        if result.returncode:
            return f"{case} on {each}: status {result.returncode}: {result.stderr}"
        results = [read_pb(case / each / f"output_{i}.pb") for i in range(len(outputs))]
        for name, got, want in zip(outputs, results, expected):
            if difference := g.values[name].difference(got, want):
                return f"{case} on {each}: {name}: {difference}"
        expected = results
    if device != "ref" and not gives_the_same_bits(case / "model.onnx", device, inputs):
        return f"{case} on {device}: it fails between fences, or after a step on NaNs"
    return None


def shrink(nodes, fault_of):
    """Drop runs of nodes, ever shorter, while the rest still fails."""
    length = len(nodes)
    while length := length // 2:
        for start in reversed(range(0, len(nodes), length)):
            rest = nodes[:start] + nodes[start + length :]
            if rest and fault_of(rest):
                nodes = rest
    return nodes


@pytest.mark.parametrize(("kind", "seed"), [(device, seed) for device in QUICK_SHARES for seed in seeds(device)])
def test_random_graph(kind, seed, tmp_path):
    g, exposed = random_graph(seed)

    def fault_of(nodes):
        return find_fault(g, nodes, exposed, kind, tmp_path)

    assert g.nodes
    if fault_of(g.nodes):
        nodes = shrink(g.nodes, fault_of)
        model = g.model(nodes, exposed)
        ports = [f"{x.name}: {onnx.helper.printable_type(x.type)}" for x in model.graph.input]
        ports += [f"{name}: {x.dtype} {x.shape}" for name, x in g.constants_of(nodes).items()]
        lines = [fault_of(nodes), f"opset {g.opset}", *ports, *map(onnx.printer.to_text, nodes)]
        pytest.fail("\n".join(lines), pytrace=False)


def test_a_wrong_value_is_found_and_shrunk_to_its_node(tmp_path):
    g = Graph(0)
    y = g.input(g.normal([5, 3], np.float32))
    for operator in ("Neg", "Tanh", "Exp", "Abs", "Sqrt"):
        y = getattr(g, operator)(y)
    g.nodes[2].op_type = "Softplus"
    nodes = shrink(g.nodes, lambda nodes: find_fault(g, nodes, [], "ref", tmp_path))
    assert [node.op_type for node in nodes] == ["Softplus"]


@pytest.mark.parametrize("wild", [np.nan, 1e9])
def test_a_wild_value_excuses_no_neighbour(wild):
    g = Graph(0)
    with g.wild("outliers"):
        y = g.Neg(g.input(np.float32([1, wild, 2])))
    assert not y.difference(np.float32([-1, -wild, -2]))
    assert y.difference(np.float32([-1, -wild, -2.01])) and y.difference(np.float32([-1, 0, -2]))
    assert y.difference(np.float32([np.nan, -wild, -2]))
