# Compiled programs.

cdef dict DTYPES = {
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    **{f"f{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


cdef struct EntryArgs:
    SparseAttnEntry entry
    const DLTensor *arguments
    DLTensor *results


cdef SparseAttnStatus call_entry(const SparseAttnContext *context, const void *args) noexcept nogil:
    cdef const EntryArgs *given = <const EntryArgs *>args
    return given.entry(context, given.arguments, given.results)


cdef list describe_parameters(const vector[Parameter] &parameters):
    return [
        (parameters[i].name.decode(),
         "int" if parameters[i].isInteger else describe(parameters[i].type).decode(),
         parameters[i].isWritten)
        for i in range(parameters.size())
    ]


@cython.final
cdef class JitProgram:
    """A parameter is its name, its element type or "int", and whether it is written."""

    cdef optional[Program] program
    cdef list dtypes
    cdef readonly str name
    cdef readonly list arguments, results

    def __cinit__(self, string source, string source_name, string entry, bint optimize, error):
        cdef CompileOptions options
        cdef string diagnostics
        options.sourceName, options.entry, options.optimize = source_name, entry, optimize
        with nogil:
            self.program = Program.compile(source, options, diagnostics)
        if not self.program.has_value():
            raise error(diagnostics.decode("utf8", "replace").rstrip())
        self.name = self.program.value().name.decode("utf8", "replace")
        self.arguments = describe_parameters(self.program.value().arguments)
        self.results = describe_parameters(self.program.value().results)
        self.dtypes = [DTYPES[dtype] for _, dtype, _ in self.results]

    cdef vector[DLTensor] borrow(self, Call call, list parameters, tensors) except *:
        cdef vector[DLTensor] borrowed
        for (name, kind, _), tensor in zip(parameters, tensors, strict=True):
            if kind == "int":
                borrowed.push_back(call.describe_integer(
                    self.program.value().arguments[borrowed.size()], tensor))
            elif tensor is None:
                raise TypeError(f"'{name}' must be a tensor, but is None")
            else:
                borrowed.push_back(dereference(call.borrow(name, tensor)))
        return borrowed

    cdef list allocate(
            self, DLDevice device, const vector[DLTensor] &arguments, like, size_t *workspace_bytes):
        """One query sizes both the results and the workspace."""
        cdef unique_ptr[ResultTensors] results
        results.reset(new ResultTensors(self.program.value()))
        cdef EntryArgs args = EntryArgs(
            self.program.value().entry, arguments.data(), results.get().data())
        workspace_bytes[0] = query_workspace(device, call_entry, &args)
        return [torch.empty(results.get().shape(i), dtype=self.dtypes[i], device=like.device)
                for i in range(len(self.results))]

    def allocate_for(self, vector[vector[int64_t]] shapes, like):
        """The results for arguments of these shapes, on the device of `like`.

        The shape of an integer holds its value.
        """
        cdef Call call = Call.__new__(Call)
        cdef vector[DLTensor] arguments = vector[DLTensor](self.program.value().arguments.size())
        cdef DLDevice cpu = DLDevice(kDLCPU, 0)
        cdef size_t workspace_bytes = 0
        if shapes.size() != arguments.size():
            raise TypeError(f"{self.name} takes {arguments.size()} tensors, but got {shapes.size()}")
        for i in range(arguments.size()):
            if self.program.value().arguments[i].isInteger:
                arguments[i] = call.describe_integer(
                    self.program.value().arguments[i], shapes[i].at(0))
                continue
            arguments[i].device = cpu
            arguments[i].dtype = self.program.value().arguments[i].type
            arguments[i].ndim = shapes[i].size()
            arguments[i].shape = shapes[i].data()
        return self.allocate(cpu, arguments, like, &workspace_bytes)

    def run(self, outputs, arguments, validate):
        """Gives the outputs, which it allocates if they are None."""
        cdef Call call = Call.__new__(Call)
        cdef vector[DLTensor] borrowed = self.borrow(call, self.arguments, arguments)
        cdef size_t workspace_bytes = 0
        cdef bint allocates = outputs is None
        if allocates:
            outputs = self.allocate(call.device, borrowed, call.first, &workspace_bytes)
        cdef vector[DLTensor] results = self.borrow(call, self.results, outputs)
        cdef EntryArgs args = EntryArgs(self.program.value().entry, borrowed.data(), results.data())
        if not allocates:
            workspace_bytes = query_workspace(call.device, call_entry, &args)
        call.launch(call_entry, &args, validate, workspace_bytes)
        return outputs
