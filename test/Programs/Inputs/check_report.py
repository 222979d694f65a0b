"""Compares the report's counts with what the kernels select, on random policies and lengths."""

import re
import subprocess
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

PROGRAM = (
    """
!q = tensor<?x1x64xf16>
!cache = tensor<?x1x16x64xf16>
!matrix = tensor<?x?xi32>
!lens = tensor<?xi32>
!lse = tensor<?x1xf32>
!mask = tensor<?x?x?x?xui8>
func.func @prefill(%q: !q, %kv: !cache, %tables: !matrix, %lens: !lens, %cu: !lens)
    -> (!mask, !q, !lse) {
  %policy = sparse_attn.retain <RULES>
  %mask = sparse_attn.select %policy seq_lens(%lens : !lens) cu_seqlens_q(%cu : !lens)
      {max_seqlen_q = 400, max_seqlen_k = 1600} -> !mask
  %out, %lse = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !matrix, !lens, !lens) mask(%mask : !mask) -> !q, !lse
  return %mask, %out, %lse : !mask, !q, !lse
}
""",
    """
!q = tensor<?x1x64xf16>
!cache = tensor<?x1x16x64xf16>
!matrix = tensor<?x?xi32>
!lens = tensor<?xi32>
!lse = tensor<?x1xf32>
!scores = tensor<?x1x?xf32>
func.func @decode(%q: !q, %kv: !cache, %tables: !matrix, %lens: !lens, %cu: !lens,
                  %scores: !scores) -> (!matrix, !q, !lse) {
  %policy = sparse_attn.retain <RULES>
  %lists:2 = sparse_attn.select_decode %policy scores(%scores : !scores) seq_lens(%lens : !lens)
      cu_seqlens_q(%cu : !lens) {block_size = 3} -> tensor<?x?x?xi32>, !matrix
  %out, %lse = sparse_attn.paged_decode qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !matrix, !lens, !lens) policy(%policy) {block_size = 3}
      -> !q, !lse
  return %lists#1, %out, %lse : !matrix, !q, !lse
}
""",
)

for seed in range(24):
    random, is_decode = np.random.default_rng(seed), seed % 2
    first, window, up_to = random.integers(0, 5, 3)
    diagonal = random.choice(["true", "false"])
    rules = f"first = {first}, window = {window}, all_up_to = {up_to}, diagonal = {diagonal}"
    Path("p.mlir").write_text(PROGRAM[is_decode].replace("RULES", rules))
    queries, keys = (random.integers(0, n, 3) for n in ((9, 60) if is_decode else (400, 1600)))
    inputs = [
        np.zeros((queries.sum(), 1, 64), np.float16),
        np.zeros((1, 1, 16, 64), np.float16),
        np.zeros((3, 100), np.int32),
        keys.astype(np.int32),
        np.int32([0, *queries.cumsum()]),
        np.zeros((3, 1, 20), np.float32),
    ]
    save_file({f"arg{i}": x for i, x in enumerate(inputs)}, "in")
    subprocess.run(["sparse-run", "p.mlir", "--input", "in", "--output", "out"], check=True)
    selected, _, lse = (tensor for _, tensor in sorted(load_file("out").items()))

    lengths = f"queries={','.join(map(str, queries))} keys={','.join(map(str, keys))}"
    command = ["sparse-opt", "p.mlir", f"--sparse-attn-report={lengths}", "-o", "/dev/null"]
    report = subprocess.check_output(command, text=True)
    visible = selected.sum()
    if not is_decode:
        shifts = -((queries - keys) // 128)
        visible = sum(np.tril(m, k).sum() for m, k in zip(selected[:, 0], shifts, strict=True))
    counts = list(map(int, re.findall(r"blocks: +(\d+) of", report)))
    assert counts == [selected.sum(), visible], (seed, report)
    # With logits of 0, each softmax's denominator counts the keys that the kernel saw.
    flops = re.findall(r"flops: +(\S+)", report) or [0]
    assert np.isclose(float(flops[0]), 4 * 64 * np.exp(lse).sum(), rtol=1e-3), (seed, report)
