"""Writes what JAX exports for right and wrong calls, and an input with its expected output."""

import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

sys.path.append(sys.argv[1])
from jax_export import export

random = np.random.default_rng(0)
q, k, v, k_cache, v_cache = (
    random.normal(size=shape).astype(ml_dtypes.bfloat16)
    for shape in [(2, 4, 64), (2, 1, 64), (2, 1, 64), (16, 1, 16, 64), (16, 1, 16, 64)]
)
tables, lens = random.permutation(16).reshape(2, 8).astype(np.int32), np.int32([128, 70])
arguments = q, k, v, k_cache, v_cache, tables, lens
expected = []
for b, length in enumerate(lens):
    keys, values = (
        np.concatenate([cache[tables[b]].reshape(-1, 64)[: length - 1], new[b]]).astype(float)
        for cache, new in ((k_cache, k), (v_cache, v))
    )
    block = np.arange(length) // 16
    weights = np.exp(0.25 * q[b].astype(float) @ keys.T) * ((block == 0) | (block > block[-1] - 2))
    expected.append(weights @ values / weights.sum(1, keepdims=True))
tensors = {f"arg{i}": x for i, x in enumerate(arguments)} | {"expected_0": np.stack(expected)}
save_file(tensors, "step.safetensors", {"tolerance": "4e-3"})


def write(name, target, results, inputs, call=None, **options):
    function = jax.ffi.ffi_call(target, results, **call or {})
    Path(f"{name}.mlir").write_text(export(lambda *given: function(*given, **options), *inputs))


batch, decode = (q, k_cache, v_cache, tables, lens), "sparse_attn.paged_decode"
names = "q, k_cache, v_cache, block_tables, seq_lens, alibi_slopes"
slopes = np.ones(4, np.float32)
options = {"variant": "split", "split_size": np.int32(64), "causal": False, "operands": names}
write("options", decode, q, (*batch, slopes), **options)
write("misspelt", decode, q, batch, sacle=0.5)
write("wrong_kind", decode, q, batch, scale="large")
write("false", decode, q, batch, scale=False)
write("variant", decode, q, batch, variant="long")
write("policy", decode, q, batch, policy="last = 4")
write("unnamed", decode, q, (*batch, slopes))
write("shape", decode, k, batch)
write("layout", decode, q, batch, {"output_layouts": (1, 0, 2)})
write("unknown", "sparse_attn.keep_first", q, batch)
write("unaliased", "sparse_attn.append_kv_cache", (k_cache, v_cache), (*batch[1:], k, v))
ranges = np.zeros((2, 64), np.float32), lens, lens
write("flags", "sparse_attn.top_k_per_row_prefill", tables, ranges, k=8, relative=True, order="any")
write("no_flags", "sparse_attn.top_k_per_row_prefill", tables, ranges, k=8, relative=False)
Path("mixed.mlir").write_text(export(lambda *x: -jax.ffi.ffi_call(decode, q)(*x), *batch))
