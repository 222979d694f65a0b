//===- Faults.cpp - The words for bad data --------------------------------===//

#include "Call.h"

#include <cinttypes>

using namespace sparse_attn;

void Call::refuse(const Fault &fault, const Lengths &lengths, Limit lastPage) {
  auto outside = [&](const std::string &what, int64_t least,
                     const Limit &limit) {
    verdict.fail(SparseAttnBadData,
                 "request %d: %s must be from %" PRId64 " to %" PRId64
                 " (%s), but is %" PRId64,
                 fault.request, what.c_str(), least, limit.value, limit.source,
                 fault.value);
  };
  std::string entry = "entry " + std::to_string(fault.detail);
  Limit lastPosition = {kPositionLimit - 1, "the last position"};
  switch (fault.kind) {
  case Fault::None:
    return;
  case Fault::Offset:
    return outside(std::string("its offset in '") + lengths.offsetsName + "'",
                   fault.detail, lengths.tokens);
  case Fault::Queries:
    return outside("the number of queries", 0, lengths.queries);
  case Fault::Keys:
    return outside(lengths.keysName, 0, lengths.keys);
  case Fault::PromptTokens:
    return outside("'num_prompt_tokens'", 0, Limit());
  case Fault::QueryPosition:
    return outside("'q_positions'", 0, lastPosition);
  case Fault::KeyPosition:
    return outside("'k_positions'", 0, lastPosition);
  case Fault::TotalKeys:
    return outside("the sum of 'seq_lens' so far", 0, lengths.totalKeys);
  case Fault::TotalRows:
    return outside("the number of query blocks so far", 0, lengths.totalRows);
  case Fault::Page:
    return outside(entry + " of 'block_tables'", 0, lastPage);
  case Fault::DestinationPage:
    return outside(entry + " of 'dst_block_tables'", 0, lastPage);
  case Fault::ListOffset:
    return outside("its offset in 'block_offsets'", fault.detail,
                   {fault.most, "the columns of 'blocks'"});
  case Fault::ListCount:
    return outside("its count of blocks", 0,
                   {fault.most, "the room in its list"});
  case Fault::KeptCount:
    return outside("the number of tokens kept", 0,
                   {fault.most, "what 'dst_block_tables' has room for"});
  case Fault::KeptToken:
    return outside("'sparse_kv_indices' must ascend, so the next", fault.detail,
                   {fault.most, "the request's last token"});
  case Fault::SharedPage:
    verdict.fail(SparseAttnBadData,
                 "request %d: %s of 'dst_block_tables' must be the same entry "
                 "of 'block_tables' or a fresh page, and no other entry's, but "
                 "page %" PRId64 " has another use",
                 fault.request, entry.c_str(), fault.value);
    return;
  case Fault::RequestId:
    verdict.fail(SparseAttnBadData,
                 "row %d: its entry of 'request_ids' must be below %d (the "
                 "rows of 'block_tables') and not negative, but is %" PRId64,
                 fault.request, lengths.requests, fault.value);
    return;
  case Fault::Slot:
    verdict.fail(SparseAttnBadData,
                 "token %d: its 'indices' must be below %" PRId64
                 " (the slots of 'pool'), but one is %" PRId64,
                 fault.request, lastPage.value + 1, fault.value);
    return;
  case Fault::Poisoned:
    verdict.fail(SparseAttnBadData,
                 "request %d: an earlier op met bad data and poisoned its "
                 "scores or 'mask'",
                 fault.request);
  }
}
