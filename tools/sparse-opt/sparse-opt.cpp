//===- sparse-opt.cpp - Runs passes on a program --------------------------===//

#include "SparseAttn/Transforms/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  sparse_attn::registerDialects(registry);
  sparse_attn::registerPasses();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "The SparseAttn optimizer\n", registry));
}
