// RUN: %host-opt %s --split-input-file --verify-diagnostics \
// RUN:   --pass-pipeline='builtin.module(sparse-attn-place-on-stream)'

!q = memref<1x1x64xf16>
!cache = memref<4x1x16x64xf16>
!tables = memref<1x4xi32>
!lens = memref<1xi32>
func.func @host_accesses(%q: !q, %k: !cache, %v: !cache, %tables: !tables, %lens: !lens, %out: !q,
                         %staged: !q) -> i32 {
  %c0 = arith.constant 0 : index
  // expected-error @below {{'memref.copy' op would touch memory from the host, but a sparse_attn op uses that buffer on the GPU}}
  memref.copy %staged, %q : !q to !q
  gpu.memcpy %q, %staged : !q, !q
  sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) outs(%out : !q)
  // expected-error @below {{'linalg.add' op would touch memory from the host}}
  linalg.add ins(%staged, %out : !q, !q) outs(%staged : !q)
  // expected-error @below {{'memref.load' op would touch memory from the host}}
  %length = memref.load %lens[%c0] : !lens
  return %length : i32
}

func.func @shared_memory_is_fine(%q: !q, %k: !cache, %v: !cache, %tables: !tables,
                                 %out: !q, %length: i32) {
  %c0 = arith.constant 0 : index
  %lens = gpu.alloc host_shared () : !lens
  memref.store %length, %lens[%c0] : !lens
  sparse_attn.paged_decode qkv(%q, %k, %v : !q, !cache, !cache)
      batch(%tables, %lens : !tables, !lens) outs(%out : !q)
  return
}

// -----

func.func @token_is_lost(%token: !gpu.async.token) {
  // expected-error @below {{must give a token if, and only if, it takes one}}
  sparse_attn.on_stream(%token : !gpu.async.token) {}
  return
}

// -----

func.func @other_op(%stream: !llvm.ptr) {
  sparse_attn.on_stream(%stream : !llvm.ptr) {
    // expected-error @below {{must be a sparse_attn op on memrefs}}
    %0 = sparse_attn.keep_first 1
  }
  return
}
