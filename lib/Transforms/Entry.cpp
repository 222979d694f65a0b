//===- Entry.cpp - The C entry of a function ------------------------------===//

#include "Entry.h"
#include "Buffers.h"
#include "SparseAttn/Runtime/Entry.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace sparse_attn;

/// The entry hands over a pointer to the first element, so the offset is 0.
static bool canBind(Type given) {
  if (given.isIndex() ||
      (given.isSignlessInteger() && given.getIntOrFloatBitWidth() - 1 < 64))
    return true;
  auto type = dyn_cast<MemRefType>(given);
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  return type && toDataType(type.getElementType()) && !type.getMemorySpace() &&
         succeeded(type.getStridesAndOffset(strides, offset)) &&
         (offset == 0 || ShapedType::isDynamic(offset));
}

static size_t bytesInTable(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref ? RuntimeEmitter::getDescriptorBytes(memref) : sizeof(int64_t);
}

FailureOr<SmallVector<Parameter>>
sparse_attn::getParameters(func::FuncOp body, unsigned arguments) {
  llvm::BitVector written = findWrittenArguments(body);
  SmallVector<Parameter> parameters;
  llvm::StringSet<> outputNames;
  size_t offset = 0;
  for (BlockArgument value : body.getArguments().drop_back()) {
    unsigned index = value.getArgNumber();
    bool isResult = index >= arguments;
    std::string name = isResult ? "result" + std::to_string(index - arguments)
                                : "arg" + std::to_string(index);
    if (auto given = body.getArgAttrOfType<StringAttr>(
            index, SparseAttnDialect::kNameAttr))
      name = given.str();
    Type type = value.getType();
    if (!canBind(type))
      return emitError(value.getLoc(), "'")
             << name
             << "' must be a ranked tensor or a strided memref, of floats or "
                "integers of whole bytes, or else one integer, but is "
             << value.getType();
    if (written[index] && !outputNames.insert(name).second)
      return emitError(value.getLoc(), "each output needs a name of its own, "
                                       "but two are called '")
             << name << "'";
    parameters.push_back({name, type, isResult, written[index],
                          isResult ? index - arguments : index, offset});
    offset += bytesInTable(type);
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

void sparse_attn::readFromTable(RuntimeEmitter &emit, func::FuncOp function,
                                ArrayRef<Parameter> parameters, Value table) {
  emit.setInsertionPointToStart(&function.front());
  auto read = [&](Type type, size_t offset) {
    return emit.fromLLVM(emit.load(emit.convertType(type), table, offset),
                         type);
  };
  for (auto [argument, parameter] :
       llvm::zip(function.getArguments(), parameters)) {
    // Most uses want one size, and scalars compile much faster than
    // descriptors.
    for (Operation *user : llvm::make_early_inc_range(argument.getUsers())) {
      auto dim = dyn_cast<memref::DimOp>(user);
      if (std::optional<int64_t> index =
              dim ? dim.getConstantIndex() : std::nullopt;
          index && uint64_t(*index) <
                       uint64_t(cast<MemRefType>(parameter.type).getRank())) {
        OpBuilder::InsertionGuard guard(emit);
        emit.setInsertionPoint(dim);
        dim.replaceAllUsesWith(
            read(dim.getType(), parameter.offset +
                                    RuntimeEmitter::kDescriptorHeaderBytes +
                                    *index * sizeof(int64_t)));
        dim.erase();
      }
    }
    emit.setInsertionPointToStart(&function.front());
    if (!argument.use_empty())
      argument.replaceAllUsesWith(read(parameter.type, parameter.offset));
  }
  (void)function.eraseArguments(
      llvm::BitVector(function.getNumArguments()).set(0, parameters.size()));
}

/// Fills in the function that sparseAttnRunProgram runs.
static void emitProgram(RuntimeEmitter emit, ValueRange given,
                        ArrayRef<Parameter> parameters, func::FuncOp body,
                        func::FuncOp shapes) {
  Value context = given[0];
  Value table = emit.allocate(
      llvm::sum_of(llvm::map_range(parameters, [](const Parameter &parameter) {
        return bytesInTable(parameter.type);
      })));
  auto declare = [&](MemRefType type, Value shape) {
    return emit.describeType(
        type, shape,
        type.getLayout().isIdentity()
            ? emit.null()
            : emit.constantSizes(type.getStridesAndOffset().first));
  };
  using Bound = SparseAttnBoundTensor;
  Value bound = emit.allocate(parameters.size() * sizeof(Bound));
  int64_t numBound = 0;
  // Integers have no `declared`.
  auto bind = [&](const Parameter &parameter, Value declared) {
    Value name = emit.constantString(parameter.name),
          slot = emit.at(table, parameter.offset);
    Value tensor = emit.at(given[1 + parameter.isResult],
                           parameter.index * sizeof(DLTensor));
    if (declared) {
      size_t offset = numBound++ * sizeof(Bound);
      emit.store(name, bound, offset + offsetof(Bound, name));
      emit.store(tensor, bound, offset + offsetof(Bound, tensor));
      emit.store(emit.integer(parameter.isWritten, 8), bound,
                 offset + offsetof(Bound, is_written));
    }
    emit.returnOnFailure(
        declared
            ? emit.callRuntime("sparseAttnBindTensor",
                               {context, name, declared, tensor,
                                emit.integer(parameter.isResult, 1), slot})
            : emit.callRuntime(
                  "sparseAttnBindInteger",
                  {name, tensor,
                   emit.integer(
                       emit.convertType(parameter.type).getIntOrFloatBitWidth(),
                       32),
                   slot}));
  };

  auto isInput = [](const Parameter &parameter) { return !parameter.isResult; };
  DenseMap<Type, Value> declarations;
  for (const Parameter &argument : parameters.take_while(isInput)) {
    Value &declared = declarations[argument.type];
    if (auto type = dyn_cast<MemRefType>(argument.type); type && !declared)
      declared = declare(type, emit.constantSizes(type.getShape()));
    bind(argument, declared);
  }

  ValueRange sizes = func::CallOp::create(emit, shapes, table).getResults();
  for (const Parameter &result : parameters.drop_while(isInput)) {
    auto type = cast<MemRefType>(result.type);
    bind(result,
         declare(type, emit.storeSizes(sizes.take_front(type.getRank()))));
    sizes = sizes.drop_front(type.getRank());
  }
  emit.returnOnFailure(emit.callRuntime(
      "sparseAttnCheckOverlaps", {context, bound, emit.integer(numBound)}));
  SmallVector<Value> operands = given;
  operands.push_back(table);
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

void sparse_attn::emitEntry(ModuleSymbols &symbols, StringRef name,
                            ArrayRef<Parameter> parameters, func::FuncOp body,
                            func::FuncOp shapes) {
  std::string symbol = ("sparse_attn_" + name).str();
  Builder builder(body);
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  unsigned arguments = shapes.getNumArguments();
  RuntimeEmitter sizing(symbols, shapes);
  readFromTable(sizing, shapes, parameters.take_front(arguments),
                appendArgument(shapes, pointer));
  func::FuncOp program = addFunction(symbols, body, name + ".program",
                                     {pointer, pointer, pointer});
  emitProgram({symbols, program}, program.getArguments(), parameters, body,
              shapes);
  for (func::FuncOp function : {body, shapes, program}) {
    function.setPrivate();
    function->setDiscardableAttr(
        "llvm.linkage",
        builder.getAttr<LLVM::LinkageAttr>(LLVM::Linkage::Internal));
  }

  // The runtime takes the program, and then what the export was given.
  auto addExport = [&](StringRef suffix, StringRef runtime, size_t pointers) {
    func::FuncOp function = addFunction(symbols, program, symbol + suffix,
                                        SmallVector<Type>(pointers, pointer));
    RuntimeEmitter emit(symbols, function);
    SmallVector<Value> operands = {emit.toLLVM(func::ConstantOp::create(
        emit, program.getFunctionType(), program.getName()))};
    llvm::append_range(operands, function.getArguments());
    func::ReturnOp::create(emit, emit.callRuntime(runtime, operands));
    return function;
  };
  NamedAttrList signature = getSignature(builder, name, parameters);
  signature.set("query",
                addExport("_workspace_size", "sparseAttnQueryProgram", 4)
                    .getSymNameAttr());
  addExport("", "sparseAttnRunProgram", 3)
      ->setDiscardableAttr(SparseAttnDialect::kSignatureAttr,
                           builder.getDictionaryAttr(signature));
}
