"""The numeric operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_cases import Builder, combinations, floats, ints, on_every_device

pytestmark = on_every_device

ML = {"domain": "ai.onnx.ml"}
SUMS = 2e-5
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


@pytest.fixture
def m(tmp_path, device):
    return Builder(tmp_path, device)


def numbers(m, count):
    return m.normal(count).tolist()


def grid_input(m, dtype=np.float32):
    """Small whole numbers, which often equal a threshold, and some that are missing."""
    x = m.integers(-2, 3, 40, 4, dtype=dtype)
    if x.dtype.kind == "f":
        x[m.normal(40, 4) > 1] = np.nan
    return m.input(x)


def forest(m, prefix, targets, low=-1.0):
    """Five uneven trees, of which the first is one leaf. Each leaf votes for all of `targets`."""
    nodes, votes = [], []

    def grow(tree, number, depth):
        is_leaf = depth == 0 or (number > 0 and m.random.random() < 0.2)
        test = (int(m.random.integers(4)), float(m.random.integers(-1, 2)), int(m.random.integers(2)))
        children = (0, 0) if is_leaf else (2 * number + 1, 2 * number + 2)
        nodes.append((tree, number, "LEAF" if is_leaf else str(m.random.choice(MODES)), *test, *children))
        if is_leaf:
            votes.extend((tree, number, target, m.random.uniform(low, 0.2 if low == 0 else 1)) for target in targets)
        for child in () if is_leaf else children:
            grow(tree, child, depth - 1)

    for tree in range(5):
        grow(tree, 0, tree)
    fields = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "missing_value_tracks_true",
        "truenodeids",
        "falsenodeids",
    ]
    names = [f"nodes_{field}" for field in fields] + [f"{prefix}_{f}" for f in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*votes, strict=True)]), strict=True)) | ML


def test_features(m):
    x, whole = grid_input(m), grid_input(m, np.int64)
    rows = m.input(np.vstack([m.normal(5, 4), np.zeros((1, 4), np.float32)]))
    m.check(
        *[m.Scaler(given, offset=numbers(m, 4), scale=numbers(m, 4), **ML) for given in (x, whole)],
        m.Scaler(rows, offset=[1.0], scale=[3.0], **ML),
        *[m.Normalizer(given, norm=norm, **ML) for norm in ("MAX", "L1", "L2") for given in (rows, whole)],
        m.Binarizer(rows, threshold=0.3, **ML),
        m.Imputer(x, imputed_value_floats=numbers(m, 4), replaced_value_float=np.nan, **ML),
        m.Imputer(whole, imputed_value_int64s=[7], replaced_value_int64=-1, **ML),
        *[m.ArrayFeatureExtractor(given, ints(3, 0), **ML) for given in (rows, m.normal_input(5))],
        m.FeatureVectorizer(x, x, x, inputdimensions=[4, 2, 6], **ML),
        m.OneHotEncoder(whole, cats_int64s=[2, -1, 0], **ML),
        m.LabelEncoder(whole, keys_int64s=[1, -2], values_floats=[0.5, 7.0], default_float=3.0, **ML),
        m.LabelEncoder(x, keys_floats=[1.0, 2.0], values_int64s=[2**60 + 1, 7], **ML),
    )


def test_linear_models(m):
    x, outputs = m.normal_input(9, 4), []
    for way in combinations(post_transform=TRANSFORMS):
        outputs.append(m.LinearRegressor(x, coefficients=numbers(m, 8), intercepts=[1.0, 2.0], targets=2, **way, **ML))
        for labels in ([4, 1], [2, 5, 9]):
            weights = {"coefficients": numbers(m, 4 * len(labels)), "intercepts": numbers(m, len(labels))}
            outputs += m.LinearClassifier(x, classlabels_ints=labels, outputs=2, **weights, **way, **ML)
    outputs.append(m.LinearRegressor(x, coefficients=[0.03] * 4, intercepts=[0.5], post_transform="PROBIT", **ML))
    m.check(*outputs, atol=SUMS)


def test_a_linear_classifier_with_one_score_for_two_classes(m):
    x, weights = m.normal_input(9, 4), {"coefficients": numbers(m, 4), "intercepts": [0.1], "classlabels_ints": [3, 8]}
    ways = combinations(post_transform=["NONE", "LOGISTIC"])
    m.check(*[y for way in ways for y in m.LinearClassifier(x, outputs=2, **weights, **way, **ML)], atol=SUMS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_regressors(m, dtype):
    x = grid_input(m, dtype)
    ways = combinations(aggregate_function=["SUM", "AVERAGE", "MIN", "MAX"], base_values=[[0.5, 1.0, -2.0]])
    outputs = [m.TreeEnsembleRegressor(x, n_targets=3, **way, **forest(m, "target", [0, 1, 2])) for way in ways]
    m.check(*outputs, m.TreeEnsembleRegressor(x, n_targets=1, **forest(m, "target", [0])), atol=SUMS)


@pytest.mark.parametrize(
    ("labels", "voted", "low", "way"),
    [
        *[([7, 3, 5], [0, 1, 2], -1, {"post_transform": t, "base_values": [0.1, 0.2, -0.3]}) for t in TRANSFORMS],
        ([7, 3, 5], [0, 1, 2], 0, {}),
        ([0, 1], [0], 0, {}),
        ([4, 9], [0], -1, {}),
        ([0, 1], [0], -1, {"post_transform": "LOGISTIC"}),
        ([0, 1], [0], -1, {"post_transform": "LOGISTIC", "base_values": [0.4]}),
        ([0, 1], [1], -1, {"post_transform": "LOGISTIC"}),
    ],
)
def test_tree_classifiers(m, labels, voted, low, way):
    trees = forest(m, "class", voted, low)
    m.check(*m.TreeEnsembleClassifier(grid_input(m), classlabels_int64s=labels, outputs=2, **way, **trees), atol=SUMS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tree_ensembles_with_sets(m, dtype):
    m.ml_opset, x = 5, grid_input(m, dtype)
    tensors = {
        "nodes_modes": np.array([6, 0, 6, 3], np.uint8),
        "nodes_splits": np.array([0, 1, 0, -1], dtype),
        "membership_values": np.array([2, -1, 0, np.nan, 1, np.nan], dtype),
        "leaf_weights": m.normal(6, dtype=dtype),
    }
    trees = {name: numpy_helper.from_array(value) for name, value in tensors.items()} | {
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 3],
        "nodes_missing_value_tracks_true": [0, 1, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 0, 1],
    }
    outputs = [m.TreeEnsemble(x, n_targets=2, aggregate_function=how, **trees, **ML) for how in range(4)]
    m.check(*outputs, atol=SUMS)
    # ONNX Runtime numbers these two transforms the other way round from the specification.
    wanted = m.by_onnxruntime(m.model(m.Softmax(outputs[1]), m.Sigmoid(outputs[1])))
    m.expect({m.TreeEnsemble(x, n_targets=2, post_transform=1 + i, **trees, **ML): wanted[i] for i in range(2)}, SUMS)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("nodes_truenodeids", 99, "has no node 99"),
        ("nodes_featureids", 4, "feature 4"),
        ("nodes_modes", "BRANCH_ODD", "BRANCH_ODD"),
        ("target_ids", 1, "target 1"),
    ],
)
def test_damaged_trees_are_refused(m, name, value, cause):
    trees = forest(m, "target", [0])
    trees[name][1] = value
    assert cause in m.refusal(m.TreeEnsembleRegressor(grid_input(m), n_targets=1, **trees))


def test_a_tree_with_a_cycle_is_refused(m):
    trees = forest(m, "target", [0])
    trees["nodes_modes"][2] = "BRANCH_LT"  # a leaf, whose children are written as the root
    assert "cycle" in m.refusal(m.TreeEnsembleRegressor(grid_input(m), n_targets=1, **trees))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(m, kernel):
    x = m.normal_input(30, 3)
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(m, 24), **ML}
    outputs = [
        m.SVMRegressor(x, n_supports=8, coefficients=numbers(m, 8), rho=[0.2], one_class=one_class, **shared)
        for one_class in (0, 1)
    ]
    outputs.append(m.SVMRegressor(x, coefficients=numbers(m, 3), rho=[0.2], kernel_params=[0.0] * 3, **ML))
    for per_class in ([5, 3], [2, 3, 1, 2]):
        n = len(per_class)
        pairs = n * (n - 1) // 2
        model = {"vectors_per_class": per_class, "coefficients": numbers(m, 8 * (n - 1)), "rho": numbers(m, pairs)}
        for way in [{}] + [{"prob_a": [-1.5] * pairs, "prob_b": numbers(m, pairs)}] * (kernel == "RBF"):
            outputs += m.SVMClassifier(x, classlabels_ints=[6, 2, 9, 4][:n], outputs=2, **model, **way, **shared)
    m.check(*outputs, atol=SUMS)


def test_what_needs_strings_or_maps_is_refused(m):
    x = m.input(floats([1, 2]))
    _, scores = m.LinearClassifier(x, coefficients=[1.0] * 4, classlabels_strings=["a", "b"], outputs=2, **ML)
    assert "'classlabels_strings' holds strings" in m.refusal(scores)
    assert "zipmap=False" in m.refusal(m.ZipMap(x, classlabels_int64s=[0, 1], **ML))
