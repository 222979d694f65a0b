// RUN: sparse-opt %s --emit-bytecode | sparse-opt | sparse-opt --convert-sparse-attn-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not=sparse_attn.

// This file as version 1 of the bytecode stored it, which must always open.
// RUN: sparse-opt %S/Inputs/stream.v1.mlirbc --convert-sparse-attn-to-llvm | FileCheck %s

!q = memref<1x1x64xf16>
!cache = memref<4x1x16x64xf16>
!tables = memref<1x4xi32>
!lens = memref<1xi32>

// CHECK-LABEL: func @raw_stream(%arg0: !llvm.ptr
// CHECK: %[[STACK:.*]] = llvm.intr.stacksave
// CHECK: %[[OP:.*]] = llvm.mlir.addressof @sparseAttnPagedDecode
// CHECK-NEXT: llvm.call @sparseAttnHostRun(%[[OP]], %{{.*}}, %arg0)
// CHECK-NEXT: llvm.intr.stackrestore %[[STACK]]
func.func @raw_stream(%stream: !llvm.ptr, %q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens, %out: !q) {
  %policy = sparse_attn.keep_window 1
  sparse_attn.on_stream(%stream : !llvm.ptr) {
    sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
        batch(%tables, %lens : !tables, !lens) policy(%policy) outs(%out : !q)
  }
  return
}
