include_directories(${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/include)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/Compiler
                    ${CMAKE_CURRENT_BINARY_DIR}/Dialect
                    ${CMAKE_CURRENT_BINARY_DIR}/Transforms)

set(LLVM_TARGET_DEFINITIONS Dialect/Ops.td)
mlir_tablegen(Dialect/Dialect.h.inc -gen-dialect-decls -dialect=sparse_attn)
mlir_tablegen(Dialect/Dialect.cpp.inc -gen-dialect-defs -dialect=sparse_attn)
mlir_tablegen(Dialect/Types.h.inc -gen-typedef-decls -typedefs-dialect=sparse_attn)
mlir_tablegen(Dialect/Types.cpp.inc -gen-typedef-defs -typedefs-dialect=sparse_attn)
mlir_tablegen(Dialect/Ops.h.inc -gen-op-decls)
mlir_tablegen(Dialect/Ops.cpp.inc -gen-op-defs)

set(LLVM_TARGET_DEFINITIONS Dialect/Attributes.td)
mlir_tablegen(Dialect/Enums.h.inc -gen-enum-decls)
mlir_tablegen(Dialect/Enums.cpp.inc -gen-enum-defs)
mlir_tablegen(Dialect/Attributes.h.inc -gen-attrdef-decls -attrdefs-dialect=sparse_attn)
mlir_tablegen(Dialect/Attributes.cpp.inc -gen-attrdef-defs -attrdefs-dialect=sparse_attn)

set(LLVM_TARGET_DEFINITIONS Dialect/Interfaces.td)
mlir_tablegen(Dialect/Interfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(Dialect/Interfaces.cpp.inc -gen-op-interface-defs)

set(LLVM_TARGET_DEFINITIONS Transforms/Passes.td)
mlir_tablegen(Transforms/Passes.h.inc -gen-pass-decls -name SparseAttn)

set(LLVM_TARGET_DEFINITIONS Compiler/Report.td)
mlir_tablegen(Compiler/Report.h.inc -gen-pass-decls -name SparseAttnReport)

add_custom_target(SparseAttnIncGen DEPENDS ${TABLEGEN_OUTPUT})
