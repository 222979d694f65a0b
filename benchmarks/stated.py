"""Times of peers that few machines have installed, which stand in when one is absent.

They were taken on 2027-01-02 with CUDA 13.0 and PyTorch 2.11, from the peers' sources of July and
August 2026 (FlashMLA's of April), on the shapes and by the methods of these suites.
"""

_CARDS = ("NVIDIA H100 80GB HBM3", "NVIDIA H200")
_SHAPES = ("8K", "32K", "128K", "1M")

# For each shape, the milliseconds on each card.
_MILLISECONDS: dict[str, list[tuple[float, float] | None]] = {
    "FlashAttention 3, unpaged": [(0.84, 1.01), (12.7, 11.5), (200, 209)],
    "FlashAttention 3, page 16": [(0.97, 0.97), (14.4, 15.0), (234, 239)],
    "hpc-ops FP8, page 64": [(0.93, 0.93), (6.36, 6.58), (67.3, 65.2)],
    "hpc-ops FP8, with scoring and selection": [(1.08, 1.09), (6.60, 6.83), (67.2, 66.8)],
    "hpc-ops FP8 scoring and selection": [(0.165, 0.144), (0.266, 0.248), (1.052, 0.950)],
    "hpc-ops stem_tpd": [(0.0116, 0.0118), (0.0309, 0.0308), (0.120, 0.126), (1.18, 1.20)],
    "FlashMLA, 128 heads": [None, (3.78, 3.71), (4.30, 4.14)],
    "FlashMLA, 64 heads": [None, (2.18, 2.26), (3.02, 2.38)],
}

# For each shape of top-k, the microseconds of these peers on each card.
TOP_K_PEERS = ("FlashInfer, exact", "Fastest, exact or not", "FlashInfer, ascending")
_TOP_K_MICROSECONDS: dict[str, list[tuple[float, float]]] = {
    "8 x 2K": [(5.8, 5.9), (3.1, 3.0), (10.8, 10.9)],
    "8 x 8K": [(10.2, 10.4), (4.9, 4.9), (14.5, 14.6)],
    "1 x 32K": [(14.3, 11.1), (11.2, 10.0), (25.5, 25.5)],
    "1 x 128K": [(16.7, 13.5), (11.9, 11.6), (54.0, 54.3)],
    "8 x 32K": [(14.5, 11.3), (11.4, 10.4), (26.1, 26.3)],
    "8 x 128K": [(18.2, 15.1), (13.3, 12.9), (58.2, 58.7)],
    "64 x 8K": [(10.6, 10.5), (5.6, 5.5), (18.2, 18.4)],
    "64 x 32K": [(21.7, 21.6), (16.2, 16.5), (29.4, 29.2)],
    "64 x 128K": [(50.4, 42.6), (38.9, 36.3), (66.5, 62.5)],
    "256 x 32K": [(39.9, 35.9), (29.1, 26.0), (57.3, 54.9)],
    "256 x 128K": [(100, 80.1), (96.4, 70.3), (152, 138)],
    "4096 x 32K": [(463, 450), (305, 285), (751, 738)],
}

DECODE_PEERS = ("FlashAttention 3 decode, page 16", "hpc-ops decode, page 64")
_DECODE_MICROSECONDS: dict[str, list[tuple[float, float]]] = {
    "1 x 4K": [(19.7, 22.7), (15.8, 14.6)],
    "8 x 4K": [(57.1, 46.1), (56.4, 43.3)],
    "64 x 4K": [(366, 290), (367, 257)],
    "1 x 128K": [(191, 144), (184, 129)],
    "8 x 128K": [(1429, 1239), (1408, 954)],
}


def stated_milliseconds(card: str, peer: str, shape: str) -> float | None:
    for peers, table in (TOP_K_PEERS, _TOP_K_MICROSECONDS), (DECODE_PEERS, _DECODE_MICROSECONDS):
        if card in _CARDS and peer in peers and shape in table:
            return table[shape][peers.index(peer)][_CARDS.index(card)] / 1e3
    times = dict(zip(_SHAPES, _MILLISECONDS.get(peer, []), strict=False)).get(shape)
    return times[_CARDS.index(card)] if times and card in _CARDS else None


def shape_name(tokens: int) -> str:
    for unit, suffix in ((2**20, "M"), (2**10, "K")):
        if tokens % unit == 0:
            return f"{tokens // unit}{suffix}"
    return str(tokens)
