//===- Call.cpp - One call into the runtime -------------------------------===//

#include "Call.h"
#include "SparseAttn/Runtime/Entry.h"

using namespace sparse_attn;

/// What vector loads and TMA need.
static constexpr int kRowAlignment = 16;
/// Buffers in the workspace start at multiples of this.
static constexpr int kBufferAlignment = 256;

static thread_local std::string lastError;

const char *sparseAttnLastError() { return lastError.c_str(); }

SparseAttnStatus sparse_attn::report(const char *name, const Verdict &verdict) {
  if (verdict.failed())
    lastError = (*name ? std::string(name) + ": " : "") + verdict.getMessage();
  return verdict.getStatus();
}

void sparse_attn::checkDevice(Verdict &verdict, DLDevice device) {
  if (device.device_type == kDLCPU)
    cpu::checkDevice(verdict);
  else if (device.device_type != kDLCUDA)
    verdict.fail(SparseAttnInvalidArgument,
                 "the device must be cpu or cuda, but is %s",
                 describe(device).c_str());
  else
#ifdef SPARSE_ATTN_WITH_CUDA
    gpu::checkDevice(verdict, device.device_id);
#else
    verdict.fail(SparseAttnDeviceError,
                 "cannot use %s: SparseAttn was built without CUDA",
                 describe(device).c_str());
#endif
}

SparseAttnStatus sparseAttnCheckDevice(DLDevice device) {
  Verdict verdict;
  checkDevice(verdict, device);
  return report("", verdict);
}

int64_t sparse_attn::strideOf(const DLTensor &tensor, int dimension) {
  if (tensor.strides)
    return tensor.strides[dimension];
  uint64_t stride = 1;
  for (int i = dimension + 1; i < tensor.ndim; ++i)
    stride *= tensor.shape[i];
  return int64_t(stride);
}

FloatType sparse_attn::floatTypeOf(const DLTensor &tensor) {
  return sameType(tensor.dtype, kF32)    ? FloatType::F32
         : sameType(tensor.dtype, kE4M3) ? FloatType::E4M3
         : sameType(tensor.dtype, kBF16) ? FloatType::BF16
                                         : FloatType::F16;
}

void Call::refuse(const char *name, const std::string &expected,
                  const std::string &found) {
  verdict.fail(SparseAttnInvalidArgument, "'%s' must %s, but %s", name,
               expected.c_str(), found.c_str());
}

char *Call::locate(const char *name, const DLTensor &tensor) {
  auto isOn = [&](DLDevice device) {
    return tensor.device.device_type == device.device_type &&
           (device.device_type == kDLCPU ||
            tensor.device.device_id == device.device_id);
  };
  if (!isOn(context.device) && !isOn(SPARSE_ATTN_CONTEXT_DEVICE))
    refuse(name, "be on " + describe(context.device),
           "is on " + describe(tensor.device));

  std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  if (std::ranges::any_of(shape,
                          [](int64_t n) { return n < 0 || n > INT32_MAX; }))
    refuse(name, "have sizes from 0 to 2^31 - 1",
           "has shape " + describe(shape));
  if (!tensor.data && !context.workspace_needed &&
      !std::ranges::contains(shape, 0))
    refuse(name, "have data", "its pointer is null");
  return tensor.data ? static_cast<char *>(tensor.data) + tensor.byte_offset
                     : nullptr;
}

char *Call::address(const char *name, const DLTensor &tensor, Access access,
                    bool alignedRows) {
  char *data = locate(name, tensor);
  std::span<const int64_t> shape(tensor.shape, tensor.ndim);
  if (verdict.failed() || std::ranges::contains(shape, 0))
    return data;

  bool onGpu = context.device.device_type == kDLCUDA;
  int elementBytes = tensor.dtype.bits / 8;
  int alignment = alignedRows && onGpu ? kRowAlignment : elementBytes;
  if (auto excess = reinterpret_cast<uintptr_t>(data) % alignment)
    refuse(name,
           "start at a multiple of " + std::to_string(alignment) + " bytes",
           "starts " + std::to_string(excess) + " past one");
  for (int i = 0; i < tensor.ndim; ++i) {
    int64_t stride = strideOf(tensor, i);
    auto found = [&] {
      return "has a stride of " + std::to_string(stride) + " in dimension " +
             std::to_string(i);
    };
    if (shape[i] == 1)
      continue;
    if (i == tensor.ndim - 1 && stride != 1)
      refuse(name, "have a last stride of 1", found());
    else if (i < tensor.ndim - 1 && stride % (alignment / elementBytes) != 0)
      refuse(name, "have rows at multiples of 16 bytes", found());
    else if (access == Access::Write && stride == 0)
      refuse(name, "not overlap itself", found());
  }
  // A query's tensors need not have been placed.
  if (!context.workspace_needed)
    checkOverlap(Footprint::of(name, tensor, access == Access::Write));
  return data;
}

void Call::checkOverlap(const Footprint &added) {
  for (const Footprint &known : std::span(footprints.data(), numFootprints))
    checkApart(verdict, added, known);
  if (numFootprints < footprints.size())
    footprints[numFootprints++] = added;
}

ScalesOf<float> Call::scales(const char *name, const DLTensor *tensor,
                             Access access) {
  ScalesOf<float> result;
  if (!tensor)
    return result;
  result.isPerToken = tensor->ndim > 1;
  result.data = reinterpret_cast<float *>(
      address(name, *tensor, result.isPerToken ? access : Access::Read));
  for (int i = 0; i < tensor->ndim; ++i)
    result.stride[i + !result.isPerToken] =
        tensor->shape[i] == 1 ? 0 : strideOf(*tensor, i);
  return result;
}

Scales Call::scales(const char *name, const DLTensor *tensor) {
  return std::bit_cast<Scales>(scales(name, tensor, Access::Read));
}

IndexView Call::indices(const char *name, const DLTensor *tensor,
                        Access access) {
  if (!tensor)
    return {};
  using Type = IndexView::Type;
  return {address(name, *tensor, access), strideOf(*tensor, 0),
          sameType(tensor->dtype, kI64)   ? Type::I64
          : sameType(tensor->dtype, kU32) ? Type::U32
                                          : Type::I32};
}

RowTable Call::table(const char *name, const DLTensor *tensor, Access access) {
  RowTable table;
  if (!tensor)
    return table;
  table.data = address(name, *tensor, access);
  table.packed = tensor->ndim == 3;
  table.bits = sameType(tensor->dtype, kI32);
  int head = tensor->ndim - 3, bytes = tensor->dtype.bits / 8;
  table.requestStride = table.packed ? 0 : strideOf(*tensor, 0) * bytes;
  table.headStride = strideOf(*tensor, head) * bytes;
  table.rowStride = strideOf(*tensor, head + 1) * bytes;
  table.heads = int(tensor->shape[head]);
  table.rows = int(tensor->shape[head + 1]);
  table.columns = int(tensor->shape[head + 2]);
  if (access == Access::Write)
    limitCount("rows of blocks, over all heads",
               double(table.packed ? 1 : tensor->shape[0]) * table.heads *
                   table.rows);
  return table;
}

Lengths Call::lengths(const DLTensor *seqLens, const DLTensor *offsets,
                      Limit tokens, const char *offsetsName) {
  Lengths result;
  result.seqLens = indices("seq_lens", seqLens);
  result.queryLens = indices(offsetsName, offsets);
  result.offsetsName = offsetsName;
  result.requests = int(seqLens->shape[seqLens->ndim - 1]);
  result.tokens = tokens;
  if (!offsets && result.requests > 0)
    result.queriesEach = int(tokens.value / result.requests);
  return result;
}

Batch Call::batch(const SparseAttnBatch &args) {
  return {view<const char, 3>("q", args.q),
          view<const char, 4>("k_cache", args.k_cache),
          view<const char, 4>("v_cache", args.v_cache),
          indices("block_tables", args.block_tables),
          floatTypeOf(*args.q),
          floatTypeOf(*args.k_cache),
          scales("q_scale", args.q_scale),
          scales("k_scale", args.k_scale),
          scales("v_scale", args.v_scale)};
}

Lengths Call::lengths(const SparseAttnBatch &args) {
  Lengths result = lengths(args.seq_lens, args.cu_seqlens_q,
                           {args.q->shape[0], "the rows of 'q'"});
  if (verdict.failed())
    return result;
  const DLTensor &tables = *args.block_tables;
  result.blockSize = args.block_size;
  result.keys.tighten(tables.shape[tables.ndim - 1] * args.k_cache->shape[2],
                      "what 'block_tables' has room for");
  result.keys.tighten(args.max_seqlen_k, "max_seqlen_k");
  result.queries.tighten(args.max_seqlen_q, "max_seqlen_q");
  result.totalKeys.value = args.max_total_keys;
  return result;
}

void Call::limitCount(const char *what, double count) {
  if (count > 0x1p30)
    verdict.fail(SparseAttnInvalidArgument,
                 "one call can have 2^30 %s, but this has room for %.0f", what,
                 count);
}

void *Call::allocateBytes(std::span<const int64_t> shape, size_t elementBytes) {
  auto bytes = double(elementBytes);
  for (int64_t size : shape)
    bytes *= double(size);
  if (double(used) + bytes > 0x1p48)
    verdict.fail(
        SparseAttnInvalidArgument,
        "the workspace would pass 2^48 bytes, for a buffer of shape %s",
        describe(shape).c_str());
  if (verdict.failed())
    return nullptr;
  size_t offset = ceilDiv(used, kBufferAlignment) * kBufferAlignment;
  used = offset + size_t(bytes);
  return context.workspace ? static_cast<char *>(context.workspace) + offset
                           : nullptr;
}

DLTensor Call::allocateTensor(DLDataType type, std::span<int64_t> shape) {
  return {allocateBytes(shape, type.bits / 8),
          context.device,
          int(shape.size()),
          type,
          shape.data(),
          nullptr,
          0};
}

Plan Call::allocatePlan(int requests, int64_t rows, int64_t keyBlocks) {
  return {allocate<PlanHeader>(1).data,
          allocate<Request>(requests).data,
          allocate<int>(rows).data,
          allocate<int>(keyBlocks).data,
          int(rows),
          int(keyBlocks)};
}

bool Call::isReadyToRun() {
  if (verdict.failed())
    return false;
  if (size_t *needed = context.workspace_needed) {
    *needed = std::max(*needed, used);
    return false;
  }
  size_t available = context.workspace ? context.workspace_bytes : 0;
  if (used > available)
    verdict.fail(SparseAttnWorkspaceTooSmall,
                 "the workspace must have %zu bytes, but has %zu", used,
                 available);
  else if (reinterpret_cast<uintptr_t>(context.workspace) % kRowAlignment)
    verdict.fail(SparseAttnInvalidArgument,
                 "the workspace must start at a multiple of %d bytes, but "
                 "starts at %p",
                 kRowAlignment, context.workspace);
  checkDevice(verdict, context.device);
  return !verdict.failed();
}
