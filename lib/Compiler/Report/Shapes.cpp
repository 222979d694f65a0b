//===- Shapes.cpp - The sizes of a planned function for one batch ---------===//

#include "Shapes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace sparse_attn;
using namespace sparse_attn::reporting;

static constexpr int64_t kUsualIndexerHeads = 64;

/// The last dimensions of an operand, as far as its name tells them.
static SmallVector<int64_t> getUsualShape(RuntimeOp op, StringRef name,
                                          int64_t rank,
                                          const Workload &workload) {
  const auto &[queries, keys, heads, kvHeads, headSize, pageSize] = workload;
  auto requests = int64_t(keys.size());
  int64_t tokens = llvm::sum_of(queries, int64_t(0)),
          longest = *llvm::max_element(keys), pages = 0;
  for (int count : keys)
    pages += ceilDiv(count, int(pageSize));
  int64_t width = ceilDiv(longest, int(pageSize));
  int blockSize = getBlockSize(op);
  int64_t rows = ceilDiv(*llvm::max_element(queries), blockSize),
          columns = ceilDiv(longest, blockSize);

  using Shape = SmallVector<int64_t>;
  if (isIndexer(op) && name.starts_with("k_"))
    return name == "k_cache" ? Shape{pages, pageSize, kIndexerHeadSize}
                             : Shape{pages, pageSize};
  if (isIndexer(op) && (name == "q" || name == "weights"))
    return name == "q" ? Shape{tokens, kUsualIndexerHeads, kIndexerHeadSize}
                       : Shape{tokens, kUsualIndexerHeads};
  if (isa<SparseMlaOp, MapSlotsOp>(op) && name == "indices")
    return {tokens, longest};
  if (isa<SparseMlaOp>(op) && name == "q")
    return {tokens, heads, kSlotChannels};
  if (name == "scores" && rank < 4)
    return rank == 3 ? Shape{requests, kvHeads, columns}
                     : Shape{requests, columns};
  return llvm::StringSwitch<Shape>(name)
      .Cases({"q", "partial_out"}, {tokens, heads, headSize})
      .Case("partial_lse", {tokens, heads})
      .Cases({"k", "v"}, {tokens, kvHeads, headSize})
      .Cases({"k_cache", "v_cache"}, {pages, kvHeads, pageSize, headSize})
      .Case("page_summaries", {pages, kvHeads, 2, headSize})
      .Cases({"block_tables", "dst_block_tables", "slot_tables",
              "kv_page_offsets"},
             rank == 2 ? Shape{requests, width}
                       : Shape{kvHeads, requests, 2, width})
      .Cases({"seq_lens", "q_seq_lens", "kv_seq_lens", "num_prompt_tokens",
              "counts", "query_chunk_idx", "q_positions", "k_positions"},
             {kvHeads, requests})
      .Cases({"cu_seqlens_q", "offsets", "block_offsets", "sparse_kv_offsets"},
             {requests + 1})
      .Cases({"scores", "mask"}, {requests, heads, rows, columns})
      .Cases({"row_starts", "row_ends", "request_ids"}, {tokens})
      .Case("pool", {pages * pageSize, kSlotChannels})
      .Case("logits", {tokens, longest})
      .Case("available_blocks", {requests, longest})
      .Cases({"alibi_slopes", "sinks"}, {heads})
      .Case("q_scale", rank == 2 ? Shape{tokens, heads} : Shape{1})
      .Cases({"k_scale", "v_scale"},
             rank == 3 ? Shape{pages, kvHeads, pageSize} : Shape{1})
      .Default({});
}

Shapes::Shapes(func::FuncOp function, Workload &workload) {
  function.walk([&](RuntimeOp op) {
    auto adopt = [&](StringRef name, int dimension, int64_t &size) {
      if (Value input = getInput(op, name))
        if (int64_t own =
                cast<ShapedType>(input.getType()).getDimSize(dimension);
            own > 0)
          size = own;
    };
    if (isa<CausalRangesOp>(op))
      return;
    if (auto size = op->getAttrOfType<IntegerAttr>("page_size"))
      workload.pageSize = size.getInt();
    if (isIndexer(op))
      return adopt("k_cache", 1, workload.pageSize);
    if (isa<SparseMlaOp>(op))
      workload.kvHeads = 1;
    adopt("q", 1, workload.heads);
    adopt("q", 2, workload.headSize);
    adopt("k_cache", 1, workload.kvHeads);
    adopt("k_cache", 2, workload.pageSize);
    adopt("k_cache", 3, workload.headSize);
  });

  auto companion = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      function, function->getAttrOfType<SymbolRefAttr>(
                    SparseAttnDialect::kResultShapesAttr));
  unsigned arguments = companion.getNumArguments();
  function.walk([&](RuntimeOp op) {
    for (StringRef marked : op.getInputNames()) {
      StringRef name = marked.rtrim("?*");
      Value input = getInput(op, name);
      auto type = input ? dyn_cast<MemRefType>(input.getType()) : MemRefType();
      if (!type)
        continue;
      SmallVector<int64_t> usual =
          getUsualShape(op, name, type.getRank(), workload);
      for (auto [dimension, size] :
           llvm::zip(llvm::reverse(llvm::seq(type.getRank())),
                     llvm::reverse(usual))) {
        auto traced = trace(input, dimension);
        if (auto *place = std::get_if<Place>(&traced);
            place && place->first < arguments)
          sizes.try_emplace(*place, size);
      }
    }
  });

  // The results follow the arguments, and the arena follows them.
  auto size = companion.front().getTerminator()->operand_begin();
  for (BlockArgument result :
       function.getArguments().drop_front(arguments).drop_back())
    for (int64_t dimension :
         llvm::seq(cast<MemRefType>(result.getType()).getRank())) {
      int64_t value = evaluate(*size++);
      sizes[{result.getArgNumber(), dimension}] = value;
    }
}

std::variant<Shapes::Place, OpFoldResult>
Shapes::trace(Value buffer, int64_t dimension) const {
  auto type = cast<MemRefType>(buffer.getType());
  Builder builder(buffer.getContext());
  OpFoldResult size = builder.getIndexAttr(type.getDimSize(dimension));
  if (!type.isDynamicDim(dimension))
    return size;
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return Place{argument.getArgNumber(), dimension};
  Operation *op = buffer.getDefiningOp();
  if (isa<memref::CastOp>(op))
    return trace(op->getOperand(0), dimension);
  if (auto choice = dyn_cast<arith::SelectOp>(op))
    return trace(evaluate(choice.getCondition()) ? choice.getTrueValue()
                                                 : choice.getFalseValue(),
                 dimension);
  if (auto view = dyn_cast<memref::ViewOp>(op))
    size = view.getSizes()[type.getDynamicDimIndex(dimension)];
  else if (auto slice = dyn_cast<OffsetSizeAndStrideOpInterface>(op))
    size = slice.getSizes()[type.getDynamicDimIndex(dimension)];
  if (auto value = dyn_cast<Value>(size))
    if (auto other = value.getDefiningOp<memref::DimOp>();
        other && other.getConstantIndex())
      return trace(other.getSource(), *other.getConstantIndex());
  return size;
}

int64_t Shapes::sizeOf(Value buffer, int64_t dimension) const {
  auto traced = trace(buffer, dimension);
  if (auto *place = std::get_if<Place>(&traced))
    return sizes.lookup_or(*place, kDynamic);
  OpFoldResult size = std::get<OpFoldResult>(traced);
  return isa<Value>(size) ? evaluate(cast<Value>(size))
                          : *getConstantIntValue(size);
}

SmallVector<int64_t> Shapes::shapeOf(Value buffer) const {
  return llvm::map_to_vector(
      llvm::seq(cast<MemRefType>(buffer.getType()).getRank()),
      [&](int64_t i) { return sizeOf(buffer, i); });
}

int64_t Shapes::evaluate(Value integer) const {
  if (auto found = known.find(integer); found != known.end())
    return found->second;
  int64_t value = fold(integer);
  if (value != kDynamic)
    known[integer] = value;
  return value;
}

int64_t Shapes::fold(Value integer) const {
  if (scf::ForOp loop = scf::getForInductionVarOwner(integer))
    return evaluate(loop.getLowerBound());
  Operation *op = integer.getDefiningOp();
  if (auto dim = dyn_cast_if_present<memref::DimOp>(op);
      dim && dim.getConstantIndex())
    return sizeOf(dim.getSource(), *dim.getConstantIndex());
  if (!op || op->getNumRegions() || op->getNumResults() != 1)
    return kDynamic;
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands()) {
    int64_t value =
        operand.getType().isIntOrIndex() ? evaluate(operand) : kDynamic;
    if (value == kDynamic)
      return kDynamic;
    operands.push_back(IntegerAttr::get(operand.getType(), value));
  }
  SmallVector<OpFoldResult> results;
  if (failed(op->fold(operands, results)) || results.empty())
    return kDynamic;
  if (auto same = dyn_cast<Value>(results[0]))
    return evaluate(same);
  return getConstantIntValue(results[0]).value_or(kDynamic);
}
