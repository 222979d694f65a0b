"""call_library.py LIBRARY VECTOR ROOT: calls the compiled stem_tpd through its C entry."""

import ctypes
import sys

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from safetensors.numpy import load_file

sys.path.append(sys.argv[3])
from benchmarks.c_entry import Context, describe

library, vector = ctypes.CDLL(sys.argv[1]), load_file(sys.argv[2])
library.sparseAttnLastError.restype = ctypes.c_char_p
names = "block_logits", "q_seq_lens", "kv_seq_lens", "num_prompt_tokens"
mask = np.full_like(vector["expected_0"], 7)
arguments, results = describe([vector[name] for name in names]), describe([mask])
context, needed = Context.on_cpu(), ctypes.c_size_t()


def refusal(*given):
    assert library.sparse_attn_stem_tpd(*given) != 0
    assert (mask == 7).all()
    return library.sparseAttnLastError().decode()


at = ctypes.byref(context)
assert (
    library.sparse_attn_stem_tpd_workspace_size(at, arguments, results, ctypes.byref(needed)) == 0
)
workspace = context.provide(needed.value - 1)
assert "the workspace must have" in refusal(at, arguments, results)
workspace = context.provide(needed.value)
assert "'context' is null" in refusal(None, arguments, results)
assert "'block_logits' is null" in refusal(at, None, results)
assert "'mask' is null" in refusal(at, arguments, None)
assert "'block_logits' must have element type bf16" in refusal(at, results, results)
assert library.sparse_attn_stem_tpd(at, arguments, results) == 0
assert np.array_equal(mask, vector["expected_0"])
