"""The host's time for one call from Python, on a prompt so short that the device keeps up."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sparse_attn
from benchmarks.decode import QUEST_DECODE
from benchmarks.harness import Contender, Race, host_timer
from benchmarks.paged import Caches
from benchmarks.prefill import STEM_PREFILL
from benchmarks.selection import with_topk
from benchmarks.stated import shape_name
from benchmarks.top_k import Scores
from benchmarks.workload import Prompt
from sparse_attn import Policy


def _race_on(prompt: Prompt) -> Race:
    batch, lengths = prompt.batch, prompt.lengths
    scores, mask, out = sparse_attn.stem_scores(*batch), prompt.stem_mask(), prompt.q.clone()
    on_cpu = sparse_attn.stem_scores(*(x.cpu() for x in batch)).float().tril()
    policy = Policy.first(1) | Policy.window(prompt.tokens)
    stem = {"policy": Policy.stem(), "num_prompt_tokens": lengths}

    def mask_error(found: Tensor) -> float:
        return float((found != with_topk(scores)).sum())

    def score_error(found: Tensor) -> float:
        return float((found.cpu().tril() - on_cpu).norm() / on_cpu.norm())

    def entry(name: str, error: Callable[[Tensor], float], call: "partial[Any]") -> Contender:
        return Contender(f"SparseAttn, {name}", lambda: call, error, 4e-3)

    attend = partial(sparse_attn.paged_prefill, *batch)
    best = Scores(prompt.device, [2048] * 8, 1024)
    stem_error = partial(prompt.error, mask=mask)
    program = sparse_attn.compile(STEM_PREFILL)
    caches = Caches(prompt.device, [prompt.tokens])
    layer, paging = caches.layers[0], (caches.tables, caches.seq_lens, caches.offsets)
    new = (cache[caches.tables[:, -1], :, -1] for cache in layer[:2])
    decode = partial(sparse_attn.paged_decode, caches.q, layer.k, layer.v, *paging)
    step = partial(sparse_attn.compile(QUEST_DECODE), caches.q, *new, *layer, *paging)
    contenders = [
        entry("paged_prefill", prompt.error, attend),
        entry("paged_prefill with out", prompt.error, partial(attend, out=out)),
        entry("paged_prefill with a mask", stem_error, partial(attend, mask=mask)),
        entry("paged_prefill with a window", prompt.error, partial(attend, policy=policy)),
        entry(
            "stem_tpd", mask_error, partial(sparse_attn.stem_tpd, scores, lengths, lengths, lengths)
        ),
        entry(
            "top_k_per_row_decode",
            best.error,
            partial(sparse_attn.top_k_per_row_decode, best.inputs[0], best.seq_lens, best.k),
        ),
        entry("stem_scores", score_error, partial(sparse_attn.stem_scores, *batch)),
        entry("paged_prefill with Stem", stem_error, partial(attend, **stem)),
        entry("compiled Stem program", stem_error, partial(program, *batch, lengths)),
        entry("paged_decode", caches.error, decode),
        entry("compiled Quest step", caches.error, step),
        # Hosts differ by half or more, so here is the least that PyTorch itself takes.
        Contender("torch.neg", lambda: prompt.q.neg, lambda x: float((x + prompt.q).norm())),
    ]
    calls = 1 if torch.device(prompt.device).type == "cpu" else 100
    return Race(
        "Host time", shape_name(prompt.tokens), partial(host_timer, calls=calls), contenders
    )


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or [256]:
        yield _race_on(Prompt(device, tokens))
