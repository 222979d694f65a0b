// RUN: sparse-opt %s --sparse-attn-plan-workspace --sparse-attn-lower-to-runtime \
// RUN:   | FileCheck %s
// RUN: not sparse-opt %s --sparse-attn-lower-to-runtime 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNPLANNED

// UNPLANNED: must be in a function that -sparse-attn-plan-workspace has planned

!q = memref<?x?x?xbf16>
!cache = memref<?x?x?x?xbf16>
!tables = memref<?x?xi32>
!lens = memref<?xi32>
!scores = memref<?x?x?x?xbf16>
!mask = memref<?x?x?x?xui8>

// CHECK-LABEL: func.func private @f.body
// CHECK-SAME: !llvm.ptr) -> i32
// CHECK: %[[FIRST:.*]] = llvm.call @sparseAttnStemScores
// CHECK: cf.cond_br %{{.*}}, ^[[FAILED:.*]](%[[FIRST]] : i32)
// CHECK: %[[SECOND:.*]] = llvm.call @sparseAttnPagedPrefill
// CHECK: cf.cond_br %{{.*}}, ^[[FAILED]](%[[SECOND]] : i32)
// CHECK: ^[[FAILED]](%[[STATUS:.*]]: i32):
// CHECK-NEXT: return %[[STATUS]]

// CHECK-LABEL: func.func private @f.program
// CHECK-COUNT-7: llvm.call @sparseAttnBindTensor
// CHECK: llvm.call @sparseAttnCheckOverlaps
// CHECK: call @f.body

// CHECK-LABEL: func.func @sparse_attn_f(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: !llvm.ptr) -> i32
// CHECK-SAME: {name = "arg0", type = memref<?x?x?xbf16>, written = false}
// CHECK-SAME: {name = "out", type = memref<?x?x?xbf16>, written = true}
// CHECK: llvm.call @sparseAttnRunProgram
func.func @f(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens,
             %scores: !scores, %out: !q {sparse_attn.name = "out"}) {
  sparse_attn.stem_scores qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) outs(%scores : !scores)
  sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) outs(%out : !q)
  return
}
