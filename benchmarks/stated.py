"""Times of peers that few machines have installed, which stand in when one is absent.

They were taken on 2027-01-02 with CUDA 13.0 and PyTorch 2.11, from the peers' sources of July and
August 2026, on the shapes and by the methods of these suites.
"""

_CARDS = ("NVIDIA H100 80GB HBM3", "NVIDIA H200")
_SHAPES = ("8K", "32K", "128K", "1M")

# For each shape, the milliseconds on each card.
_MILLISECONDS = {
    "FlashAttention 3, unpaged": [(0.84, 1.01), (12.7, 11.5), (200, 209)],
    "FlashAttention 3, page 16": [(0.97, 0.97), (14.4, 15.0), (234, 239)],
    "hpc-ops FP8, page 64": [(0.93, 0.93), (6.36, 6.58), (67.3, 65.2)],
    "hpc-ops stem_tpd": [(0.0116, 0.0118), (0.0309, 0.0308), (0.120, 0.126), (1.18, 1.20)],
}


def stated_milliseconds(card: str, peer: str, shape: str) -> float | None:
    times = dict(zip(_SHAPES, _MILLISECONDS.get(peer, []), strict=False)).get(shape)
    return times[_CARDS.index(card)] if times and card in _CARDS else None


def shape_name(tokens: int) -> str:
    for unit, suffix in ((2**20, "M"), (2**10, "K")):
        if tokens % unit == 0:
            return f"{tokens // unit}{suffix}"
    return str(tokens)
