#include "core/store/adapter.h"

#include <cmath>
#include <set>

#include "core/base/encoding.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/store/adapter_base.h"

namespace redco {
namespace {

using Json = nlohmann::ordered_json;

// clang-format off
constexpr auto kKnownKeys = std::to_array<std::string_view>({
    // Read below.
    "peft_type", "task_type", "base_model_name_or_path", "revision", "r", "lora_alpha", "lora_dropout", "use_rslora",
    "use_dora", "target_modules", "target_parameters", "layers_to_transform", "modules_to_save",
    "trainable_token_indices", "fan_in_fan_out", "bias", "init_lora_weights",
    // Notes, and how PEFT runs it.
    "peft_version", "auto_mapping", "inference_mode", "runtime_config", "ensure_weight_tying",
    // Details of what another key turns on.
    "layers_pattern", "megatron_core", "qalora_group_size", "loftq_config", "eva_config", "corda_config",
    "astra_config", "lora_ga_config"});
// clang-format on

// The other ways to start an adapter, such as PiSSA, OLoRA, CorDA and LoftQ, change its base or freeze a part of it.
constexpr auto kPlainStarts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "nora"});

void refuse_unknown_keys(const Json& json, const std::string& file) {
  for (const auto& [key, value] : json.items()) {
    if (value.empty() || value == false || std::ranges::count(kKnownKeys, key) > 0) continue;
    fail_input(
        "{}: '{}' is {}, and redco has only plain LoRA. Merge this adapter with PEFT, and use the result. If the key "
        "changes nothing, set it to null there.",
        file, key, dump_json(value));
  }
  const Json start = json.value("init_lora_weights", Json());
  if (!start.is_string() || std::ranges::count(kPlainStarts, to_lower(start.get<std::string>())) > 0) return;
  fail_input(
      "{}: 'init_lora_weights' is {}, so this is not plain LoRA over the base that it names. Merge it with PEFT, or "
      "save it with path_initial_model_for_weight_conversion. If that base is the changed one, set the key to true.",
      file, dump_json(start));
}

// PEFT has one list for the embedding, or a list for each module. False if those differ.
bool read_token_indices(const Json& value, LoraSpec& lora) {
  if (value.empty()) return true;
  const Json lists = value.is_object() ? value : Json{{"", value}};
  const auto tokens = lists.front().get<std::vector<int64_t>>();
  lora.trainable_token_indices = tokens;
  lora.trains_head_rows = false;
  for (const auto& [module, list] : lists.items()) {
    if (list != lists.front()) return false;
    if (module.ends_with("lm_head")) lora.trains_head_rows = true;
  }
  const std::set distinct(tokens.begin(), tokens.end());
  return distinct.size() == tokens.size() && (tokens.empty() || *distinct.begin() >= 0);
}

std::vector<std::string> names_in(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? std::vector<std::string>{value} : value.get<std::vector<std::string>>();
}

AdapterConfig read_members(Json& json, const std::string& file) {
  const auto refuse = [&](const char* key) {
    fail_input("{}: '{}' is {}, and redco has only plain LoRA. Merge this adapter with PEFT, and use the result.", file,
               key, dump_json(json[key]));
  };
  if (json["peft_type"] != "LORA") refuse("peft_type");
  if (json.value("bias", "none") != "none") refuse("bias");
  refuse_unknown_keys(json, file);
  if (!json["base_model_name_or_path"].is_string() || json["base_model_name_or_path"] == "") {
    fail_input("{}: it does not name its base model; set base_model_name_or_path there", file);
  }
  AdapterConfig config{.base_model = json["base_model_name_or_path"],
                       .has_inputs_first = json["fan_in_fan_out"] == true};
  if (json["revision"].is_string()) config.revision = json["revision"];
  if (json["task_type"].is_string()) config.task_type = json["task_type"];
  const int64_t rank = json.value("r", LoraSpec::kDefaultRank);
  const double dropout = json.value("lora_dropout", 0.0);
  if (rank < 1 || rank > 1 << 16) refuse("r");
  if (dropout < 0 || dropout >= 1) refuse("lora_dropout");
  config.lora = {.r = rank,
                 .lora_alpha = json.value("lora_alpha", 8.0),
                 .lora_dropout = dropout,
                 .target_modules = names_in(json["target_modules"]),
                 .modules_to_save = names_in(json["modules_to_save"]),
                 .target_parameters = names_in(json["target_parameters"])};
  if (json["use_rslora"] == true) config.lora.use_rslora = true;
  if (json["use_dora"] == true) config.lora.use_dora = true;
  if (const Json& layers = json["layers_to_transform"]; !layers.empty())
    config.lora.layers_to_transform = (layers.is_array() ? layers : Json::array({layers})).get<std::vector<int64_t>>();
  if (!read_token_indices(json["trainable_token_indices"], config.lora)) refuse("trainable_token_indices");
  // PEFT writes a set, in any order.
  std::ranges::sort(config.lora.target_modules);
  return config;
}

}  // namespace

bool holds_adapter(const Path& folder) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(folder / kAdapterConfigName, ignored);
}

AdapterConfig read_adapter_config(const Path& folder) {
  const Path file = folder / kAdapterConfigName;
  try {
    Json json = parse_ordered_json(read_text_file(file));
    AdapterConfig config = read_members(json, file);
    config.base_model = find_base(folder, config.base_model);
    if (std::error_code ignored; std::filesystem::exists(folder / kBaseDigestName, ignored)) {
      config.base_digest = trimmed(read_file(folder / kBaseDigestName));
    }
    return config;
  } catch (const Json::exception& error) {
    fail_input("{}: this is not an adapter's config as PEFT saves it ({}). Copy it again.", file.string(),
               error.what());
  }
}

void write_adapter_config(const Path& folder, const AdapterConfig& config) {
  const LoraSpec& lora = config.lora;
  const double alpha = lora.lora_alpha.value_or(0);
  // PEFT takes a lone text for a regular expression.
  const bool is_pattern =
      lora.target_modules.size() == 1 && lora.target_modules[0].find_first_of("*+?|([\\") != std::string::npos;
  Json json{{"peft_type", "LORA"},
            {"task_type", nullptr},
            {"base_model_name_or_path", record_base(folder, config.base_model)},
            {"revision", config.revision ? Json(*config.revision) : Json()},
            {"r", lora.r.value_or(0)},
            {"lora_alpha", alpha == std::round(alpha) ? Json(std::llround(alpha)) : Json(alpha)},
            {"lora_dropout", lora.lora_dropout.value_or(0)},
            {"target_modules", is_pattern ? Json(lora.target_modules[0]) : Json(lora.target_modules)},
            {"modules_to_save", lora.modules_to_save.empty() ? Json() : Json(lora.modules_to_save)},
            {"bias", "none"},
            {"fan_in_fan_out", config.has_inputs_first},
            {"inference_mode", true}};
  if (!lora.target_parameters.empty()) {
    json["target_parameters"] = lora.target_parameters;
    json["lora_dropout"] = 0;  // PEFT refuses any other beside those
  }
  if (lora.use_rslora == true) json["use_rslora"] = true;
  if (lora.use_dora == true) json["use_dora"] = true;
  if (lora.layers_to_transform) json["layers_to_transform"] = *lora.layers_to_transform;
  if (!config.task_type.empty()) json["task_type"] = config.task_type;
  for (const std::string& module : config.token_modules) {
    json["trainable_token_indices"][module] = lora.trainable_token_indices.value_or(std::vector<int64_t>());
  }
  write_file(folder / kAdapterConfigName, dump_json(json, 2) + "\n");
  write_file(folder / kBaseDigestName, config.base_digest + "\n");
}

void relocate_adapter(const Path& original, const Path& copy) {
  if (!holds_adapter(original)) return;
  const std::string base = read_adapter_config(original).base_model;
  Json json = parse_ordered_json(read_text_file(original / kAdapterConfigName));
  json["base_model_name_or_path"] = record_base(copy, base);
  write_file(copy / kAdapterConfigName, dump_json(json, 2) + "\n");
}

}  // namespace redco
