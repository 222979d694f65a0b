//===- RuntimeFunctions.h - The runtime, by name ----------------*- C++ -*-===//

#ifndef SPARSEATTN_LIB_COMPILER_RUNTIMEFUNCTIONS_H
#define SPARSEATTN_LIB_COMPILER_RUNTIMEFUNCTIONS_H

#include "SparseAttn/Runtime/Entry.h"
#include "llvm/ADT/StringMap.h"

namespace sparse_attn {

/// All that the pipeline emits calls of.
inline llvm::StringMap<void *> getRuntimeFunctions() {
#define NAMED(function)                                                        \
  {                                                                            \
    #function, reinterpret_cast<void *>(&(function))                           \
  }
  return {
      NAMED(sparseAttnAppendKvCache),    NAMED(sparseAttnAssert),
      NAMED(sparseAttnBindInteger),      NAMED(sparseAttnBindTensor),
      NAMED(sparseAttnCompactKvCache),   NAMED(sparseAttnGatherKvPageOffsets),
      NAMED(sparseAttnMergeStates),      NAMED(sparseAttnPagedDecode),
      NAMED(sparseAttnPagedPrefill),     NAMED(sparseAttnQueryProgram),
      NAMED(sparseAttnQuestScores),      NAMED(sparseAttnRunProgram),
      NAMED(sparseAttnSelect),           NAMED(sparseAttnSelectDecode),
      NAMED(sparseAttnSelectList),       NAMED(sparseAttnStemScores),
      NAMED(sparseAttnTopKPerRowDecode), NAMED(sparseAttnTopKPerRowPrefill),
      NAMED(sparseAttnMapSlots),         NAMED(sparseAttnCausalRanges),
      NAMED(sparseAttnIndexerScores),    NAMED(sparseAttnIndexerTopK),
      NAMED(sparseAttnSparseMla),        NAMED(sparseAttnVerticalSlashScores),
      NAMED(sparseAttnTokenScores),      NAMED(sparseAttnSelectTokens),
      NAMED(sparseAttnCheckOverlaps),
  };
#undef NAMED
}

} // namespace sparse_attn

#endif // SPARSEATTN_LIB_COMPILER_RUNTIMEFUNCTIONS_H
