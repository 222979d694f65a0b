//===- Safetensors.cpp - Reading and writing safetensors files ------------===//

#include "SparseAttn/Support/Safetensors.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <cstring>
#include <nlohmann/json.hpp>

using namespace sparse_attn;
using namespace sparse_attn::safetensors;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

static constexpr std::pair<std::string_view, DLDataType> kTypes[] = {
    {"BOOL", kBool},
    {"U8", kU8},
    {"I8", kI8},
    {"U16", {kDLUInt, 16, 1}},
    {"I16", {kDLInt, 16, 1}},
    {"U32", kU32},
    {"I32", kI32},
    {"U64", {kDLUInt, 64, 1}},
    {"I64", kI64},
    {"F16", kF16},
    {"BF16", kBF16},
    {"F8_E4M3", kE4M3},
    {"F32", kF32},
    {"F64", {kDLFloat, 64, 1}},
};

std::optional<DLDataType> safetensors::toDataType(std::string_view dtype) {
  for (auto [name, type] : kTypes)
    if (name == dtype)
      return type;
  return std::nullopt;
}

std::optional<std::string> safetensors::toDtype(DLDataType type) {
  for (auto [name, known] : kTypes)
    if (sameType(type, known))
      return std::string(name);
  return std::nullopt;
}

std::optional<size_t> safetensors::byteSize(DLDataType type,
                                            std::span<const int64_t> shape) {
  if (std::ranges::contains(shape, 0))
    return 0;
  int64_t bytes = type.bits / 8;
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return std::nullopt;
  return bytes;
}

/// Reads `entry[key]` if it is a list of sizes.
static std::optional<std::vector<int64_t>> readSizes(const json &entry,
                                                     const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), [](const json &size) {
        return size.is_number_unsigned() && size.get<uint64_t>() <= INT64_MAX;
      }))
    return std::nullopt;
  return list->get<std::vector<int64_t>>();
}

static Tensor parseTensor(Verdict &verdict, const char *name, const json &entry,
                          std::string_view data) {
  auto dtype = entry.find("dtype");
  auto shape = readSizes(entry, "shape");
  auto offsets = readSizes(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string() || !shape || !offsets ||
      offsets->size() != 2 || offsets->front() > offsets->back()) {
    verdict.fail(SparseAttnInvalidArgument,
                 "tensor '%s' must have a 'dtype', a 'shape' of sizes and two "
                 "rising 'data_offsets', but its entry does not",
                 name);
    return {};
  }
  size_t begin = offsets->front(), end = offsets->back();
  if (end > data.size()) {
    verdict.fail(SparseAttnInvalidArgument,
                 "tensor '%s' needs %zu bytes after the header, but the file "
                 "has %zu: it is truncated",
                 name, end, data.size());
    return {};
  }
  Tensor tensor = {*dtype, *shape, data.substr(begin, end - begin)};
  // A tensor of a type that we lack is harmless unless a program asks for it.
  if (std::optional<DLDataType> type = toDataType(tensor.dtype)) {
    std::optional<size_t> bytes = byteSize(*type, tensor.shape);
    if (bytes != tensor.bytes.size())
      verdict.fail(SparseAttnInvalidArgument,
                   "tensor '%s' of %s and shape %s must have %s bytes, but has "
                   "%zu",
                   name, tensor.dtype.c_str(), describe(tensor.shape).c_str(),
                   bytes ? std::to_string(*bytes).c_str() : "over 2^63",
                   tensor.bytes.size());
  }
  return tensor;
}

Contents safetensors::parse(Verdict &verdict, std::string_view file) {
  uint64_t headerBytes = 0;
  if (file.size() <= sizeof(headerBytes) || file[sizeof(headerBytes)] != '{') {
    verdict.fail(SparseAttnInvalidArgument,
                 "not a safetensors file, which starts with an 8-byte length "
                 "and then '{'");
    return {};
  }
  std::memcpy(&headerBytes, file.data(), sizeof(headerBytes));
  file.remove_prefix(sizeof(headerBytes));
  if (headerBytes > kMaxHeaderBytes)
    verdict.fail(SparseAttnInvalidArgument,
                 "the header can have %zu bytes, but claims %" PRIu64,
                 kMaxHeaderBytes, headerBytes);
  else if (headerBytes > file.size())
    verdict.fail(SparseAttnInvalidArgument,
                 "the header needs %" PRIu64
                 " bytes, but the file has %zu: it is truncated",
                 headerBytes, file.size());
  if (verdict.failed())
    return {};

  std::string_view text = file.substr(0, headerBytes);
  ptrdiff_t brackets =
      std::ranges::count(text, '[') + std::ranges::count(text, '{');
  if (brackets > kMaxHeaderBrackets) {
    verdict.fail(SparseAttnInvalidArgument,
                 "the header can open %td brackets, but opens %td",
                 kMaxHeaderBrackets, brackets);
    return {};
  }
  json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) {
    verdict.fail(SparseAttnInvalidArgument,
                 "the header must be a JSON object, but does not parse as one");
    return {};
  }
  Contents contents;
  for (const auto &[name, entry] : header.items()) {
    if (name != "__metadata__") {
      contents.tensors[name] =
          parseTensor(verdict, name.c_str(), entry, file.substr(headerBytes));
      continue;
    }
    for (const auto &[key, value] : entry.items())
      if (value.is_string())
        contents.metadata[key] = value;
  }
  return contents;
}

std::string safetensors::makeHeader(
    std::span<const std::pair<std::string, Tensor>> tensors) {
  json header = json::object();
  size_t offset = 0;
  for (const auto &[name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  // Readers that map the file then find the data aligned.
  constexpr size_t kAlignment = 64;
  text.append(-(sizeof(uint64_t) + text.size()) % kAlignment, ' ');
  uint64_t length = text.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof(length)) +
         text;
}
