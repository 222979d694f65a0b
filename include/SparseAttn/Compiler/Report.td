//===- Report.td - What a program costs --------------------*- tablegen -*-===//

#ifndef SPARSEATTN_COMPILER_REPORT_TD
#define SPARSEATTN_COMPILER_REPORT_TD

include "mlir/Pass/PassBase.td"

def ReportPass : Pass<"sparse-attn-report", "::mlir::ModuleOp"> {
  let summary = "Print what each op costs for a batch of given lengths";
  let description = [{
    Compiles a copy of the module, and prints each op's folded policy, variant,
    blocks kept, FLOPs, bytes and scratch, and each function's totals and
    workspace. It asks the runtime for the workspace, so it is in `sparse-opt` and
    not in the plugin. The sizes below stand in where a type has none.
  }];
  let options = [
    ListOption<"keys", "keys", "int", "Each request's keys">,
    ListOption<"queries", "queries", "int",
               "Each request's queries, or one count for all; its keys by default">,
    Option<"heads", "heads", "int", /*default=*/"32", "Heads of queries">,
    Option<"kvHeads", "kv-heads", "int", /*default=*/"8", "Heads of keys and values">,
    Option<"headSize", "head-size", "int", /*default=*/"128", "Channels of a head">,
    Option<"pageSize", "page-size", "int", /*default=*/"16", "Tokens in a page">
  ];
}

#endif // SPARSEATTN_COMPILER_REPORT_TD
