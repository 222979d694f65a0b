//===- Entry.cpp - What the entry of a compiled program calls -------------===//

#include "SparseAttn/Runtime/Entry.h"
#include "Call.h"

#include <cinttypes>
#include <cstring>
#include <vector>

using namespace sparse_attn;

SparseAttnStatus sparseAttnRunProgram(SparseAttnEntry program,
                                      const SparseAttnContext *context,
                                      const DLTensor *arguments,
                                      DLTensor *results) {
  Verdict verdict;
  checkTag(verdict, "context", context);
  if (verdict.failed())
    return report("", verdict);
  Call(verdict, *context).runSteps([&](const SparseAttnContext &nested) {
    if (SparseAttnStatus status = program(&nested, arguments, results))
      verdict.fail(status, "%s", sparseAttnLastError());
  });
  return report("", verdict);
}

SparseAttnStatus sparseAttnQueryProgram(SparseAttnEntry program,
                                        const SparseAttnContext *context,
                                        const DLTensor *arguments,
                                        DLTensor *results, size_t *bytes) {
  Verdict verdict;
  checkTag(verdict, "context", context);
  if (!bytes)
    verdict.fail(SparseAttnInvalidArgument, "'bytes' is null");
  if (verdict.failed())
    return report("", verdict);
  SparseAttnContext query = *context;
  query.workspace_needed = bytes;
  *bytes = context->workspace_offset;
  return program(&query, arguments, results);
}

SparseAttnStatus sparseAttnBindInteger(const char *name, const DLTensor *given,
                                       int32_t bits, int64_t *value) {
  Verdict verdict;
  if (!given || given->ndim != 0 || !sameType(given->dtype, kI64) ||
      given->device.device_type != kDLCPU || !given->data) {
    verdict.fail(SparseAttnInvalidArgument,
                 "'%s' must be an integer: an i64 of rank 0 on the cpu", name);
    return report("", verdict);
  }
  std::memcpy(value, static_cast<char *>(given->data) + given->byte_offset,
              sizeof(*value));
  int64_t most = bits == 1 ? 1 : INT64_MAX >> (64 - bits);
  if (int64_t least = bits == 1 ? 0 : -most - 1;
      *value < least || *value > most)
    verdict.fail(SparseAttnInvalidArgument,
                 "'%s' must be from %" PRId64 " to %" PRId64
                 ", but is %" PRId64,
                 name, least, most, *value);
  return report("", verdict);
}

static void checkDeclared(Verdict &verdict, const char *name,
                          const DLTensor &declared, const DLTensor &given) {
  if (!sameType(declared.dtype, given.dtype))
    verdict.fail(
        SparseAttnInvalidType, "'%s' must have element type %s, but has %s",
        name, describe(declared.dtype).c_str(), describe(given.dtype).c_str());
  std::span<const int64_t> expected(declared.shape, declared.ndim);
  std::span<const int64_t> found(given.shape, given.ndim);
  if (!std::ranges::equal(expected, found, [](int64_t a, int64_t b) {
        return a == kDynamic || a == b;
      }))
    verdict.fail(SparseAttnInvalidArgument,
                 "'%s' must have shape %s, but has shape %s", name,
                 describe(expected).c_str(), describe(found).c_str());
  if (verdict.failed() || std::ranges::contains(found, 0))
    return;

  DLTensor layout = given;
  layout.strides = declared.strides;
  for (int i = 0; i < given.ndim; ++i) {
    int64_t stride = strideOf(layout, i);
    if (found[i] > 1 && stride != kDynamic && stride != strideOf(given, i))
      verdict.fail(SparseAttnInvalidArgument,
                   "'%s' must have a stride of %" PRId64
                   " in dimension %d, but has %" PRId64,
                   name, stride, i, strideOf(given, i));
  }
}

SparseAttnStatus sparseAttnBindTensor(const SparseAttnContext *context,
                                      const char *name,
                                      const DLTensor *declared, DLTensor *given,
                                      bool isResult, void *descriptor) {
  Verdict verdict;
  if (!given) {
    verdict.fail(SparseAttnInvalidArgument, "'%s' is null", name);
    return report("", verdict);
  }
  if (isResult && context->workspace_needed && given->dtype.lanes == 0 &&
      given->shape) {
    *given = {nullptr,
              context->device,
              declared->ndim,
              declared->dtype,
              given->shape,
              nullptr,
              0};
    std::copy_n(declared->shape, declared->ndim, given->shape);
  }
  checkDeclared(verdict, name, *declared, *given);

  struct Header {
    void *allocated, *aligned;
    int64_t offset;
  };
  auto *header = static_cast<Header *>(descriptor);
  void *data = Call(verdict, *context).locate(name, *given);
  if (verdict.failed())
    return report("", verdict);
  *header = {data, data, 0};
  auto *sizes = reinterpret_cast<int64_t *>(header + 1);
  for (int i = 0; i < given->ndim; ++i) {
    sizes[i] = given->shape[i];
    sizes[given->ndim + i] = strideOf(*given, i);
  }
  return SparseAttnSuccess;
}

SparseAttnStatus sparseAttnCheckOverlaps(const SparseAttnContext *context,
                                         const SparseAttnBoundTensor *tensors,
                                         size_t count) {
  // A query's tensors need not have been placed.
  if (context->workspace_needed)
    return SparseAttnSuccess;
  std::vector<Footprint> footprints;
  footprints.reserve(count);
  for (auto [name, tensor, isWritten] : std::span(tensors, count))
    if (!std::ranges::contains(std::span(tensor->shape, tensor->ndim), 0))
      footprints.push_back(Footprint::of(name, *tensor, isWritten));
  Verdict verdict;
  checkApart(verdict, footprints);
  return report("", verdict);
}

SparseAttnStatus sparseAttnAssert(bool holds, const char *message) {
  Verdict verdict;
  if (!holds)
    verdict.fail(SparseAttnInvalidArgument, "%s", message);
  return report("", verdict);
}
