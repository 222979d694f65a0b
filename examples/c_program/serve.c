//===- serve.c - A decode loop on a policy compiled ahead of time ---------===//
//
// Runs examples/quest_decode.mlir for one request. On a GPU the step is
// captured once in a CUDA graph. Queries are 0 and the value of token j is j +
// 1, so each step must give the mean of 1 to its length.
//
//===----------------------------------------------------------------------===//

#include "quest_decode.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

enum { Steps = 200, Pages = 16, PageSize = 16, Heads = 4, HeadSize = 128 };

static const DLDataType kBF16 = {kDLBfloat, 16, 1}, kI32 = {kDLInt, 32, 1};
static DLDevice device = {kDLCPU, 0};

static void require(bool holds, const char *message) {
  if (holds)
    return;
  fprintf(stderr, "serve: %s\n", message);
  exit(1);
}

static void check(SparseAttnStatus status) {
  require(status == SparseAttnSuccess, sparseAttnLastError());
}

#ifdef WITH_CUDA
/// On a GPU, runs a call of CUDA in place of the rest of the function.
#define RETURN_ON_GPU(call, result)                                            \
  if (device.device_type == kDLCUDA) {                                         \
    cudaError_t error = call;                                                  \
    require(error == cudaSuccess, cudaGetErrorString(error));                  \
    return result;                                                             \
  }
#else
#define RETURN_ON_GPU(call, result)
#endif

static void *allocate(size_t bytes) {
  void *memory = nullptr;
  RETURN_ON_GPU(cudaMalloc(&memory, bytes), memory)
  memory = malloc(bytes);
  require(memory != nullptr, "out of memory");
  return memory;
}

static void *copy(void *to, const void *from, size_t bytes) {
  RETURN_ON_GPU(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), to)
  return memcpy(to, from, bytes);
}

static size_t sizeOf(const DLTensor *tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int i = 0; i < tensor->ndim; ++i)
    bytes *= (size_t)tensor->shape[i];
  return bytes;
}

/// Fills it from `contents`, unless that is null.
static DLTensor makeTensor(DLDataType type, int rank, int64_t *shape,
                           const void *contents) {
  DLTensor tensor = {nullptr, device, rank, type, shape, nullptr, 0};
  tensor.data = allocate(sizeOf(&tensor));
  if (contents)
    copy(tensor.data, contents, sizeOf(&tensor));
  return tensor;
}

typedef union {
  float value;
  uint32_t bits;
} Float;

static SparseAttnContext context;
static DLTensor arguments[sparse_attn_quest_decode_num_args], out;

#ifdef WITH_CUDA
static cudaError_t replay(void) {
  static cudaGraphExec_t step;
  if (!step) {
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    cudaStreamCreate(&stream);
    context.stream = stream;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    check(sparse_attn_quest_decode(&context, arguments, &out));
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&step, graph, 0);
  }
  return cudaGraphLaunch(step, context.stream);
}
#endif

static const char *runStep(void) {
  RETURN_ON_GPU(replay(), "in a CUDA graph")
  check(sparse_attn_quest_decode(&context, arguments, &out));
  return "on the CPU";
}

int main(void) {
#ifdef WITH_CUDA
  if (sparseAttnCheckDevice((DLDevice){kDLCUDA, 0}) == SparseAttnSuccess)
    device.device_type = kDLCUDA;
#endif
  static int64_t queryShape[] = {1, Heads, HeadSize},
                 tokenShape[] = {1, 1, HeadSize};
  static int64_t cacheShape[] = {Pages, 1, PageSize, HeadSize};
  static int64_t summaryShape[] = {Pages, 1, 2, HeadSize};
  static int64_t tableShape[] = {1, Pages}, one = 1, two = 2, outShape[3];
  uint16_t row[Heads * HeadSize] = {0};
  int32_t table[Pages], offsets[] = {0, 1};
  for (int page = 0; page < Pages; ++page)
    table[page] = page * 5 % Pages;

#define ARGUMENT(name) arguments[sparse_attn_quest_decode_arg_##name]
  ARGUMENT(q) = makeTensor(kBF16, 3, queryShape, row);
  ARGUMENT(k) = makeTensor(kBF16, 3, tokenShape, row);
  ARGUMENT(v) = makeTensor(kBF16, 3, tokenShape, nullptr);
  ARGUMENT(k_cache) = makeTensor(kBF16, 4, cacheShape, nullptr);
  ARGUMENT(v_cache) = makeTensor(kBF16, 4, cacheShape, nullptr);
  ARGUMENT(page_summaries) = makeTensor(kBF16, 4, summaryShape, nullptr);
  ARGUMENT(block_tables) = makeTensor(kI32, 2, tableShape, table);
  ARGUMENT(seq_lens) = makeTensor(kI32, 1, &one, nullptr);
  ARGUMENT(cu_seqlens_q) = makeTensor(kI32, 1, &two, offsets);

  // The query also describes the result.
  context = sparseAttnContextDefaults(device);
  out.shape = outShape;
  check(sparse_attn_quest_decode_workspace_size(&context, arguments, &out,
                                                &context.workspace_bytes));
  context.workspace = allocate(context.workspace_bytes);
  out.data = allocate(sizeOf(&out));

  const char *how = nullptr;
  for (int32_t length = 1; length <= Steps; ++length) {
    for (int i = 0; i < HeadSize; ++i)
      row[i] = (uint16_t)((Float){.value = (float)length}.bits >> 16);
    copy(ARGUMENT(v).data, row, sizeOf(&ARGUMENT(v)));
    copy(ARGUMENT(seq_lens).data, &length, sizeof(length));
    how = runStep();
    copy(row, out.data, sizeOf(&out));
    float mean = (float)(length + 1) / 2;
    for (int i = 0; i < Heads * HeadSize; ++i)
      require(fabsf((Float){.bits = (uint32_t)row[i] << 16}.value - mean) <
                  mean / 256,
              "a step gave the wrong mean");
  }
  printf("%d steps are right, %s\n", Steps, how);
  return 0;
}
