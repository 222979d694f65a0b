//===- Ops.td - All ops of the dialect ---------------------*- tablegen -*-===//

include "SparseAttn/Dialect/PolicyOps.td"
include "SparseAttn/Dialect/PrefillOps.td"
include "SparseAttn/Dialect/TopKOps.td"
