//===- RuntimeEmitter.cpp - Calls of the C ABI as IR ----------------------===//

#include "RuntimeEmitter.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace sparse_attn;

RuntimeEmitter::RuntimeEmitter(ModuleSymbols &symbols, func::FuncOp function)
    : StructEmitter(function.getLoc(), OpBuilder(function.getContext()),
                    symbols.converter, &function.front()),
      symbols(symbols), function(function) {
  setInsertionPointToStart(&function.front());
}

Value RuntimeEmitter::constant(StringRef name, Type type, Attribute value) {
  StringAttr &symbol = symbols.constants[value];
  if (!symbol) {
    OpBuilder detached(getContext());
    symbol = symbols.table.insert(LLVM::GlobalOp::create(
        detached, getLoc(), type, /*isConstant=*/true, LLVM::Linkage::Private,
        (name + "." + Twine(symbols.constants.size())).str(), value,
        alignof(int64_t)));
  }
  return LLVM::AddressOfOp::create(*this, getPointerType(), symbol);
}

Value RuntimeEmitter::constantString(StringRef text) {
  return constant("text",
                  LLVM::LLVMArrayType::get(getI8Type(), text.size() + 1),
                  getStringAttr(text.str() + '\0'));
}

Value RuntimeEmitter::constantSizes(ArrayRef<int64_t> sizes) {
  if (sizes.empty())
    return null();
  return constant("sizes", LLVM::LLVMArrayType::get(getI64Type(), sizes.size()),
                  getI64TensorAttr(sizes));
}

Value RuntimeEmitter::constantWords(ArrayRef<int32_t> words) {
  return constant("args", LLVM::LLVMArrayType::get(getI32Type(), words.size()),
                  getI32TensorAttr(words));
}

Value RuntimeEmitter::callRuntime(StringRef name, ValueRange arguments) {
  auto callee = symbols.table.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder detached(getContext());
    callee = LLVM::LLVMFuncOp::create(
        detached, getLoc(), name,
        LLVM::LLVMFunctionType::get(getI32Type(),
                                    llvm::to_vector(arguments.getTypes())));
    // C passes a bool zero-extended.
    for (auto [index, argument] : llvm::enumerate(arguments))
      if (argument.getType().isInteger(1))
        callee.setArgAttr(index, LLVM::LLVMDialect::getZExtAttrName(),
                          getUnitAttr());
    symbols.table.insert(callee);
  }
  return LLVM::CallOp::create(*this, callee, arguments).getResult();
}

void RuntimeEmitter::returnOnFailure(Value status) {
  if (!failureBlock) {
    InsertionGuard guard(*this);
    failureBlock = createBlock(&function.getBody(), function.end(),
                               getI32Type(), getLoc());
    func::ReturnOp::create(*this, failureBlock->getArguments());
  }
  Value isFailure = LLVM::ICmpOp::create(*this, LLVM::ICmpPredicate::ne, status,
                                         integer(SparseAttnSuccess, 32));
  Block *block = getInsertionBlock();
  Block *rest = block->splitBlock(getInsertionPoint());
  setInsertionPointToEnd(block);
  cf::CondBranchOp::create(*this, isFailure, failureBlock, status, rest,
                           ValueRange());
  setInsertionPointToStart(rest);
}
