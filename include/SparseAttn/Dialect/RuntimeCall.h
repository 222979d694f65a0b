//===- RuntimeCall.h - An op as a call of the C ABI -------------*- C++ -*-===//

#ifndef SPARSEATTN_DIALECT_RUNTIMECALL_H
#define SPARSEATTN_DIALECT_RUNTIMECALL_H

#include "SparseAttn/Runtime/Checks.h"
#include "mlir/IR/Value.h"

namespace sparse_attn {

/// Gives nothing for a type that DLPack cannot name.
std::optional<DLDataType> toDataType(mlir::Type element);

/// A function of the C ABI and its struct of arguments. The verifier checks the
/// struct as the runtime would, and the lowering emits it as it stands, so the
/// two cannot disagree with the runtime about a field.
class RuntimeCall {
public:
  struct Tensor {
    /// Of the struct's pointer to this tensor.
    size_t offset;
    mlir::Value value;
  };

  template <typename Args>
  RuntimeCall(llvm::StringLiteral function, const Args &args)
      : function(function), words(sizeof(Args) / sizeof(int32_t)),
        checkWords([](Verdict &verdict, const void *filled) {
          check(verdict, *static_cast<const Args *>(filled));
        }) {
    std::memcpy(words.data(), &args, sizeof(Args));
  }

  /// Passes `value`, unless it is null, for `field` of `args`.
  template <typename Args>
  void pass(const Args &args, const DLTensor *const &field, mlir::Value value) {
    if (value)
      tensors.push_back({size_t(reinterpret_cast<const char *>(&field) -
                                reinterpret_cast<const char *>(&args)),
                         value});
  }

  /// Calls `body` with the struct, whose tensors have no data, and the shapes
  /// that `shapeOf` or else their types give. DLPack must have a name for each
  /// element type.
  void describe(llvm::function_ref<void(const void *args)> body,
                llvm::function_ref<llvm::ArrayRef<int64_t>(mlir::Value)>
                    shapeOf = nullptr) const;
  /// Runs the runtime's checks on that.
  Verdict verify() const;

  llvm::StringLiteral getFunction() const { return function; }
  /// The struct, with null for each tensor.
  llvm::ArrayRef<int32_t> getWords() const { return words; }
  llvm::ArrayRef<Tensor> getTensors() const { return tensors; }

private:
  llvm::StringLiteral function;
  llvm::SmallVector<int32_t> words;
  llvm::SmallVector<Tensor> tensors;
  void (*checkWords)(Verdict &, const void *);
};

} // namespace sparse_attn

#endif // SPARSEATTN_DIALECT_RUNTIMECALL_H
