"""Seeds for the safetensors reader."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from safetensors_files import write_safetensors

arrays = {"a.weight": np.ones((2, 3), np.float32), "é\n😀": np.array([True]), "none": np.ones((0, 2), np.int64)}
write_safetensors(Path(sys.argv[1], "plain"), arrays)
write_safetensors(Path(sys.argv[1], "unusual"), arrays, {"dtype": "F8_E5M2", "extra": [{"a": None}, -1.5, "]"]})
