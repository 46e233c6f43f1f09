"""No attribute is dropped in silence. One that a schema has is read, or is listed here as having no effect, and any
other brings a warning.

That an attribute is read is seen from outside: given as a list of tensors, which no operator takes, it is refused.
"""

import collections
import functools
import re

import numpy as np
import onnx
import pytest
from helpers import ROOT, run_sprat
from node_cases import SUITE, saved_cases
from onnx import helper, numpy_helper
from onnx_cases import Builder, floats, ints, run_folder
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

ROWS = re.findall(r"^\| (?!Operator )(\S+) \|(.*)$", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
OLDEST = {name: int([*re.findall(r"From opset (\d+)", notes), 1][0]) for name, notes in ROWS}

# Operators and attributes, as patterns, and why the result does not depend on them.
NO_EFFECT = [
    (".*", "consumed_inputs", "a hint about memory"),
    (".*", "broadcast", "operands broadcast without being asked to"),
    ("RNN|GRU|LSTM", "output_sequence", "the node's outputs say what is wanted"),
    ("RNN|GRU|LSTM", "hidden_size", "the weights' shape says the same"),
    (".*Conv.*", "kernel_shape", "the weights' shape says the same"),
    ("BatchNormalization", "spatial", "the parameters' shape says the same"),
    ("(Group|RMS)Normalization", "stash_type", "statistics are always at least float32"),
    ("Optional|SequenceEmpty", "type|dtype", "an empty value has no elements to give a type"),
    ("TopK", "sorted", "the result is always sorted"),
    ("Constant", "value_strings?", "refused whatever it holds"),
    ("LinearAttention", "chunk_size", "a hint about speed"),
    (".*TreeEnsemble.*", "nodes_hitrates.*", "a hint about speed"),
    (".*LinearClassifier", "multi_class", "says how the model was trained"),
    (".*LabelEncoder", "default_string", "goes with strings, which are refused"),
]


def qualified(domain, name):
    return f"{domain}.{name}" if domain else name


def attributes_by_operator(schemas):
    found = collections.defaultdict(set)
    for schema in schemas:
        name = qualified(schema.domain, schema.name)
        if name in OLDEST and schema.since_version >= OLDEST[name]:
            found[name] |= set(schema.attributes)
    return found


ATTRIBUTES = attributes_by_operator(onnx.defs.get_all_schemas_with_history())


def more_examples(m):
    """Yields an opset and an output for the operators and the old forms that the node tests leave out."""
    x, image, whole = m.normal_input(2, 2), m.normal_input(1, 2, 2, 2), m.input(ints(1, 2))
    truth, ml = m.input(np.ones(2, bool)), {"domain": "ai.onnx.ml"}
    for name in ("Add", "Sub", "Mul", "Div", "Pow", "Equal", "Less", "Greater", "And", "Or", "Xor"):
        yield 6, getattr(m, name)(*[truth if name in ("And", "Or", "Xor") else x] * 2)
    for name in filter(lambda name: name.startswith("Reduce"), OLDEST):
        yield 11, getattr(m, name)(x)
    for y in (m.Clip(x), m.Slice(x, starts=[0], ends=[1]), m.Pad(x, pads=[0] * 4), m.Squeeze(x), m.Unsqueeze(x)):
        yield 9, y
    for y in (m.Upsample(x, scales=[1.0, 2.0]), m.Dropout(x, is_test=0), m.GlobalLpPool(image)):
        yield 7, y
    for y in (m.RandomNormal(shape=[1]), m.RandomUniform(shape=[1]), m.RandomNormalLike(x), m.RandomUniformLike(x)):
        yield 21, y
    yield 21, m.ConcatFromSequence(m.SequenceConstruct(x), axis=0)
    yield 4, m.Reshape(x, shape=[4])
    yield 21, m.Multinomial(x)
    yield 21, m.MaxRoiPool(image, floats([0, 0, 0, 1, 1]), pooled_shape=[1, 1])
    for name in ("Scaler", "Normalizer"):
        yield 21, getattr(m, name)(x, **ml)
    yield 21, m.Imputer(x, imputed_value_floats=[1.0], **ml)
    yield 21, m.Imputer(whole, imputed_value_int64s=[1], **ml)
    yield 21, m.FeatureVectorizer(x, inputdimensions=[2], **ml)
    yield 21, m.OneHotEncoder(whole, cats_int64s=[1], **ml)
    for values in ({"values_floats": [1.0]}, {"values_int64s": [1]}):
        yield 21, m.LabelEncoder(whole, keys_int64s=[1], **values, **ml)
    tensor = numpy_helper.from_array(ints(1))
    yield 21, m.LabelEncoder(whole, keys_tensor=tensor, values_tensor=tensor, **ml)
    yield 21, m.LinearRegressor(x, coefficients=[1.0] * 2, **ml)
    yield 21, m.LinearClassifier(x, coefficients=[1.0] * 4, classlabels_ints=[0, 1], **ml)
    svm = {"support_vectors": [1.0] * 4, "coefficients": [1.0] * 2, "rho": [1.0], **ml}
    yield 21, m.SVMRegressor(x, n_supports=2, **svm)
    yield 21, m.SVMClassifier(x, vectors_per_class=[1, 1], classlabels_ints=[0, 1], prob_a=[1.0], prob_b=[1.0], **svm)
    stump = {"nodes_modes": ["BRANCH_LT", "LEAF"], "nodes_values": [0.0] * 2, "nodes_nodeids": [0, 1], **ml}
    stump |= {
        f"nodes_{name}ids": [i, i]
        for i, names in enumerate([("tree", "feature"), ("truenode", "falsenode")])
        for name in names
    }
    vote = {"treeids": [0], "nodeids": [1], "ids": [0], "weights": [1.0]}
    yield 21, m.TreeEnsembleRegressor(x, **stump, **{f"target_{k}": v for k, v in vote.items()})
    yield (
        21,
        m.TreeEnsembleClassifier(x, classlabels_int64s=[0, 1], **stump, **{f"class_{k}": v for k, v in vote.items()}),
    )


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """For each operator, the models in which it is the last node, each with its folder of inputs."""
    found, m = collections.defaultdict(list), Builder(tmp_path_factory.mktemp("examples"))
    for opset, y in more_examples(m):
        m.opset = opset
        model = m.model(y)
        while model.graph.node[-1].output[0] != y:
            model.graph.node.pop()
        found[qualified(model.graph.node[-1].domain, model.graph.node[-1].op_type)].append((model, m.folder))
    for i, (name, array) in enumerate(m.feeds.items()):
        onnx.save_tensor(numpy_helper.from_array(array, name), m.folder / f"input_{i}.pb")
    for case in saved_cases():
        if "_expanded" not in case:
            model = onnx.load(SUITE / case / "model.onnx")
            last = model.graph.node[-1]
            found[qualified(last.domain, last.op_type)].append((model, SUITE / case / "test_data_set_0"))
    return found


def spoiled(model, attribute):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    node = copy.graph.node[-1]
    others = [a for a in node.attribute if a.name != attribute]
    node.ClearField("attribute")
    node.attribute.extend([*others, helper.make_attribute(attribute, [numpy_helper.from_array(floats(1))])])
    return copy


@pytest.mark.parametrize("operator", sorted(name for name in ATTRIBUTES if ATTRIBUTES[name]))
def test_every_attribute_of_a_schema_is_read(operator, examples, tmp_path):
    def run(model, inputs):
        onnx.save(model, tmp_path / "model.onnx")
        return run_folder(tmp_path / "model.onnx", inputs, tmp_path, "ref", status=None)

    works = functools.cache(lambda i: run(*examples[operator][i]).returncode == 0)

    def is_read(attribute):
        results = (
            run(spoiled(model, attribute), inputs) for i, (model, inputs) in enumerate(examples[operator]) if works(i)
        )
        return any(r.returncode == 1 and f"attribute '{attribute}' is not" in r.stderr for r in results)

    excused = [pattern for operators, pattern, _ in NO_EFFECT if re.fullmatch(operators, operator)]
    assert [a for a in sorted(ATTRIBUTES[operator]) if not re.fullmatch("|".join(excused), a) and not is_read(a)] == []


def test_only_an_attribute_that_no_schema_has_brings_a_warning(tmp_path):
    m = Builder(tmp_path)
    x, fused = m.normal_input(2), [s for s in get_all_operator_schema() if s.domain == "com.microsoft"]
    known = ATTRIBUTES | attributes_by_operator(fused)
    for operator, attributes in known.items():
        domain, _, name = operator.rpartition(".")
        getattr(m, name)(x, domain=domain, flavour=1, **dict.fromkeys(attributes, 1))
    model = m.save(m.model(*[node.output[0] for node in m.nodes]))
    warnings = run_sprat("compile", model, "-o", tmp_path / "out", "--device", "cpu", status=1).stderr
    named = re.findall(r"\((\S+)\): ignoring the unknown attribute '(\w+)'", warnings)
    assert sorted(named) == sorted((operator, "flavour") for operator in known)


def test_a_model_with_an_unknown_attribute_still_runs(tmp_path):
    m = Builder(tmp_path)
    m.expect({m.Relu(m.input(floats(-1, 2)), flavour=1): floats(0, 2)})


def test_a_file_optimised_for_one_machine_is_named_as_such(tmp_path):
    m = Builder(tmp_path)
    message = m.refusal(m.ReorderInput(m.normal_input(1, 8, 2, 2), domain="com.microsoft.nchwc"))
    assert "optimised this file for one machine" in message and "original" in message
