"""Prefill of one prompt: 32 and 8 heads of 128 in bf16, on shuffled pages of 16."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import sparse_attn
from benchmarks import peers
from benchmarks.harness import Call, Contender, Race, timer_for
from benchmarks.stated import shape_name
from benchmarks.workload import Prompt
from sparse_attn import Policy

ATTENTION = Path(__file__).parent / "attention.mlir"
STEM_PREFILL = Path(__file__).parents[1] / "examples/stem_prefill.mlir"


def _entry(
    name: str,
    prompt: Prompt,
    prepare: Callable[[], Call],
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
) -> Contender:
    tolerance = 7e-2 if "FP8" in name else 6e-4 if prompt.dtype == torch.float16 else 4e-3
    error = partial(prompt.error, mask=mask, slopes=slopes)
    return Contender(name, prepare, error, tolerance, prompt.flops(mask))


def _ready(function: Callable[..., Any], *operands: Any, **options: Any) -> Callable[[], Call]:
    return lambda: partial(function, *operands, **options)


def _pytorch(prompt: Prompt) -> Contender:
    name = "PyTorch, dense" if prompt.device == "cpu" else "cuDNN, dense"
    return _entry(name, prompt, partial(peers.pytorch, prompt))


def _races_on(prompt: Prompt) -> Iterator[Race]:
    batch, mask = prompt.batch, prompt.stem_mask()
    race = partial(Race, shape=shape_name(prompt.tokens), timer=timer_for(prompt.device))
    on_gpu = prompt.device != "cpu"

    stem = {"policy": Policy.stem(), "num_prompt_tokens": prompt.lengths}
    program = _ready(sparse_attn.compile(STEM_PREFILL), *batch, prompt.lengths)
    direct = _ready(sparse_attn.paged_prefill, *batch, **stem)
    yield race(
        "Stem prefill with scoring and selection",
        contenders=[
            _entry("SparseAttn", prompt, program, mask),
            _entry("SparseAttn, direct call", prompt, direct, mask),
            _pytorch(prompt),
        ],
    )

    masked = _ready(sparse_attn.compile(ATTENTION, entry="masked"), *batch, mask)
    sparse_peers = {"FlexAttention, unpaged": peers.flex, "hpc-ops FP8, page 64": peers.hpc_ops}
    contenders = [_entry("SparseAttn", prompt, masked, mask)]
    for name, peer in sparse_peers.items() if on_gpu else []:
        contenders.append(_entry(name, prompt, partial(peer, prompt, mask), mask))
    yield race("Attention on the same mask", contenders=contenders)

    dense = _ready(sparse_attn.compile(ATTENTION, entry="dense"), *batch)
    dense_peers = {
        "FlashAttention 3, unpaged": peers.flash_attention_3,
        "FlashAttention 3, page 16": peers.flash_attention_3_paged,
        "FlashInfer, page 16": peers.flashinfer_paged,
    }
    contenders = [_entry("SparseAttn", prompt, dense), _pytorch(prompt)]
    for name, dense_peer in dense_peers.items() if on_gpu else []:
        contenders.append(_entry(name, prompt, partial(dense_peer, prompt)))
    yield race("Dense attention", contenders=contenders)


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or ([2048] if device == "cpu" else [8192, 32768, 131072]):
        yield from _races_on(Prompt(device, tokens))


def corner_races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    """The usual shape with one thing changed at a time, and short prompts."""
    changes: dict[str, dict[str, Any]] = {
        "usual shape": {},
        "f16": {"dtype": torch.float16},
        "ALiBi": {},
        "head size 64": {"head_size": 64},
        "28 and 4 heads": {"heads": 28, "kv_heads": 4},
        **{f"page {size}": {"page_size": size} for size in (1, 8, 24, 256)},
    }
    for tokens in sizes or [1024 if device == "cpu" else 32768]:
        race = Race("Attention on Stem's mask", shape_name(tokens), timer_for(device))
        for name, change in changes.items():
            prompt = Prompt(device, tokens, **change)
            mask = prompt.stem_mask()
            slopes = torch.logspace(-0.25, -8, 32, 2, device=device) if name == "ALiBi" else None
            call = _ready(sparse_attn.paged_prefill, *prompt.batch, mask=mask, alibi_slopes=slopes)
            race.contenders.append(_entry(f"SparseAttn, {name}", prompt, call, mask, slopes))
        yield race

    for tokens in sizes or [512, 1024, 2048, 4096]:
        prompt = Prompt(device, tokens)
        ours = _entry("SparseAttn", prompt, _ready(sparse_attn.paged_prefill, *prompt.batch))
        yield Race(
            "Dense attention", shape_name(tokens), timer_for(device), [ours, _pytorch(prompt)]
        )
