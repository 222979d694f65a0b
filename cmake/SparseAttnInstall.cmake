# The package for find_package(SparseAttn).

include(CMakePackageConfigHelpers)
set(package lib/cmake/SparseAttn)

# Installs targets, and exports SparseAttnX as SparseAttn::X.
function(sparse_attn_install part)
  foreach(target ${ARGN})
    string(REGEX REPLACE "^SparseAttn" "" name ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  endforeach()
  install(TARGETS ${ARGN} EXPORT SparseAttn${part}Targets
          ARCHIVE DESTINATION lib LIBRARY DESTINATION lib)
  install(EXPORT SparseAttn${part}Targets NAMESPACE SparseAttn::
          DESTINATION ${package})
endfunction()

install(DIRECTORY include/SparseAttn/Runtime DESTINATION include/SparseAttn)
if(SPARSE_ATTN_COMPILER)
  # The tools hold their own MLIR, so using them needs none.
  sparse_attn_install(Runtime SparseAttnHeaders SparseAttnRuntime SparseAttnPlugin
                      sparse-compile sparse-opt sparse-run)
  sparse_attn_install(Compiler SparseAttnRules SparseAttnDialect
                      SparseAttnTransforms SparseAttnCAPI)
  foreach(root ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    install(DIRECTORY ${root}/include/SparseAttn/Dialect
                      ${root}/include/SparseAttn/Transforms
            DESTINATION include/SparseAttn
            FILES_MATCHING REGEX "\\.(h|h\\.inc|td)$")
  endforeach()
  install(DIRECTORY include/SparseAttn-c DESTINATION include)
else()
  sparse_attn_install(Runtime SparseAttnHeaders SparseAttnRuntime)
endif()

configure_file(cmake/SparseAttnConfig.cmake.in SparseAttnConfig.cmake @ONLY)
write_basic_package_version_file(SparseAttnConfigVersion.cmake
                                 COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/SparseAttnConfig.cmake
              ${PROJECT_BINARY_DIR}/SparseAttnConfigVersion.cmake
        DESTINATION ${package})
