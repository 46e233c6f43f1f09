"""A trained transformer from Hugging Face at several sizes."""

import os

import numpy as np
import onnx
import pytest
from onnx_cases import Builder


def test_a_transformer_at_three_sizes(tmp_path, device):
    """Runs if $SPRAT_MINILM names onnx/model.onnx of Xenova/all-MiniLM-L6-v2."""
    if not os.environ.get("SPRAT_MINILM"):
        pytest.skip("$SPRAT_MINILM is not set")
    m, path = Builder(tmp_path, device), os.environ["SPRAT_MINILM"]
    for batch, length in ((1, 16), (1, 128), (8, 37)):
        mask = np.arange(length) < m.integers(length // 2, length + 1, batch, 1)
        m.feeds = {
            "input_ids": m.integers(0, 30000, batch, length),
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": m.integers(0, 2, batch, length),
        }
        (got,), (want,) = m.run_file(path), m.by_onnxruntime(onnx.load(path))
        assert got.shape == want.shape and np.linalg.norm(got - want) < 1e-4 * np.linalg.norm(want)
