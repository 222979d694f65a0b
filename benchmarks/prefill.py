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


def entry(
    name: str,
    prompt: Prompt,
    prepare: Callable[[], Call],
    mask: Tensor | None = None,
    slopes: Tensor | None = None,
) -> Contender:
    tolerance = 6e-4 if prompt.dtype == torch.float16 else 4e-3
    if prompt.fp8 == "all":
        tolerance = 3.3e-2
    elif "hpc-ops" in name:  # It rounds its inputs too.
        tolerance = 7e-2
    error = partial(prompt.error, mask=mask, slopes=slopes)
    return Contender(name, prepare, error, tolerance, prompt.flops(mask))


def ready(function: Callable[..., Any], *operands: Any, **options: Any) -> Callable[[], Call]:
    return lambda: partial(function, *operands, **options)


def pytorch(prompt: Prompt) -> Contender:
    name = "PyTorch, dense" if prompt.device == "cpu" else "cuDNN, dense"
    return entry(name, prompt, partial(peers.pytorch, prompt))


def _races_on(prompt: Prompt) -> Iterator[Race]:
    batch, mask = prompt.batch, prompt.stem_mask()
    race = partial(Race, shape=shape_name(prompt.tokens), timer=timer_for(prompt.device))
    on_gpu = prompt.device != "cpu"

    stem = {"policy": Policy.stem(), "num_prompt_tokens": prompt.lengths}
    program = ready(sparse_attn.compile(STEM_PREFILL), *batch, prompt.lengths)
    direct = ready(sparse_attn.paged_prefill, *batch, **stem)
    yield race(
        "Stem prefill with scoring and selection",
        contenders=[
            entry("SparseAttn", prompt, program, mask),
            entry("SparseAttn, direct call", prompt, direct, mask),
            pytorch(prompt),
        ],
    )

    masked = ready(sparse_attn.compile(ATTENTION, entry="masked"), *batch, mask)
    sparse_peers = {"FlexAttention, unpaged": peers.flex, "hpc-ops FP8, page 64": peers.hpc_ops}
    contenders = [entry("SparseAttn", prompt, masked, mask)]
    for name, peer in sparse_peers.items() if on_gpu else []:
        contenders.append(entry(name, prompt, partial(peer, prompt, mask), mask))
    yield race("Attention on the same mask", contenders=contenders)

    dense = ready(sparse_attn.compile(ATTENTION, entry="dense"), *batch)
    dense_peers = {
        "FlashAttention 3, unpaged": peers.flash_attention_3,
        "FlashAttention 3, page 16": peers.flash_attention_3_paged,
        "FlashInfer, page 16": peers.flashinfer_paged,
    }
    contenders = [entry("SparseAttn", prompt, dense), pytorch(prompt)]
    for name, dense_peer in dense_peers.items() if on_gpu else []:
        contenders.append(entry(name, prompt, partial(dense_peer, prompt)))
    yield race("Dense attention", contenders=contenders)


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for tokens in sizes or ([2048] if device == "cpu" else [8192, 32768, 131072]):
        yield from _races_on(Prompt(device, tokens))
