"""Passes PyTorch tensors to the C ABI through DLPack. The runtime checks them."""

cimport cython
from cython.operator cimport dereference
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t, uintptr_t
from libc.string cimport memset
from libcpp.deque cimport deque
from libcpp.memory cimport unique_ptr
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector
from runtime cimport *

import torch

from sparse_attn._policy import RULE_LENGTH, RuleKind

cdef object to_dlpack = torch.utils.dlpack.to_dlpack
cdef object PlainTensor = torch.Tensor
cdef object dispatch_modes = torch._C._len_torch_dispatch_stack
cdef object is_tracing = torch._C._is_tracing
# The public wrappers of these take longer than all the rest of a call. A PyTorch
# without CUDA lacks them.
cdef object current_device = getattr(torch._C, "_cuda_getDevice", None)
cdef object current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
cdef object raw_alloc = getattr(torch._C, "_cuda_cudaCachingAllocator_raw_alloc", None)
cdef object raw_delete = getattr(torch._C, "_cuda_cudaCachingAllocator_raw_delete", None)

ctypedef SparseAttnStatus (*Op)(const SparseAttnContext *, const void *) noexcept nogil

# The start of DLPack 1's DLPackExchangeAPI, which describes a tensor with no capsule.
cdef struct Exchange:
    uint32_t major, minor
    void *unused[4]
    int (*describe)(PyObject *, DLTensor *) except -1

cdef const Exchange *exchange = NULL
if hasattr(PlainTensor, "__dlpack_c_exchange_api__"):  # From PyTorch 2.10.
    exchange = <Exchange *>PyCapsule_GetPointer(
        PlainTensor.__dlpack_c_exchange_api__, "dlpack_exchange_api")
    if exchange.major != 1 or exchange.describe == NULL:
        exchange = NULL


cdef int check(SparseAttnStatus status) except -1:
    if status == SparseAttnSuccess:
        return 0
    message = sparseAttnLastError().decode("utf8", "replace")
    if status == SparseAttnInvalidType:
        raise TypeError(message)
    raise (RuntimeError if status == SparseAttnDeviceError else ValueError)(message)


cdef size_t query_workspace(DLDevice device, Op op, const void *args) except? -1:
    cdef SparseAttnContext context = sparseAttnContextDefaults(device)
    context.workspace_needed = &context.workspace_bytes
    check(op(&context, args))
    return context.workspace_bytes


@cython.final
cdef class Call:
    """Describes tensors that its caller keeps alive, and runs on the device of the first."""

    cdef list capsules
    cdef deque[DLTensor] tensors
    cdef deque[int64_t] integers
    cdef object first
    cdef DLDevice device

    cdef Tensor borrow(self, str name, tensor) except? NULL:
        if tensor is None:
            return NULL
        if not PyObject_TypeCheck(tensor, <PyTypeObject *>PlainTensor):
            raise TypeError(f"'{name}' must be a tensor, but is a {type(tensor).__name__}")
        self.tensors.resize(self.tensors.size() + 1)
        cdef DLTensor *borrowed = &self.tensors.back()
        try:
            if exchange:
                exchange.describe(<PyObject *>tensor, borrowed)
            else:
                capsule = to_dlpack(tensor)
                self.capsules = [capsule, self.capsules]
                # A DLManagedTensor starts with its DLTensor.
                borrowed = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
        except Exception as error:
            raise ValueError(f"'{name}' must be a dense tensor on cpu or cuda") from error
        if self.first is None:
            self.first = tensor
            self.device = borrowed.device
        return borrowed

    cdef DLTensor describe_integer(self, const Parameter &parameter, value) except *:
        cdef DLTensor tensor
        memset(&tensor, 0, sizeof(tensor))
        self.integers.push_back(integer(parameter.name.decode(), value))
        tensor.data, tensor.dtype = &self.integers.back(), parameter.type
        tensor.device.device_type = kDLCPU
        return tensor

    cdef int run(self, Op op, const void *args, bint validate) except -1:
        return self.launch(op, args, validate, query_workspace(self.device, op, args))

    cdef int launch(self, Op op, const void *args, bint validate, size_t workspace_bytes) except -1:
        cdef SparseAttnContext context = sparseAttnContextDefaults(self.device)
        cdef SparseAttnStatus status
        context.validate, context.workspace_bytes = validate, workspace_bytes

        # PyTorch's allocator orders its reuse on the stream, and in a graph. Its raw
        # form is cheaper than a tensor, but serves only the current device.
        raw = None
        if self.device.device_type == kDLCUDA:
            stream = current_stream(self.device.device_id)
            context.stream = <void *><uintptr_t>stream
            if current_device() == self.device.device_id:
                address = raw = raw_alloc(context.workspace_bytes, stream)
        else:
            context.num_threads = torch.get_num_threads()
        if raw is None:
            workspace = torch.empty(
                context.workspace_bytes, dtype=torch.uint8, device=self.first.device)
            address = workspace.data_ptr()
        context.workspace = <void *><uintptr_t>address
        with nogil:
            status = op(&context, args)
        if raw:
            raw_delete(raw)
        return check(status)


def is_watched(tuple values):
    """Whether a tracer, a tensor subclass or autograd must see a call with these."""
    for value in values:
        if type(value) is PlainTensor:
            if value.requires_grad:
                return True
        elif PyObject_TypeCheck(value, <PyTypeObject *>PlainTensor):
            return True
        elif type(value) is list and is_watched(tuple(value)):
            return True
    return dispatch_modes() > 0 or is_tracing()


cdef int32_t integer(str name, value) except? -1:
    cdef int32_t result
    try:
        result = PyNumber_Index(value)
    except TypeError:
        raise TypeError(f"'{name}' must be an integer, but is {value!r}") from None
    except OverflowError:
        raise ValueError(f"'{name}' must fit in 32 bits, but is {value}") from None
    return result


cdef int64_t bound(str name, value) except? -1:
    return SPARSE_ATTN_NO_BOUND if value is None else integer(name, value)


cdef int32_t optional_size(str name, value) except? -1:
    """The runtime reads 0 as an option that is left out."""
    if value is not None and integer(name, value) == 0:
        raise ValueError(f"'{name}' must be at least 1, but is 0")
    return 0 if value is None else value


cdef int choice(str name, value, tuple options) except -1:
    if value not in options:
        raise ValueError(f"'{name}' must be one of {options}, but is {value!r}")
    return options.index(value)


cdef int rule_length = RULE_LENGTH
cdef int FIRST = RuleKind.FIRST, WINDOW = RuleKind.WINDOW, ALL_UP_TO = RuleKind.ALL_UP_TO
cdef int DIAGONAL = RuleKind.DIAGONAL, SCHEDULED_TOP_K = RuleKind.SCHEDULED_TOP_K
cdef int TOP_P = RuleKind.TOP_P


cdef int set_policy(SparseAttnPolicy *policy, vector[double] rules) except -1:
    cdef SparseAttnPolicy one
    cdef SparseAttnTopK *best = &one.top_k[0]
    cdef const double *rule
    cdef int kind, count
    cdef size_t index
    if rules.size() % rule_length:
        raise ValueError("'policy' must be the rules of a Policy")
    for index in range(rules.size() // rule_length):
        rule = &rules[index * rule_length]
        kind, count = <int>rule[0], <int>rule[1]
        memset(&one, 0, sizeof(one))
        if kind == FIRST:
            one.first = count
        elif kind == WINDOW:
            one.window = count
        elif kind == ALL_UP_TO:
            one.all_up_to = count
        elif kind == DIAGONAL:
            one.diagonal = True
        elif kind == TOP_P:
            one.top_p = SparseAttnTopP(rule[3], rule[4])
        else:
            one.num_top_k = 1
            best.budget = count
            best.lowest_index = rule[2] != 0
            best.scheduled = kind == SCHEDULED_TOP_K
            best.schedule = SparseAttnStemSchedule(
                rule[3], rule[4], <int>rule[5], rule[6], <int>rule[7])
        sparseAttnPolicyUnite(policy, &one)
    return 0


include "ops.pxi"
include "program.pxi"
