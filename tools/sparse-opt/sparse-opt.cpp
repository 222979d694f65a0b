//===- sparse-opt.cpp - Runs passes on a program --------------------------===//

#include "SparseAttn/Compiler/Report.h"
#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  sparse_attn::registerDialect(registry);
  sparse_attn::registerPipelineDialects(registry);
  sparse_attn::registerPasses();
  sparse_attn::registerReportPass();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "The SparseAttn optimizer\n", registry));
}
