"""The structs that a compiled entry takes, for NumPy arrays on the CPU."""

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_int32, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np

_CPU = (1, 0)
_TYPE_CODES = {"int32": 0, "uint8": 1, "bfloat16": 4}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_long)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_int32 * 2),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("workspace_offset", c_size_t),
        ("workspace_needed", c_void_p),
        ("num_threads", c_int32),
        ("validate", c_bool),
    )

    @staticmethod
    def on_cpu() -> "Context":
        return Context(ctypes.sizeof(Context), _CPU, num_threads=1)

    def provide(self, size: int) -> Any:
        """The caller keeps the workspace alive."""
        workspace = np.empty(size, np.uint8)
        self.workspace, self.workspace_bytes = workspace.ctypes.data, size
        return workspace


def describe(arrays: Sequence[Any]) -> Any:
    """The caller keeps the arrays alive."""
    tensors = [
        Tensor(
            x.ctypes.data,
            _CPU,
            x.ndim,
            _TYPE_CODES[x.dtype.name],
            8 * x.itemsize,
            1,
            x.ctypes.shape,
        )
        for x in arrays
    ]
    return (Tensor * len(tensors))(*tensors)
