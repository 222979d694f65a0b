"""Saves made-up Q, K and V, in which each passage attends to those on its topic."""

import argparse
from pathlib import Path

import numpy as np
from paged_file import Floats, save_paged

HEAD_SIZE = 128
PASSAGE_TOKENS = 200
TOPICS = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tokens", type=int, default=32768)
    parser.add_argument("--heads", type=int, default=2)
    parser.add_argument("--kv-heads", type=int, default=1)
    args = parser.parse_args()

    random = np.random.default_rng(0)

    def normal(count: int, heads: int) -> Floats:
        return random.standard_normal((count, heads, HEAD_SIZE), np.float32)

    passages = random.integers(TOPICS, size=args.tokens // PASSAGE_TOKENS + 1)
    topic = 0.8 * normal(TOPICS, 1)[passages.repeat(PASSAGE_TOKENS)[: args.tokens]]
    q = topic + normal(args.tokens, args.heads)
    k = topic + normal(args.tokens, args.kv_heads)
    v = topic + normal(args.tokens, args.kv_heads)
    save_paged(args.output, q, k, v)


if __name__ == "__main__":
    main()
