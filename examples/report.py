"""Runs stem_prefill.mlir on one whole prompt, and compares it with dense attention."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

EXAMPLES = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", help="from synthetic_qkv.py or capture_qkv.py")
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--sparse-run", default=EXAMPLES.parent / "build/bin/sparse-run")
    args = parser.parse_args()

    def run(program: str, *flags: str) -> tuple[dict[str, NDArray[np.generic]], str]:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder) / "output.safetensors"
            command = [args.sparse_run, EXAMPLES / program, *flags]
            command += ["--input", args.input, "--output", output]
            command += ["--device", args.device] if args.device else []
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
            if done.returncode:
                sys.exit(done.returncode)
            return load_file(output), done.stdout

    sparse, timing = run("stem_prefill.mlir", "--benchmark")
    audit, _ = run("stem_audit.mlir")
    out, dense = sparse["out"].astype(np.float64), audit["dense"].astype(np.float64)
    kept = np.tril(audit["mask"])
    visible = np.tril(np.ones_like(kept))
    print(f"tokens: {len(out)}")
    print(f"blocks kept: {kept.sum() / visible.sum():.1%}")
    print(f"error against dense: {np.linalg.norm(out - dense) / np.linalg.norm(dense):.2%}")
    print(timing, end="")


if __name__ == "__main__":
    main()
