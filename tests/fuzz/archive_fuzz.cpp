// The input is a zip archive, which is read as NumPy's arrays and as the tensors of an exported module.
#include "core/base/error.h"
#include "core/data/dense/arrays.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  const bool is_numpy = input.find(".npy") != std::string_view::npos;
  const Arrays arrays =
      is_numpy ? map_arrays(write_input("rows.npz", input)) : map_state_dict(write_input("net.pt2", input));
  for (const auto& [name, array] : arrays) {
    if (array.type == nullptr || array.count() == 0) continue;
    const std::string_view bytes = array.bytes.view;
    ensure(array.address(array.count() - 1) + array.type->bytes <= bytes.data() + bytes.size(),
           "an array lies outside its bytes");
  }
}

}  // namespace redco
