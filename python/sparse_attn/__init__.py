"""Block-sparse attention over a paged KV cache, on CPU and CUDA tensors."""

from sparse_attn._ops import paged_prefill, select, stem_scores, stem_tpd
from sparse_attn._policy import Policy, StemSchedule
from sparse_attn._program import CompileError, Program, compile
from sparse_attn._top_k import top_k_per_row_decode, top_k_per_row_prefill

__all__ = [
    "CompileError",
    "Policy",
    "Program",
    "StemSchedule",
    "compile",
    "paged_prefill",
    "select",
    "stem_scores",
    "stem_tpd",
    "top_k_per_row_decode",
    "top_k_per_row_prefill",
]
