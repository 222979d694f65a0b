//===- Registration.cpp - The dialect and its passes, from C --------------===//

#include "SparseAttn-c/Registration.h"
#include "SparseAttn/Dialect/Dialect.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/CAPI/Registration.h"

using namespace mlir;
using namespace sparse_attn;

// MLIR's macro for this would leave the interfaces out.
MlirDialectHandle mlirGetDialectHandle__sparse_attn__() {
  static MlirDialectRegistrationHooks hooks = {
      [](MlirDialectRegistry registry) { registerDialect(*unwrap(registry)); },
      [](MlirContext context) {
        DialectRegistry registry;
        registerDialect(registry);
        unwrap(context)->appendDialectRegistry(registry);
        return wrap(unwrap(context)->getOrLoadDialect<SparseAttnDialect>());
      },
      [] { return wrap(SparseAttnDialect::getDialectNamespace()); }};
  return {&hooks};
}

void sparseAttnRegisterPipelineDialects(MlirDialectRegistry registry) {
  registerPipelineDialects(*unwrap(registry));
}

void sparseAttnRegisterPasses() { registerPasses(); }
