#include "core/base/array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "core/base/error.h"

namespace redco {
namespace {

template <typename T>
constexpr NumberType plain_type(std::string_view name, std::string_view numpy, int torch,
                                NumberType::Kind kind = NumberType::Kind::integer) {
  const auto load = [](const char* source) {
    T value{};
    std::memcpy(&value, source, sizeof value);
    return static_cast<double>(value);
  };
  const auto store = [](double value, char* target) {
    const auto converted = static_cast<T>(value);
    std::memcpy(target, &converted, sizeof converted);
  };
  return {name, numpy, torch, sizeof(T), kind, load, store};
}

template <DType kType>
constexpr NumberType narrow_type(std::string_view name, std::string_view numpy, int torch) {
  const auto load = [](const char* source) {
    float value = 0;
    convert_to_floats(kType, source, &value, 1);
    return double{value};
  };
  const auto store = [](double value, char* target) {
    const auto narrowed = static_cast<float>(value);
    convert_from_floats(kType, &narrowed, target, 1);
  };
  return {name, numpy, torch, element_bytes(kType), NumberType::Kind::real, load, store};
}

}  // namespace

SharedBytes map_file(const Path& path) {
  const File file(path, File::Mode::read);
  const auto size = static_cast<size_t>(file.size_bytes());
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) fail_input("{}: cannot map it into memory: {}", path.string(), std::strerror(errno));
  return {{static_cast<const char*>(address), size},
          std::shared_ptr<void>(address, [size](void* mapped) { ::munmap(mapped, size); }),
          /*is_mapped=*/true};
}

void SharedBytes::release_pages() const {
  const size_t before = reinterpret_cast<uintptr_t>(view.data()) % ::getpagesize();
  if (is_mapped) ::madvise(const_cast<char*>(view.data() - before), before + view.size(), MADV_DONTNEED);
}

std::span<const NumberType> number_types() {
  using enum NumberType::Kind;
  constexpr int kNotInTorch = -1;
  static constexpr std::array kTypes{plain_type<float>("F32", "f4", 7, real),
                                     plain_type<double>("F64", "f8", 8, real),
                                     narrow_type<DType::f16>("F16", "f2", 6),
                                     narrow_type<DType::bf16>("BF16", "bfloat16", 13),
                                     plain_type<int64_t>("I64", "i8", 5),
                                     plain_type<int32_t>("I32", "i4", 4),
                                     plain_type<int16_t>("I16", "i2", 3),
                                     plain_type<int8_t>("I8", "i1", 2),
                                     plain_type<uint64_t>("U64", "u8", kNotInTorch),
                                     plain_type<uint32_t>("U32", "u4", kNotInTorch),
                                     plain_type<uint16_t>("U16", "u2", 28),
                                     plain_type<uint8_t>("U8", "u1", 1),
                                     plain_type<uint8_t>("BOOL", "b1", 12, boolean)};
  return kTypes;
}

int64_t Array::count() const { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies{}); }

bool Array::is_row_major() const {
  for (int64_t dim = std::ssize(sizes) - 1, expected = 1; dim >= 0; expected *= sizes[dim--]) {
    if (sizes[dim] > 1 && strides[dim] != expected) return false;
  }
  return true;
}

bool Array::is_sound() const {
  if (sizes.size() != strides.size()) return false;
  double elements = 1;
  double last = 0;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] < 0 || strides[dim] < 0) return false;
    elements *= static_cast<double>(std::max<int64_t>(sizes[dim], 1));
    last += static_cast<double>(sizes[dim] - 1) * static_cast<double>(strides[dim]);
  }
  return elements < 0x1p50 &&
         (count() == 0 || (last + 1) * static_cast<double>(type->bytes) <= static_cast<double>(bytes.view.size()));
}

const char* Array::address(int64_t index) const {
  int64_t offset = 0;
  for (size_t dim = sizes.size(); dim-- > 0; index /= sizes[dim]) offset += index % sizes[dim] * strides[dim];
  return bytes.view.data() + offset * type->bytes;
}

void Array::read(int64_t first, std::span<double> values) const {
  const bool is_one_run = is_row_major();
  for (int64_t index = first; double& value : values) {
    value = type->load(is_one_run ? bytes.view.data() + index * type->bytes : address(index));
    ++index;
  }
}

std::vector<int64_t> row_major_strides(std::span<const int64_t> sizes) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (size_t dim = sizes.size(); dim-- > 1;) {
    if (__builtin_mul_overflow(strides[dim], sizes[dim], &strides[dim - 1])) strides[dim - 1] = -1;
  }
  return strides;
}

}  // namespace redco
