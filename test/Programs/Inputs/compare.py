"""compare.py FILE TENSOR VECTOR [INDEX]: checks a result against a conformance vector."""

import sys

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors import safe_open

path, name, vector, index = [*sys.argv[1:], "0"][:4]
with safe_open(path, "np") as file:
    found = file.get_tensor(name).astype(np.float64)
with safe_open(vector, "np") as file:
    expected = file.get_tensor(f"expected_{index}").astype(np.float64)
    tolerance = float(file.metadata()["tolerance"])

finite = np.isfinite(expected)
assert found.shape == expected.shape
assert np.array_equal(found[~finite], expected[~finite])
error = np.linalg.norm(found[finite] - expected[finite])
assert error <= tolerance * np.linalg.norm(expected[finite])
