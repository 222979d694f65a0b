"""Prints a step of windowed decode as JAX lowers it, in the generic form that SparseAttn reads."""

from typing import Any

import jax
import jax.numpy as jnp


def step(q: Any, k: Any, v: Any, k_cache: Any, v_cache: Any, tables: Any, lens: Any) -> Any:
    append = jax.ffi.ffi_call(
        "sparse_attn.append_kv_cache", (k_cache, v_cache), input_output_aliases={0: 0, 1: 1}
    )
    k_cache, v_cache = append(k_cache, v_cache, tables, lens, k, v)
    attend: Any = jax.ffi.ffi_call("sparse_attn.paged_decode", q)
    options = {"policy": "first = 1, window = 2", "block_size": 16, "scale": 0.25}
    return attend(q, k_cache, v_cache, tables, lens, **options), k_cache, v_cache


def export(function: Any, *arguments: Any) -> str:
    module: Any = jax.jit(function).lower(*arguments).compiler_ir()
    return str(module.operation.get_asm(print_generic_op_form=True))


if __name__ == "__main__":
    q, new, cache = (
        jax.ShapeDtypeStruct(shape, jnp.bfloat16)
        for shape in [(2, 4, 64), (2, 1, 64), (16, 1, 16, 64)]
    )
    tables, lens = (jax.ShapeDtypeStruct(shape, jnp.int32) for shape in [(2, 8), (2,)])
    print(export(step, q, new, new, cache, cache, tables, lens))
