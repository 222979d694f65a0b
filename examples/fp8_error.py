"""Compares the error of FP8 prefill with that of only rounding the softmax's weights to e4m3.

Takes files from capture_qkv.py. Both errors are against float64 on the same e4m3 inputs.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

import sparse_attn


def quantize(x: Tensor, shared: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(shared, keepdim=True).clamp(min=1e-30) / 448
    return (x / scale).to(torch.float8_e4m3fn), scale


def report(path: Path, device: str) -> None:
    given = load_file(path, device)
    q, q_scale = quantize(given["q"], (2,))
    (k, k_scale), (v, v_scale) = (quantize(given[x], (0, 2, 3)) for x in ("k_cache", "v_cache"))
    table = given["block_tables"]
    found = sparse_attn.paged_prefill(
        *(q, k, v, table, given["seq_lens"], given["cu_seqlens_q"]),
        q_scale=q_scale[..., 0],
        k_scale=k_scale.flatten(),
        v_scale=v_scale.flatten(),
        out_dtype=torch.float16,
    )
    assert isinstance(found, Tensor)

    tokens, heads, head_size = q.shape
    keys, values = ((x.double() * s)[table[0]] for x, s in ((k, k_scale), (v, v_scale)))
    future = torch.ones(tokens, tokens, dtype=torch.bool, device=device).triu(1)
    squares = torch.zeros(3, dtype=torch.float64, device=device)
    for head in range(heads):
        kv_head = head // (heads // k.size(1))
        own_keys, own_values = (x[:, kv_head].flatten(0, 1)[:tokens] for x in (keys, values))
        logits = (q[:, head].double() * q_scale[:, head]) @ own_keys.T * head_size**-0.5
        weights = logits.masked_fill_(future, -torch.inf).softmax(-1)
        exact = weights @ own_values
        # Each row's largest weight is exact, and the sum is that of the rounded ones.
        rounded = quantize(weights, (1,))[0].double()
        reference = rounded @ own_values / rounded.sum(1, keepdim=True)
        differences = exact, found[:, head] - exact, reference - exact
        squares += torch.stack([x.square().sum() for x in differences])
    ours, least = (squares[1:] / squares[0]).sqrt().tolist()
    print(f"{path.name}: error {ours:.3%}, of rounding alone {least:.3%}, ratio {ours / least:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+")
    for path in parser.parse_args().inputs:
        report(path, "cuda" if torch.cuda.is_available() else "cpu")


if __name__ == "__main__":
    main()
