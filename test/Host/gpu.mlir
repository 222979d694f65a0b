// RUN: %host-opt %s --pass-pipeline='builtin.module( \
// RUN:     func.func(convert-linalg-to-parallel-loops, gpu-map-parallel-loops), \
// RUN:     convert-parallel-loops-to-gpu, gpu-kernel-outlining, lower-affine, \
// RUN:     sparse-attn-place-on-stream, func.func(gpu-async-region))' > %t
// RUN: %host-opt %t --emit-bytecode | %host-opt | FileCheck %s --check-prefix=ASYNC
// RUN: %host-opt %t --pass-pipeline='builtin.module( \
// RUN:     convert-scf-to-cf, nvvm-attach-target{chip=sm_90}, gpu.module(convert-gpu-to-nvvm), \
// RUN:     gpu-to-llvm, reconcile-unrealized-casts, gpu-module-to-binary{format=isa})' \
// RUN:   | mlir-translate --mlir-to-llvmir -o %t.ll
// RUN: FileCheck %s --check-prefix=LLVM < %t.ll

// ASYNC: %[[T0:.*]] = gpu.wait async
// ASYNC: %[[T1:.*]] = gpu.launch_func async [%[[T0]]]
// ASYNC: %[[T2:.*]] = sparse_attn.on_stream(%[[T1]] : !gpu.async.token) {
// ASYNC-NEXT: sparse_attn.paged_decode
// ASYNC-NEXT: } -> !gpu.async.token
// ASYNC: gpu.launch_func async [%[[T2]]]

// The host's kernels and ours go to one stream, with no wait between them.
// LLVM-LABEL: define void @layer
// LLVM: %[[STREAM:.*]] = call ptr @mgpuStreamCreate()
// LLVM: call void @mgpuLaunchKernel({{.*}}, ptr %[[STREAM]],
// LLVM-NOT: Synchronize
// LLVM: call void @sparseAttnHostRun(ptr @sparseAttnPagedDecode, ptr %{{.*}}, ptr %[[STREAM]])
// LLVM-NOT: Synchronize
// LLVM: call void @mgpuLaunchKernel({{.*}}, ptr %[[STREAM]],
// LLVM: call void @mgpuStreamSynchronize(ptr %[[STREAM]])

!q = memref<1x1x64xf16>
!cache = memref<4x1x16x64xf16>
!tables = memref<1x4xi32>
!lens = memref<1xi32>

func.func @layer(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens, %out: !q)
    attributes {llvm.emit_c_interface} {
  linalg.add ins(%v, %v : !cache, !cache) outs(%v : !cache)
  sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) outs(%out : !q)
  linalg.mul ins(%out, %out : !q, !q) outs(%out : !q)
  return
}
