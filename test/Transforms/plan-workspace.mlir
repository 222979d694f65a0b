// RUN: sparse-opt %s --sparse-attn-bufferize --sparse-attn-plan-workspace \
// RUN:   | FileCheck %s

!q = tensor<100x1x64xbf16>
!cache = tensor<?x?x?x?xbf16>
!tables = tensor<?x?xi32>
!lens = tensor<?xi32>

// Three intermediates of 12,800 bytes share two slots.
// CHECK-LABEL: func.func @layers
// CHECK-SAME: %[[OUT:arg5]]: memref<100x1x64xbf16> {sparse_attn.name = "out"}, %[[ARENA:.*]]: memref<?xi8>)
// CHECK-SAME: sparse_attn.result_shapes = @layers.result_shapes
// CHECK-DAG: %[[A:.*]] = memref.view %[[ARENA]][%c0][]
// CHECK: %[[C:.*]] = memref.view %[[ARENA]][%c0][]
// CHECK: %[[B:.*]] = memref.view %[[ARENA]][%c12800][]
// CHECK: outs(%[[A]] : {{.*}}) scratch(%[[ARENA]], %c12800 :
// CHECK: outs(%[[B]] : {{.*}}) scratch(%[[ARENA]], %c25600 :
// CHECK: outs(%[[C]] : {{.*}}) scratch(%[[ARENA]], %c25600 :
// CHECK: outs(%[[OUT]] : {{.*}}) scratch(%[[ARENA]], %c12800 :
// CHECK-NEXT: return{{$}}
// CHECK-LABEL: func.func private @layers.result_shapes
// CHECK: return %c100, %c1, %c64
func.func @layers(%q: !q, %kv: !cache, %tables: !tables, %lens: !lens, %cu: !lens)
    -> (!q {sparse_attn.name = "out"}) {
  %a = sparse_attn.paged_prefill qkv(%q, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  %b = sparse_attn.paged_prefill qkv(%a, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  %c = sparse_attn.paged_prefill qkv(%b, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  %d = sparse_attn.paged_prefill qkv(%c, %kv, %kv : !q, !cache, !cache)
      batch(%tables, %lens, %cu : !tables, !lens, !lens) -> !q
  return %d : !q
}

// CHECK-LABEL: func.func @untouched
// CHECK-NEXT: memref.alloc
func.func @untouched() -> memref<4xf32> {
  %0 = memref.alloc() : memref<4xf32>
  return %0 : memref<4xf32>
}
