// RUN: sparse-opt %s --sparse-attn-pipeline --split-input-file --verify-diagnostics

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @host_write(%logits: !logits, %given: !lens) -> !mask {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  // expected-error @below {{'memref.store' op would touch memory from the host}}
  %lens = tensor.insert %one into %given[%c0] : !lens
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @constant(%logits: !logits) -> !mask {
  %lens = arith.constant dense<3> : !lens
  // expected-error @below {{uses a buffer from 'memref.get_global'; pass constants as arguments}}
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @unwritten(%lens: !lens) -> !mask {
  %logits = tensor.empty() : !logits
  // expected-error @below {{reads a buffer that no op has written}}
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @returned_twice(%logits: !logits, %lens: !lens) -> (!mask, !mask) {
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  // expected-error @below {{result 1 must be an output of a sparse_attn op, whole and returned once}}
  return %mask, %mask : !mask, !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @branch(%logits: !logits, %lens: !lens, %old: !mask, %flag: i1) -> !mask {
  // expected-error @below {{must be straight-line code}}
  %result = scf.if %flag -> !mask {
    %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
    scf.yield %mask : !mask
  } else {
    scf.yield %old : !mask
  }
  return %result : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
// expected-error @below {{'arg2' must be a ranked tensor or a strided memref, of floats or integers of whole bytes, but is 'f32'}}
func.func @scalar(%logits: !logits, %lens: !lens, %scale: f32) -> !mask {
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @open_policy(%policy: !sparse_attn.policy, %lens: !lens) -> !mask {
  // expected-error @below {{must have a policy made of policy ops}}
  %mask = sparse_attn.select %policy seq_lens(%lens : !lens)
      q_seq_lens(%lens : !lens) -> !mask
  return %mask : !mask
}
