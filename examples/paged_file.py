"""Saves one request's Q, K and V as the input of stem_prefill.mlir."""

from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray
from safetensors.numpy import save_file

Floats = NDArray[np.float32]


def save_paged(path: Path, q: Floats, k: Floats, v: Floats, page_size: int = 16) -> None:
    """Takes [tokens, heads, head size] each, and puts K and V on shuffled pages."""
    tokens = len(q)
    pages = -(-tokens // page_size)
    table = np.random.default_rng(0).permutation(pages).astype(np.int32)

    def to_cache(x: Floats) -> NDArray[np.generic]:
        padded = np.pad(x, [(0, pages * page_size - tokens), (0, 0), (0, 0)])
        in_order = padded.reshape(pages, page_size, *x.shape[1:]).swapaxes(1, 2)
        return np.ascontiguousarray(in_order[table.argsort()], bfloat16)

    length = np.array([tokens], np.int32)
    tensors = {
        "q": np.ascontiguousarray(q, bfloat16),
        "k_cache": to_cache(k),
        "v_cache": to_cache(v),
        "block_tables": table[None],
        "seq_lens": length,
        "cu_seqlens_q": np.array([0, tokens], np.int32),
        "num_prompt_tokens": length,
    }
    save_file(tensors, path)
