//===- Verdict.cpp - Failures and the words for them ----------------------===//

#include "SparseAttn/Runtime/Checks.h"

#include <cstdarg>
#include <cstdio>

using namespace sparse_attn;

SparseAttnStatus Verdict::fail(SparseAttnStatus kind, const char *format, ...) {
  if (failed())
    return status;
  char text[1024];
  va_list values;
  va_start(values, format);
  std::vsnprintf(text, sizeof(text), format, values);
  va_end(values);
  message = text;
  return status = kind;
}

std::string sparse_attn::describe(DLDataType type) {
  if (sameType(type, kBool))
    return "bool";
  if (sameType(type, kE4M3))
    return "e4m3";
  std::string bits = std::to_string(type.bits);
  if (type.lanes != 1)
    bits += "x" + std::to_string(type.lanes);
  switch (type.code) {
  case kDLInt:
    return "i" + bits;
  case kDLUInt:
    return "u" + bits;
  case kDLFloat:
    return "f" + bits;
  case kDLBfloat:
    return "bf" + bits;
  default:
    return "a " + bits + "-bit type of DLPack code " +
           std::to_string(type.code);
  }
}

std::string sparse_attn::describe(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t size : shape) {
    text += text.empty() ? "" : ", ";
    text += size == kDynamic ? "?" : std::to_string(size);
  }
  return "[" + text + "]";
}

std::string sparse_attn::describe(DLDevice device) {
  if (device.device_type == kDLCPU)
    return "cpu";
  if (device.device_type == kDLCUDA)
    return "cuda:" + std::to_string(device.device_id);
  return "a device of DLPack type " + std::to_string(device.device_type);
}
