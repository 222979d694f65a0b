"""Inputs of DeepSeek sparse attention, and its two steps in float64."""

import torch
from torch import Tensor

E4M3 = torch.float8_e4m3fn


def pack_slots(slots: Tensor) -> Tensor:
    """From [slots, 576] to the 656 bytes of each FP8 slot."""
    groups = slots[:, :512].float().unflatten(1, (4, 128))
    scales = groups.abs().amax(2) / 448
    codes = (groups / scales[..., None]).nan_to_num().to(E4M3).flatten(1)
    parts = codes, scales, slots[:, 512:].bfloat16()
    return torch.cat([part.contiguous().view(torch.uint8) for part in parts], 1)


def unpack_slots(slots: Tensor) -> Tensor:
    if slots.dtype == torch.bfloat16:
        return slots.double()
    codes, scales, rope = (part.contiguous() for part in slots.split([512, 16, 128], -1))
    scales = scales.view(torch.float32).double().repeat_interleave(128, -1)
    return torch.cat([codes.view(E4M3).double() * scales, rope.view(torch.bfloat16).double()], -1)


def exact_mla(q: Tensor, pool: Tensor, indices: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    padding = indices < 0
    slots = unpack_slots(pool[indices.clamp(min=0).long()]).masked_fill(padding[..., None], 0)
    logits = (q.double() @ slots.mT * scale).masked_fill(padding[:, None], -torch.inf)
    weights = logits.softmax(-1).masked_fill(padding[:, None], 0)
    return weights @ slots[..., :512], logits.logsumexp(-1)


def exact_scores(
    q: Tensor, k_cache: Tensor, k_scale: Tensor, weights: Tensor, table: Tensor, keys: int
) -> Tensor:
    """For the tokens of one request, on its first `keys` whatever their positions."""
    pages = table[: -(-keys // k_cache.size(1))].long()
    own = k_cache.view(torch.uint8)[pages].view(E4M3).flatten(0, 1)[:keys].double()
    sums = torch.einsum("th,thj->tj", weights.double(), (q.double() @ own.T).relu())
    return sums * k_scale[pages].flatten()[:keys]


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.double() - expected).norm() / expected.double().norm().clamp(min=1e-300))
