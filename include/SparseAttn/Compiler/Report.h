//===- Report.h - What a program costs --------------------------*- C++ -*-===//

#ifndef SPARSEATTN_COMPILER_REPORT_H
#define SPARSEATTN_COMPILER_REPORT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace sparse_attn {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "SparseAttn/Compiler/Report.h.inc"

} // namespace sparse_attn

#endif // SPARSEATTN_COMPILER_REPORT_H
