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
  %result = scf.if %flag -> !mask {
    %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
    scf.yield %mask : !mask
  } else {
    scf.yield %old : !mask
  }
  // expected-error @below {{result 0 must be an output of a sparse_attn op}}
  return %result : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
// expected-error @below {{'arg2' must be a ranked tensor or a strided memref, of floats or integers of whole bytes, or else one integer, but is 'f32'}}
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

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @branch_on_a_length(%logits: !logits, %lens: !lens) -> !mask {
  %c0 = arith.constant 0 : index
  %limit = arith.constant 100 : i32
  // expected-error @below {{'memref.load' op would touch memory from the host}}
  %length = tensor.extract %lens[%c0] : !lens
  %is_short = arith.cmpi slt, %length, %limit : i32
  cf.assert %is_short, "too long"
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @copy(%logits: !logits, %given: !lens, %both: tensor<2xi32>) -> !mask {
  // expected-error @below {{'memref.copy' op would touch memory from the host}}
  %joined = tensor.insert_slice %given into %both[1] [1] [1] : !lens into tensor<2xi32>
  %lens = tensor.extract_slice %joined[0] [1] [1] : tensor<2xi32> to !lens
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @other_control_flow(%logits: !logits, %lens: !lens) -> !mask {
  // expected-error @below {{must be 'scf.for' and 'scf.if'}}
  %result = scf.execute_region -> !mask no_inline {
    %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
    scf.yield %mask : !mask
  }
  return %result : !mask
}

// -----

!logits = tensor<1x1x1x4xbf16>
!lens = tensor<1xi32>
!mask = tensor<1x1x1x4xui8>
func.func @swap(%a: !logits, %b: !logits, %lens: !lens, %count: index) -> !mask {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %logits, %other = scf.for %i = %c0 to %count step %c1
      iter_args(%x = %a, %y = %b) -> (!logits, !logits) {
    // expected-error @below {{'memref.copy' op would touch memory from the host}}
    scf.yield %y, %x : !logits, !logits
  }
  %mask = sparse_attn.stem_tpd %logits : !logits
      lengths(%lens, %lens, %lens : !lens, !lens, !lens) -> !mask
  return %mask : !mask
}
