//===- lower-from-c.c - The pipeline through MLIR's C API -----------------===//

#include "SparseAttn-c/Registration.h"
#include "mlir-c/Pass.h"

#include <stdio.h>

static void print(MlirStringRef text, void *file) {
  fwrite(text.data, 1, text.length, file);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: lower-from-c program.mlir\n", stderr);
    return 1;
  }
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  mlirDialectHandleInsertDialect(mlirGetDialectHandle__sparse_attn__(),
                                 registry);
  sparseAttnRegisterPipelineDialects(registry);
  sparseAttnRegisterPasses();
  MlirContext context =
      mlirContextCreateWithRegistry(registry, /*threadingEnabled=*/false);

  MlirModule module = mlirModuleCreateParseFromFile(
      context, mlirStringRefCreateFromCString(argv[1]));
  MlirPassManager manager = mlirPassManagerCreate(context);
  if (mlirModuleIsNull(module) ||
      mlirLogicalResultIsFailure(
          mlirParsePassPipeline(mlirPassManagerGetAsOpPassManager(manager),
                                mlirStringRefCreateFromCString(
                                    "builtin.module(sparse-attn-pipeline)"),
                                print, stderr)) ||
      mlirLogicalResultIsFailure(
          mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module))))
    return 1;
  mlirOperationPrint(mlirModuleGetOperation(module), print, stdout);

  mlirPassManagerDestroy(manager);
  mlirModuleDestroy(module);
  mlirContextDestroy(context);
  mlirDialectRegistryDestroy(registry);
  return 0;
}
