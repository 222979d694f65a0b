//===- ImportStablehlo.cpp - Custom calls as our ops ----------------------===//

#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/FormatVariadic.h"

namespace sparse_attn {
#define GEN_PASS_DEF_IMPORTSTABLEHLOPASS
#include "SparseAttn/Transforms/Passes.h.inc"
} // namespace sparse_attn

using namespace mlir;
using namespace sparse_attn;

namespace {

/// Reads one custom call strictly: it honours each attribute, or refuses it.
class Importer {
public:
  Importer(Operation *call, NamedAttrList attributes,
           RegisteredOperationName name)
      : call(call), attributes(std::move(attributes)), name(name),
        builder(call) {}

  LogicalResult run() {
    Attribute aliases = attributes.erase("output_operand_aliases");
    if (failed(readCallAttributes()))
      return failure();
    OperationState state(call->getLoc(), name);
    state.addTypes(call->getResultTypes());
    if (failed(readOperands(state)))
      return failure();
    Operation *op = builder.create(state);
    if (failed(readOptions(op)) || failed(verify(op)) ||
        failed(verifyAliases(cast<RuntimeOp>(op), aliases)))
      return failure();
    call->replaceAllUsesWith(op);
    call->erase();
    return success();
  }

private:
  InFlightDiagnostic refuse() {
    return emitError(call->getLoc()) << "the custom call of '" << name << "' ";
  }

  static bool isEmpty(Attribute value) {
    auto text = dyn_cast<StringAttr>(value);
    auto list = dyn_cast<ArrayAttr>(value);
    return (text && text.empty()) || (list && list.empty());
  }

  static bool isRowMajor(Attribute layout) {
    auto order = dyn_cast<DenseIntElementsAttr>(layout);
    return order &&
           llvm::all_of(llvm::enumerate(order), [&](const auto &entry) {
             return entry.value() == order.size() - 1 - entry.index();
           });
  }

  /// Leaves the op's own attributes in `options`.
  LogicalResult readCallAttributes() {
    for (NamedAttribute attribute : attributes) {
      StringRef key = attribute.getName();
      Attribute value = attribute.getValue();
      if (key == "backend_config" || key == "mhlo.backend_config") {
        auto entries = dyn_cast<DictionaryAttr>(value);
        if (entries && options.empty())
          options = entries;
        else if (!isEmpty(value))
          return refuse()
                 << "must have one dictionary as its configuration, but has "
                 << value;
      } else if (key == "operand_layouts" || key == "result_layouts") {
        auto layouts = dyn_cast<ArrayAttr>(value);
        if (!layouts || !llvm::all_of(layouts, isRowMajor))
          return refuse() << "must have row-major '" << key << "', but has "
                          << value;
      } else if (!(key == "called_computations" && isEmpty(value)) &&
                 key != "call_target_name" && key != "api_version" &&
                 key != "has_side_effect") {
        return refuse() << "cannot honour its attribute '" << key << "'";
      }
    }
    return success();
  }

  /// Takes a string out of the options; `text` stays null if there is none.
  LogicalResult takeText(StringRef key, StringAttr &text) {
    Attribute value = options.erase(key);
    text = dyn_cast_if_present<StringAttr>(value);
    if (value && !text)
      return refuse() << "must have a string as '" << key << "', but has "
                      << value;
    return success();
  }

  LogicalResult readOperands(OperationState &state) {
    SmallVector<StringRef> inputs =
        name.getInterface<RuntimeOp>()->getInputNames();
    StringAttr listed, policy;
    if (failed(takeText("operands", listed)) ||
        failed(takeText("policy", policy)))
      return failure();
    SmallVector<StringRef> names;
    if (listed)
      listed.getValue().split(names, ',');
    else
      for (StringRef input : inputs)
        if (!input.ends_with("?") && input != "policy")
          names.push_back(input.rtrim('*'));
    if (names.size() != call->getNumOperands())
      return refuse() << "must have an operand for each of (" << names
                      << "), but has " << call->getNumOperands()
                      << ": name them in 'operands'";
    SmallVector<Value> values = call->getOperands();
    if (policy) {
      auto rules = dyn_cast_if_present<RetentionAttr>(parseAttribute(
          ("#sparse_attn.retention<" + policy.getValue() + ">").str(),
          builder.getContext()));
      if (!rules)
        return refuse() << "must have the parameters of a "
                           "#sparse_attn.retention as 'policy', but has "
                        << policy;
      names.push_back("policy");
      values.push_back(RetainOp::create(builder, call->getLoc(), rules));
    }

    for (StringRef given : names)
      if (llvm::none_of(inputs, [&](StringRef input) {
            return input.rtrim("?*") == given.trim();
          }))
        return refuse() << "has no operand '" << given.trim() << "'; it has "
                        << inputs;
    SmallVector<int32_t> counts;
    for (StringRef input : inputs) {
      int32_t &count = counts.emplace_back(0);
      for (auto [given, value] : llvm::zip_equal(names, values)) {
        if (given.trim() == input.rtrim("?*")) {
          state.addOperands(value);
          ++count;
        }
      }
      if ((count == 0 && !input.ends_with("?")) ||
          (count > 1 && !input.ends_with("*")))
        return refuse() << "must have one '" << input.rtrim("?*")
                        << "', but has " << count;
    }
    counts.append(2, 0); // `outs` and `scratch`
    state.addAttribute("operandSegmentSizes",
                       builder.getDenseI32ArrayAttr(counts));
    return success();
  }

  template <typename Attr>
  Attribute toEnum(StringAttr text) {
    auto value = symbolizeEnum<decltype(Attr().getValue())>(text);
    return value ? Attribute(Attr::get(builder.getContext(), *value)) : text;
  }

  /// Front ends have only numbers of several widths, booleans and strings.
  Attribute toOwn(StringRef key, Attribute value) {
    if (isa<BoolAttr>(value))
      return key == "causal" ? value : builder.getUnitAttr();
    if (auto number = dyn_cast<IntegerAttr>(value);
        number && number.getType().isSignlessInteger(32))
      return builder.getI64IntegerAttr(number.getInt());
    if (auto number = dyn_cast<FloatAttr>(value))
      return builder.getF64FloatAttr(number.getValueAsDouble());
    auto text = dyn_cast<StringAttr>(value);
    if (!text)
      return value;
    if (key == "order")
      return toEnum<OrderAttr>(text);
    if (name.getTypeID() == TypeID::get<PagedPrefillOp>())
      return toEnum<PrefillVariantAttr>(text);
    return name.getTypeID() == TypeID::get<PagedDecodeOp>()
               ? toEnum<DecodeVariantAttr>(text)
               : toEnum<TopKVariantAttr>(text);
  }

  LogicalResult readOptions(Operation *op) {
    for (NamedAttribute option : options) {
      StringAttr key = option.getName();
      if (key == "operandSegmentSizes" ||
          !llvm::is_contained(name.getAttributeNames(), key))
        return refuse() << "has no attribute '" << key.getValue() << "'";
      // A property of the wrong kind is not stored.
      Attribute value = toOwn(key, option.getValue());
      op->setInherentAttr(key, value);
      if (op->getInherentAttr(key) != value)
        return refuse() << "cannot have " << option.getValue() << " as '"
                        << key.getValue() << "'";
      if (isa<UnitAttr>(value) &&
          option.getValue() == builder.getBoolAttr(false))
        op->setInherentAttr(key, {});
    }
    return success();
  }

  /// With no alias, the caller expects its operand to stay as it was.
  LogicalResult verifyAliases(RuntimeOp op, Attribute aliases) {
    std::string expected, found;
    for (auto [result, updated] : llvm::enumerate(op.getUpdatedOperands()))
      expected += llvm::formatv(
          "#stablehlo.output_operand_alias<output_tuple_indices = [{0}], "
          "operand_index = {1}, operand_tuple_indices = []>",
          result,
          llvm::find(call->getOperands(), updated->get()) -
              call->operand_begin());
    if (auto list = dyn_cast_if_present<ArrayAttr>(aliases)) {
      SmallVector<std::string> texts;
      for (Attribute alias : list)
        llvm::raw_string_ostream(texts.emplace_back()) << alias;
      llvm::sort(texts);
      found = llvm::join(texts, "");
    }
    if (found == expected)
      return success();
    return refuse()
           << "must alias each cache that it updates to its result, and "
              "nothing else: expected ["
           << expected << "], but found [" << found << "]";
  }

  Operation *call;
  NamedAttrList attributes, options;
  RegisteredOperationName name;
  OpBuilder builder;
};

} // namespace

static LogicalResult importCall(Operation *call) {
  if (call->getName().getStringRef() != "stablehlo.custom_call")
    return success();
  NamedAttrList attributes = call->getDiscardableAttrDictionary();
  if (auto properties =
          dyn_cast_if_present<DictionaryAttr>(call->getPropertiesAsAttribute()))
    attributes.append(properties);
  auto target =
      dyn_cast_if_present<StringAttr>(attributes.get("call_target_name"));
  if (!target || !target.getValue().starts_with("sparse_attn."))
    return success();
  auto name = RegisteredOperationName::lookup(target, call->getContext());
  if (!name || !name->hasInterface<RuntimeOp>())
    return emitError(call->getLoc(),
                     "a custom call must name an op that computes, but names ")
           << target;
  return Importer(call, attributes, *name).run();
}

namespace {
struct ImportStablehlo
    : sparse_attn::impl::ImportStablehloPassBase<ImportStablehlo> {
  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (failed(importCall(op)))
        signalPassFailure();
    });
  }
};
} // namespace
