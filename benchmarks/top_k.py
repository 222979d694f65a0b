"""Top-k per row in a buffer 262,144 wide: twenty calls in one CUDA graph, over several inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

import sparse_attn
from benchmarks.harness import Call, Contender, Race, graph_timer, stated_only, timer_for
from benchmarks.stated import TOP_K_PEERS, shape_name

WIDTH = 2**18
# Rows, and their length in units of 1,024.
SHAPES = [(8, 2), (8, 8), (1, 32), (1, 128), (8, 32), (8, 128)]
SHAPES += [(64, 8), (64, 32), (64, 128), (256, 32), (256, 128), (4096, 32)]
FILLS: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": Tensor.normal_,
    "uniform": Tensor.uniform_,
    "crowded": lambda x: x.uniform_(1, 1.01),
    "all equal": lambda x: x.fill_(0.5),
}


@dataclass
class Scores:
    device: str
    lengths: list[int]
    k: int = 2048
    fill: str = "normal"
    dtype: torch.dtype = torch.float32
    width: int = WIDTH

    def __post_init__(self) -> None:
        rows, self.longest = len(self.lengths), max(self.lengths)
        self.k = min(self.k, min(self.lengths))
        self.seq_lens = torch.tensor(self.lengths, dtype=torch.int32, device=self.device)
        copies = 20 if rows < 256 else 4 if rows < 4096 else 1
        width = self.longest if self.device == "cpu" else max(self.width, self.longest)
        self.inputs = torch.empty(copies, rows, width, dtype=self.dtype, device=self.device)
        FILLS[self.fill](self.inputs[..., : self.longest])

    def error(self, indices: Tensor, exact_ties: bool = True) -> float:
        """The share of entries that differ from a stable sort, in up to 64 rows."""
        some = slice(None, None, -(-len(self.lengths) // 64))
        logits = self.inputs[0, some, : self.longest].float()
        outside = torch.arange(self.longest, device=self.device) >= self.seq_lens[some, None]
        best = logits.masked_fill(outside, -torch.inf).sort(descending=True, stable=True)
        expected, found = best.indices[:, : self.k], indices[some].long()
        if not exact_ties:
            expected, found = logits.gather(1, expected), logits.gather(1, found)
        return float((found.sort().values != expected.sort().values).float().mean())

    def contender(self, name: str, find: Callable[[], Callable[[Tensor], Any]]) -> Contender:
        def prepare() -> Call:
            op, logits = find(), cycle(self.inputs)
            return lambda: op(next(logits))

        error = partial(self.error, exact_ties=name.startswith("SparseAttn"))
        moved = sum(self.lengths) * self.dtype.itemsize + 4 * self.k * len(self.lengths)
        return Contender(name, prepare, error, bytes=moved)

    def ours(self, label: str = "", hint: bool = True, order: Any = "any") -> Contender:
        options = {"k": self.k, "order": order, "max_seqlen": self.longest if hint else None}
        op = partial(sparse_attn.top_k_per_row_decode, seq_lens=self.seq_lens, **options)
        return self.contender(f"SparseAttn, {label}".rstrip(", "), lambda: op)

    def peers(self) -> list[Contender]:
        def flashinfer() -> Callable[[Tensor], Tensor]:
            from flashinfer import top_k_ragged_transform

            zeros = torch.zeros_like(self.seq_lens)
            return lambda logits: top_k_ragged_transform(logits, zeros, self.seq_lens, self.k)

        def topk(logits: Tensor) -> Tensor:
            return logits[:, : self.longest].topk(self.k, sorted=False).indices

        finders = flashinfer, stated_only, stated_only
        return [
            *map(self.contender, TOP_K_PEERS, finders),
            self.contender("torch.topk", lambda: topk),
        ]


def _race(title: str, device: str, rows: int, length: int, contenders: list[Contender]) -> Race:
    return Race(title, f"{rows} x {shape_name(length)}", timer_for(device, graph_timer), contenders)


def _shapes(sizes: list[int] | None, usual: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(8, n) for n in sizes] if sizes else [(rows, n * 1024) for rows, n in usual]


def races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    for rows, length in _shapes(sizes, SHAPES):
        scores = Scores(device, [length] * rows, 1024 if rows == 8 and length <= 8192 else 2048)
        ours = scores.ours(), scores.ours("ascending", order="ascending")
        contenders = [*ours, scores.ours("no hint", hint=False), *scores.peers()]
        yield _race("Normal f32 scores", device, rows, length, contenders)


def corner_races(device: str, sizes: list[int] | None) -> Iterator[Race]:
    changes: dict[str, dict[str, Any]] = {
        **{fill: {"fill": fill} for fill in FILLS},
        **{f"k = {k}": {"k": k} for k in (64, 512, 4096)},
        "bf16": {"dtype": torch.bfloat16},
    }
    for rows, length in _shapes(sizes, [(8, 8), (1, 128), (64, 32), (256, 128), (4, 1024)]):
        contenders = [
            Scores(device, [length] * rows, **change).ours(name) for name, change in changes.items()
        ]
        yield _race("One thing changed", device, rows, length, contenders)

    padding = [
        Scores(device, [2048] * 8, 1024, width=width).ours(name, hint=False)
        for name, width in (("tight buffer", 2048), ("wide buffer", WIDTH))
    ]
    yield _race("No hint", device, 8, 2048, padding)

    longest = sizes[-1] if sizes else WIDTH
    short, long = [1024, 2048, 4096, 8192] * 15, [longest // 4, longest // 2, longest, longest]
    parts = {"mixed": short + long, "its long rows": long, "its short rows": short}
    contenders = [
        Scores(device, lengths, 512).ours(name, hint=name != "mixed")
        for name, lengths in parts.items()
    ]
    yield _race("A mixed batch", device, 64, longest, contenders)
