//===- Dialect.cpp - The sparse_attn dialect ------------------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "Syntax.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace sparse_attn;

/// On tensors an op has no effects, unless it updates a cache: that outlives
/// the program, whether or not anything uses the result.
static void
getRuntimeOpEffects(RuntimeOp op,
                    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  SmallVector<OpOperand *> written = op.getUpdatedOperands();
  for (OpOperand *operand : written)
    effects.emplace_back(MemoryEffects::Read::get(), operand);
  for (MutableOperandRange range :
       {op.getOutsMutable(), op.getScratchMutable()})
    for (OpOperand &operand : range)
      if (isa<MemRefType>(operand.get().getType()))
        written.push_back(&operand);
  for (OpOperand &operand : op->getOpOperands()) {
    if (llvm::is_contained(written, &operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else if (isa<MemRefType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

#include "SparseAttn/Dialect/Dialect.cpp.inc"
#include "SparseAttn/Dialect/Interfaces.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "SparseAttn/Dialect/Types.cpp.inc"

#define GET_OP_CLASSES
#include "SparseAttn/Dialect/Ops.cpp.inc"

namespace {
struct InlinerInterfaceImpl : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

/// Bytecode stores an op's properties by position, so any change to them needs
/// a new version here, and a way to read the old one.
struct BytecodeInterfaceImpl : BytecodeDialectInterface {
  explicit BytecodeInterfaceImpl(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}
  static constexpr uint64_t kVersion = 1;

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(kVersion);
  }
  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version == kVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError("sparse_attn bytecode must have version ")
        << kVersion << ", but has " << version << ": upgrade SparseAttn";
    return nullptr;
  }
};
} // namespace

void SparseAttnDialect::initialize() {
  registerAttributes();
  addTypes<PolicyType>();
  addOperations<
#define GET_OP_LIST
#include "SparseAttn/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<BytecodeInterfaceImpl, InlinerInterfaceImpl>();
}

LogicalResult sparse_attn::verifyKnownAttributes(Operation *op) {
  for (NamedAttribute attribute : op->getDiscardableAttrs()) {
    if (attribute.getName().getValue().contains('.'))
      continue;
    InFlightDiagnostic error = op->emitOpError("has no attribute '")
                               << attribute.getName().getValue() << "'";
    StringRef separator = "; it has ";
    for (StringAttr name : op->getName().getAttributeNames())
      if (name != "operandSegmentSizes")
        error << std::exchange(separator, ", ") << name.getValue();
    return error;
  }
  return success();
}

static LogicalResult verifyName(Operation *op, NamedAttribute attribute) {
  if (attribute.getName() != SparseAttnDialect::kNameAttr)
    return op->emitError("expected '")
           << SparseAttnDialect::kNameAttr << "', but found "
           << attribute.getName();
  auto name = dyn_cast<StringAttr>(attribute.getValue());
  if (!name || name.empty() || !llvm::json::isUTF8(name) ||
      name.getValue().contains('\0') || name == "__metadata__")
    return op->emitError("'")
           << SparseAttnDialect::kNameAttr
           << "' must be a string that can name a tensor, but is "
           << attribute.getValue();
  return success();
}

LogicalResult
SparseAttnDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned,
                                            NamedAttribute attribute) {
  return verifyName(op, attribute);
}

LogicalResult SparseAttnDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned, NamedAttribute attribute) {
  return verifyName(op, attribute);
}

LogicalResult
SparseAttnDialect::verifyOperationAttribute(Operation *op,
                                            NamedAttribute attribute) {
  if (attribute.getName() == kTargetAttr) {
    if (isa<TargetAttr>(attribute.getValue()))
      return success();
    return op->emitError("'")
           << kTargetAttr << "' must be a #sparse_attn.target, but is "
           << attribute.getValue();
  }
  if (attribute.getName() == kResultShapesAttr ||
      attribute.getName() == kSignatureAttr)
    return success();
  return op->emitError("an op cannot have the attribute ")
         << attribute.getName();
}
