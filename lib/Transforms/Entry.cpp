//===- Entry.cpp - The C entry of a function ------------------------------===//

#include "RuntimeEmitter.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace sparse_attn;

namespace {
struct Parameter {
  std::string name;
  MemRefType type;
  bool isResult, isWritten;
};
} // namespace

/// The entry hands over a pointer to the first element, so the offset is 0.
static bool canBind(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  return type && toDataType(type.getElementType()) && !type.getMemorySpace() &&
         succeeded(type.getStridesAndOffset(strides, offset)) &&
         (offset == 0 || ShapedType::isDynamic(offset));
}

/// `body` takes its arguments, its results, the arena and the context.
static FailureOr<SmallVector<Parameter>>
getParameters(func::FuncOp body, unsigned arguments,
              const llvm::BitVector &written) {
  SmallVector<Parameter> parameters;
  llvm::StringSet<> outputNames;
  for (BlockArgument value : body.getArguments().drop_back(2)) {
    unsigned index = value.getArgNumber();
    bool isResult = index >= arguments;
    std::string name = isResult ? "result" + std::to_string(index - arguments)
                                : "arg" + std::to_string(index);
    if (auto given = body.getArgAttrOfType<StringAttr>(
            index, SparseAttnDialect::kNameAttr))
      name = given.str();
    auto type = dyn_cast<MemRefType>(value.getType());
    if (!canBind(type))
      return emitError(value.getLoc(), "'")
             << name
             << "' must be a ranked tensor or a strided memref, of floats or "
                "integers of whole bytes, but is "
             << value.getType();
    if (written[index] && !outputNames.insert(name).second)
      return emitError(value.getLoc(), "each output needs a name of its own, "
                                       "but two are called '")
             << name << "'";
    parameters.push_back({name, type, isResult, written[index]});
  }
  return parameters;
}

static func::FuncOp addFunction(ModuleSymbols &symbols, func::FuncOp after,
                                const Twine &name, TypeRange arguments) {
  Builder builder(after);
  auto function = func::FuncOp::create(
      after.getLoc(), name.str(),
      builder.getFunctionType(arguments, builder.getI32Type()));
  function.addEntryBlock();
  symbols.table.insert(function, std::next(after->getIterator()));
  return function;
}

/// Checks element `index` of `tensors`, and returns it as a memref.
static Value bind(RuntimeEmitter &emit, const Parameter &parameter,
                  Value context, Value tensors, size_t index, Value shape) {
  MemRefType type = parameter.type;
  Value strides = type.getLayout().isIdentity()
                      ? emit.null()
                      : emit.constantSizes(type.getStridesAndOffset().first);
  Value descriptor = emit.allocate(emit.getDescriptorBytes(type));
  emit.returnOnFailure(
      emit.callRuntime("sparseAttnBindTensor",
                       {context, emit.constantString(parameter.name),
                        emit.describeType(type, shape, strides),
                        emit.at(tensors, index * sizeof(DLTensor)),
                        emit.integer(parameter.isResult, 1), descriptor}));
  return emit.fromLLVM(emit.load(emit.getDescriptorType(type), descriptor),
                       type);
}

static Value bindArena(RuntimeEmitter &emit, Value context, MemRefType type) {
  Location loc = emit.getLoc();
  auto arena =
      MemRefDescriptor::poison(emit, loc, emit.getDescriptorType(type));
  auto field = [&](size_t offset) {
    return emit.load(emit.getI64Type(), context, offset);
  };
  Value skipped = field(offsetof(SparseAttnContext, workspace_offset));
  Value start =
      LLVM::GEPOp::create(emit, emit.getPointerType(), emit.getI8Type(),
                          emit.load(emit.getPointerType(), context,
                                    offsetof(SparseAttnContext, workspace)),
                          skipped);
  arena.setAllocatedPtr(emit, loc, start);
  arena.setAlignedPtr(emit, loc, start);
  arena.setConstantOffset(emit, loc, 0);
  arena.setSize(
      emit, loc, 0,
      LLVM::SubOp::create(
          emit, field(offsetof(SparseAttnContext, workspace_bytes)), skipped));
  arena.setConstantStride(emit, loc, 0, 1);
  return emit.fromLLVM(arena, type);
}

/// Fills in the function that sparseAttnRunProgram runs.
static void emitProgram(RuntimeEmitter emit, ValueRange given,
                        ArrayRef<Parameter> parameters, func::FuncOp body,
                        func::FuncOp shapes) {
  Value context = given[0], arguments = given[1], results = given[2];
  size_t count = shapes.getNumArguments();
  SmallVector<Value> operands;
  for (auto [index, parameter] : llvm::enumerate(parameters.take_front(count)))
    operands.push_back(bind(emit, parameter, context, arguments, index,
                            emit.constantSizes(parameter.type.getShape())));

  ValueRange sizes = func::CallOp::create(emit, shapes, operands).getResults();
  for (auto [index, parameter] :
       llvm::enumerate(parameters.drop_front(count))) {
    size_t rank = parameter.type.getRank();
    Value shape = emit.allocate(rank * sizeof(int64_t));
    for (size_t i = 0; i < rank; ++i)
      emit.store(emit.toLLVM(sizes[i]), shape, i * sizeof(int64_t));
    sizes = sizes.drop_front(rank);
    operands.push_back(bind(emit, parameter, context, results, index, shape));
  }
  operands.push_back(
      bindArena(emit, context,
                cast<MemRefType>(body.getArgumentTypes()[operands.size()])));
  operands.push_back(context);
  func::ReturnOp::create(
      emit, func::CallOp::create(emit, body, operands).getResults());
}

static DictionaryAttr getSignature(Builder &builder, StringRef name,
                                   ArrayRef<Parameter> parameters) {
  SmallVector<Attribute> lists[2];
  for (const Parameter &parameter : parameters)
    lists[parameter.isResult].push_back(builder.getDictionaryAttr(
        {{"name", builder.getStringAttr(parameter.name)},
         {"type", TypeAttr::get(parameter.type)},
         {"written", builder.getBoolAttr(parameter.isWritten)}}));
  return builder.getDictionaryAttr(
      {{"name", builder.getStringAttr(name)},
       {"arguments", builder.getArrayAttr(lists[0])},
       {"results", builder.getArrayAttr(lists[1])}});
}

LogicalResult sparse_attn::emitEntry(ModuleSymbols &symbols, StringRef name,
                                     func::FuncOp body, func::FuncOp shapes,
                                     const llvm::BitVector &written) {
  FailureOr<SmallVector<Parameter>> parameters =
      getParameters(body, shapes.getNumArguments(), written);
  if (failed(parameters))
    return failure();
  Builder builder(body);
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  func::FuncOp program = addFunction(symbols, body, name + ".program",
                                     {pointer, pointer, pointer});
  emitProgram({symbols, program}, program.getArguments(), *parameters, body,
              shapes);
  for (func::FuncOp function : {body, shapes, program}) {
    function.setPrivate();
    function->setDiscardableAttr(
        "llvm.linkage",
        builder.getAttr<LLVM::LinkageAttr>(LLVM::Linkage::Internal));
  }

  func::FuncOp entry = addFunction(symbols, program, "sparse_attn_" + name,
                                   {pointer, pointer, pointer});
  entry->setDiscardableAttr(SparseAttnDialect::kSignatureAttr,
                            getSignature(builder, name, *parameters));
  RuntimeEmitter emit(symbols, entry);
  SmallVector<Value> operands = {emit.toLLVM(func::ConstantOp::create(
      emit, program.getFunctionType(), program.getName()))};
  llvm::append_range(operands, entry.getArguments());
  func::ReturnOp::create(emit,
                         emit.callRuntime("sparseAttnRunProgram", operands));
  return success();
}
