"""Stem prefill in FP8, with scales for each token and head of Q, all of K, and each head of V."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from torch import Tensor

import sparse_attn
from benchmarks.harness import Contender, Race, stated_only, timer_for
from benchmarks.prefill import entry, ready
from benchmarks.selection import with_topk
from benchmarks.stated import shape_name
from benchmarks.workload import Prompt
from sparse_attn import Policy

STEM_PREFILL = Path(__file__).parents[1] / "examples/stem_prefill_fp8.mlir"


def _races_on(prompt: Prompt) -> Iterator[Race]:
    batch, options, mask = prompt.batch, prompt.options, prompt.stem_mask()
    race = partial(Race, shape=shape_name(prompt.tokens), timer=timer_for(prompt.device))
    scales = (options[name] for name in ("q_scale", "k_scale", "v_scale"))
    program = ready(sparse_attn.compile(STEM_PREFILL), *batch, prompt.lengths, *scales)
    attend = partial(ready, sparse_attn.paged_prefill, *batch, **options)
    direct = attend(policy=Policy.stem(), num_prompt_tokens=prompt.lengths)
    yield race(
        "FP8 Stem prefill",
        contenders=[
            entry("SparseAttn", prompt, program, mask),
            entry("SparseAttn, direct call", prompt, direct, mask),
            entry("SparseAttn, only attention", prompt, attend(mask=mask), mask),
            entry("hpc-ops FP8, with scoring and selection", prompt, stated_only, mask),
        ],
    )

    score = partial(sparse_attn.stem_scores, *batch, **options)
    expected = with_topk(score() + 0)

    def select() -> Tensor:
        return sparse_attn.stem_tpd(score(), prompt.lengths, prompt.lengths, prompt.lengths)

    def error(found: Tensor) -> float:
        return float((found != expected).sum() / found.numel())

    yield race(
        "FP8 scoring and selection",
        contenders=[
            Contender("SparseAttn", lambda: select, error),
            Contender("hpc-ops FP8 scoring and selection", stated_only, error),
        ],
    )


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or ([2048] if device == "cpu" else [8192, 32768, 131072]):
        yield from _races_on(Prompt(device, tokens, fp8="all"))
