"""Block-sparse attention over a paged KV cache, on CPU and CUDA tensors."""

from sparse_attn._ops import paged_prefill, select, stem_scores, stem_tpd
from sparse_attn._policy import Policy, StemSchedule
from sparse_attn._program import CompileError, Program, compile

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
]
