//===- Plugin.cpp - The dialect and its passes for mlir-opt ---------------===//

#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

// The dialect's plugin brings the passes too, so one option is enough.
extern "C" [[gnu::visibility("default")]] DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseAttn", SPARSE_ATTN_VERSION,
          [](DialectRegistry *registry) {
            sparse_attn::registerDialect(*registry);
            sparse_attn::registerPasses();
          }};
}

extern "C" [[gnu::visibility("default")]] PassPluginLibraryInfo
mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "SparseAttn", SPARSE_ATTN_VERSION,
          sparse_attn::registerPasses};
}
