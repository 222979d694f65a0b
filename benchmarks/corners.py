"""Prefill with one thing changed at a time, short prompts, and one of a million tokens."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import sparse_attn
from benchmarks import peers
from benchmarks.harness import Contender, Race, timer_for
from benchmarks.prefill import entry, pytorch, ready
from benchmarks.stated import shape_name
from benchmarks.workload import Prompt, Ragged
from sparse_attn import Policy

# What each changes in the prompt, and in the call.
CHANGES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "usual shape": ({}, {}),
    "f16": ({"dtype": torch.float16}, {}),
    **{f"page {size}": ({"page_size": size}, {}) for size in (1, 8, 24, 256)},
    "token-major": ({"token_major": True}, {}),
    **{
        f"{heads} and {kv_heads} heads": ({"heads": heads, "kv_heads": kv_heads}, {})
        for heads, kv_heads in ((32, 32), (28, 4), (32, 2), (8, 1))
    },
    "ALiBi": ({}, {}),
    "head size 64": ({"head_size": 64}, {}),
    "head size 256": ({"head_size": 256}, {}),
    "block size 64": ({"block_size": 64}, {}),
    "soft cap": ({"softcap": 50}, {}),
    "page 1 in place": ({"page_size": 1}, {"variant": "in_place"}),
    "FP8 cache": ({"fp8": "cache"}, {}),
    "FP8 cache in place": ({"fp8": "cache"}, {"variant": "in_place"}),
    "FP8": ({"fp8": "all"}, {}),
    "FP8 in place": ({"fp8": "all"}, {"variant": "in_place"}),
    "FP8, a scale for each key": ({"fp8": "all", "scale_each_key": True}, {}),
    "FP8, head size 64": ({"fp8": "all", "head_size": 64}, {}),
}


def _on_mask(name: str, prompt: Prompt, **options: Any) -> Contender:
    mask, slopes = prompt.stem_mask(), None
    if name == "ALiBi":
        slopes = torch.logspace(-0.25, -8, prompt.heads, 2, device=prompt.device)
    options |= {**prompt.options, "mask": mask, "alibi_slopes": slopes, "softcap": prompt.softcap}
    call = ready(sparse_attn.paged_prefill, *prompt.batch, **options)
    return entry(f"SparseAttn, {name}", prompt, call, mask, slopes)


def _ragged(device: str, tokens: int) -> Contender:
    """Prompts of up to a quarter of `tokens`, and between them one query on up to half."""
    draw = random.Random(0).randint
    prompts = [
        Prompt(device, draw(1, tokens // 2), 1) if i % 2 else Prompt(device, draw(1, tokens // 4))
        for i in range(64)
    ]
    ragged = Ragged(prompts)
    call = ready(sparse_attn.paged_prefill, *ragged.batch, mask=ragged.mask)
    return Contender("SparseAttn, 64 ragged requests", call, ragged.error, 4e-3, ragged.flops())


def _dense_race(prompt: Prompt) -> Race:
    ours = partial(ready, sparse_attn.paged_prefill, *prompt.batch)
    shape = f"{shape_name(prompt.tokens)}, heads of {prompt.head_size}"
    contenders = [
        entry("SparseAttn", prompt, ours()),
        pytorch(prompt),
        entry("SparseAttn, portable", prompt, ours(variant="portable")),
        entry("FlashAttention 2", prompt, partial(peers.pytorch, prompt, flash=True)),
    ]
    return Race("Dense attention", shape, timer_for(prompt.device), contenders)


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or [1024 if device == "cpu" else 32768]:
        contenders = [
            _on_mask(name, Prompt(device, tokens, **change), **options)
            for name, (change, options) in CHANGES.items()
        ]
        chunk = Prompt(device, 4 * tokens - 37, tokens // 4)
        contenders += [_on_mask("an unaligned last chunk", chunk), _ragged(device, tokens)]
        yield Race("Attention on Stem's mask", shape_name(tokens), timer_for(device), contenders)

    for tokens in sizes or [512, 1024, 2048, 4096, 16384]:
        yield _dense_race(Prompt(device, tokens))
    for head_size in (64, 256):
        yield _dense_race(Prompt(device, sizes[-1] if sizes else 16384, head_size=head_size))


def long_races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or [4096 if device == "cpu" else 2**20]:
        for name in "bf16", "FP8":
            prompt = Prompt(device, tokens, fp8="all" if name == "FP8" else "")
            stem = {"policy": Policy.stem(), "num_prompt_tokens": prompt.lengths}
            call = ready(sparse_attn.paged_prefill, *prompt.batch, **stem, **prompt.options)
            ours = entry("SparseAttn", prompt, call, prompt.stem_mask())
            yield Race(f"Stem prefill in {name}", shape_name(tokens), timer_for(device), [ours])
