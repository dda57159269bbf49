#include "core/models/model.h"

#include <array>

#include "core/base/text.h"

namespace redco {

Model read_model(const Config& config) {
  constexpr std::array kArchitectures = {std::pair{"gpt2", &read_gpt2}, std::pair{"llama", &read_llama}};

  if (config.has("quantization_config")) {
    config.refuse("quantization_config", "but quantized weights cannot be trained. Use the model's original weights.");
  }
  const std::string type = config.text("model_type", "");
  std::vector<std::string> names;
  for (const auto& [name, read] : kArchitectures) {
    if (type == name) return read(config);
    names.emplace_back(name);
  }
  config.refuse("model_type", "which is not an architecture that redco has. These are: " + join(names, ", ") + ".");
}

}  // namespace redco
