#include "core/spec/porting.h"

#include <algorithm>
#include <map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/advice.h"
#include "core/spec/foreign_keys.h"
#include "core/spec/keys.h"
#include "core/spec/values.h"

namespace redco {
namespace {

using Kind = YamlNode::Kind;
using PortedKeys = std::map<std::string, std::string, std::less<>>;  // values as YAML

bool is_any_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}
bool contains_word(std::string_view text, std::string_view word) {
  return to_lower(text).find(word) != std::string::npos;
}
bool is_on(const YamlNode& node) {
  return node.kind != Kind::null && !is_any_of(to_lower(node.text), {"false", "no", "0", "0.0", "none"});
}
bool is_ours(const YamlNode& member) {
  return find_key(member.key) != nullptr || is_section(member.key.substr(0, member.key.find('.')));
}

YamlNode child_of(const YamlNode& map, std::string_view key) {
  const auto found = std::ranges::find(map.children, key, &YamlNode::key);
  return found == map.children.end() ? YamlNode{} : *found;
}

std::string as_yaml(const YamlNode& node) {
  if (node.kind == Kind::map) return to_json(node);
  if (node.kind == Kind::scalar) return node.quoted ? yaml_string(node.text) : node.text;
  std::vector<std::string> items;
  for (const YamlNode& item : node.children)
    items.push_back(item.kind == Kind::scalar && !parse_number(item.text) ? yaml_string(item.text) : as_yaml(item));
  return "[" + join(items, ", ") + "]";
}

// The others keep templates under names of their own. These models have them.
std::string_view model_with_template(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kModels[]{{"llama3", "meta-llama/Llama-3.1-8B-Instruct"},
                                                                    {"qwen3", "Qwen/Qwen3-0.6B"},
                                                                    {"qwen", "Qwen/Qwen2.5-0.5B-Instruct"},
                                                                    {"gemma3", "google/gemma-3-1b-it"},
                                                                    {"gemma", "google/gemma-2-2b-it"},
                                                                    {"mistral", "mistralai/Mistral-7B-Instruct-v0.3"},
                                                                    {"phi", "microsoft/Phi-3-mini-4k-instruct"}};
  const auto* found = std::ranges::find_if(kModels, [&](const auto& each) { return name.starts_with(each.first); });
  return found == std::end(kModels) ? "" : found->second;
}

// Whether axolotl's names for a message's members and roles are those that need no telling.
bool has_usual_names(const YamlNode& names) {
  if (names.kind == Kind::map) return std::ranges::all_of(names.children, has_usual_names);
  const auto is_usual = [&](const YamlNode& theirs) {
    return names.key.ends_with(theirs.text) ||
           is_any_of(names.key.substr(names.key.rfind('_') + 1) + " " + theirs.text,
                     {"role from", "content value", "user human", "assistant gpt", "assistant model"});
  };
  return names.kind == Kind::list ? std::ranges::all_of(names.children, is_usual) : is_usual(names);
}

class Porter {
 public:
  explicit Porter(const YamlNode& root) {
    for (const YamlNode& member : root.children) add(member);
    for (const YamlNode& member : ruled_) follow_rule(member);
    adopt_their_defaults(root);
    settle_batch();
    settle_lora();
    settle_schedule();
    settle_evaluation();
    if (is_any_of(value_of("task"), {"dpo", "reward", "grpo"})) {
      for (const char* key : {"dataset.packing", "dataset.train_on"}) keys_.erase(key);
    }
    if (keys_.contains("dataset.mix") && keys_.erase("dataset.split") > 0)
      remarks_.emplace_back(
          "The limit on the samples is left out; give each entry of dataset.mix a split, such as train[:1000]");
  }

  std::string text() const {
    std::string lines;
    for (const SpecKey& key : spec_keys()) {
      if (!keys_.contains(key.name)) continue;
      const bool is_alone =
          key.name.ends_with(".path") && std::ranges::count_if(keys_, [&](const auto& each) {
                                           return each.first.starts_with(key.name.substr(0, key.name.find('.') + 1));
                                         }) == 1;
      lines += "\n    " +
               yaml_member(is_alone ? key.name.substr(0, key.name.find('.')) : key.name, value_of(key.name), "    ");
    }
    lines += "\n";
    for (const std::string& remark : remarks_) lines += "\n  " + remark;
    lines += "\n  A key that is not above has redco's default, which may not be theirs.";
    if (!dropped_.empty()) lines += "\n  These are off, or redco sees to them by itself: " + join(dropped_, ", ");
    return lines;
  }

 private:
  std::string value_of(std::string_view key) const { return keys_.contains(key) ? keys_.find(key)->second : ""; }
  double number_of(std::string_view key, double usual) const { return parse_number(value_of(key)).value_or(usual); }
  void remark(const YamlNode& node, std::string_view text) {
    remarks_.push_back(fmt::format("{}: '{}': {}", node.where, node.key, text));
  }

  void add(const YamlNode& member) {
    const ForeignKey* foreign = find_foreign_key(member.key);
    if (member.kind == Kind::null || (member.kind != Kind::scalar && member.children.empty())) {
      if (member.key == "adapter") has_adapter_ = false;
      dropped_.push_back(member.key);
    } else if (member.key == "trl" || (is_section(member.key) && member.kind == Kind::map)) {
      for (YamlNode inner : member.children) {
        if (member.key != "trl") inner.key.insert(0, member.key + ".");
        add(inner);
      }
    } else if (member.key == "chat_template" || (foreign != nullptr && foreign->port == ForeignKey::Port::by_rule)) {
      ruled_.push_back(member);
    } else if (is_ours(member) || is_any_of(member.key, {"temperature", "top_p", "top_k"})) {
      set(is_section(member.key) ? member.key + ".path"
          : is_ours(member)      ? member.key
                                 : "generation." + member.key,
          member);
    } else if (foreign == nullptr) {
      remark(member, "this key is not known, and is left out");
    } else if (foreign->port == ForeignKey::Port::copy) {
      set(std::string(foreign->ours), member);
    } else if (foreign->port == ForeignKey::Port::lose && is_on(member)) {
      remark(member,
             fmt::format("left out; {}{}{}", foreign->ours.empty() ? "" : "see ", foreign->ours, foreign->detail));
    } else {
      dropped_.push_back(member.key);
    }
  }

  // The key itself judges the value.
  void set(const std::string& name, YamlNode value) {
    const SpecKey* key = find_key(name);
    if (key == nullptr) return remark(value, "this key is not known, and is left out");
    if (name == "optim") value.text = nearest_optimizer(value);
    if (name == "lora.target_modules" && value.text == "all") return;
    if (name == "lora.target_modules" && value.text.find(',') != std::string::npos)
      value = parse_yaml_value(name, "[" + value.text + "]");
    if (name == "report_to" && value.text != "mlflow")
      return remark(value, "left out; a run always writes TensorBoard's files");
    if (name == "dataset.path" && value.key == "dataset" && value.text.find_first_of("./") == std::string::npos)
      remark(value, "if this is a name in dataset_info.json, write that entry's file or hub name");
    try {
      JobSpec unused;
      if (value.text != key->default_text) key->read({name, value, "."}, unused);
      if (keys_.contains(name) && keys_[name] != as_yaml(value))
        remark(value, fmt::format("this replaces {}: {}", name, keys_[name]));
      keys_[name] = as_yaml(value);
    } catch (const Error& error) {
      remarks_.push_back(fmt::format("{}; it is left out", error.what()));
    }
  }

  std::string nearest_optimizer(const YamlNode& value) {
    std::string usual(usual_word(value.text));
    if (usual == "adamw" || usual == "adamw_8bit" || !contains_word(usual, "adam")) return usual;
    const char* nearest = contains_word(usual, "8bit") || contains_word(usual, "4bit") ? "adamw_8bit" : "adamw";
    remark(value, fmt::format("there is no {}, and {} is the nearest", usual, nearest));
    return nearest;
  }

  void follow_rule(const YamlNode& member) {
    const std::string& key = member.key;
    const std::string_view ours = key == "chat_template" ? key : find_foreign_key(key)->ours;
    const double number = parse_number(member.text).value_or(0);
    if (ours == "lora") has_adapter_ = is_on(member) && !is_any_of(member.text, {"full", "freeze"});
    if (ours == "dataset.train_on" && key.ends_with("only_loss") != is_on(member))
      keys_["dataset.train_on"] = key == "mask_history" ? "last_assistant" : "all";
    if (!is_on(member)) return dropped_.push_back(key);
    if (key == "quantization_bit" && number != 4)
      return remark(member, "left out; only model.quantize: nf4 is supported");
    if (ours == "model.quantize" || member.text == "qlora") keys_["model.quantize"] = "nf4";
    if (ours == "model.path") keys_["model.path"] = as_yaml(member);
    if (ours == "chat_template") port_template(member);
    if (ours == "eos_token") port_special_tokens(member);
    if (ours == "dataset") port_datasets(member);
    if (ours == "dataset.eval_path") remark(member, "left out; name it in dataset.eval_path or dataset.eval_split");
    if (ours == "dataset.split") port_sample_limit(member);
    if (ours == "dataset.columns") keys_["dataset.columns"] = fmt::format("{{text: {}}}", yaml_string(member.text));
    if (ours == "dataset.packing") keys_["dataset.packing"] = "true";
    if (ours == "dataset.eval_fraction")
      port_held_out_size(member, key.ends_with("percentage") ? number / 100 : number);
    if (ours == "task") port_task(member);
    if (ours == "global_batch_size") batch_factors_.push_back(member);
    if (ours == "precision") keys_["precision"] = "bf16_true";
    if (ours == "lora.target_modules") keys_.erase("lora.target_modules");
    if (ours == "eval_steps") evaluations_in_epoch_ = number;
  }

  void port_template(const YamlNode& member) {
    const std::string model = value_of("model.path");
    const bool has_own = contains_word(model, "instruct") || contains_word(model, "chat") ||
                         contains_word(model, "-it") || contains_word(model, "qwen");
    const std::string_view other = model_with_template(member.text);
    if (member.text == "chatml" || member.text.find_first_of("./") != std::string::npos) {
      keys_["chat_template"] = as_yaml(member);
    } else if (!has_own && !other.empty()) {
      keys_["chat_template"] = other;
    } else if (!member.text.starts_with("tokenizer_default")) {
      remark(member, "left out, so the model's own template is used");
    }
  }

  void port_sample_limit(const YamlNode& member) {
    const std::string key = "dataset.split";
    const std::string split = keys_.contains(key) ? parse_yaml_value(key, value_of(key)).text : "train";
    if (split.find('[') != std::string::npos) return remark(member, "left out; narrow dataset.split instead");
    keys_[key] = yaml_string(fmt::format("{}[:{}]", split, member.text));
  }

  void port_special_tokens(const YamlNode& member) {
    for (const YamlNode& token : member.children) {
      if (token.key == "eos_token") keys_["eos_token"] = yaml_string(token.text);
      if (token.key == "additional_special_tokens") keys_["added_tokens"] = as_yaml(token);
      if (token.key == "bos_token") remark(token, "left out, so the tokenizer's own is used");
    }
  }

  void port_held_out_size(const YamlNode& member, double size) {
    if (size < 1) keys_["dataset.eval_fraction"] = form::Number::write(size);
    if (size >= 1)
      remark(member,
             fmt::format("left out; for a count, set dataset.split: train[{0}:] and dataset.eval_split: train[:{0}]",
                         size));
  }

  void port_task(const YamlNode& member) {
    const std::string& word = member.text;
    if (word == "ipo") keys_["loss_type"] = word;
    if (is_any_of(word, {"dpo", "ipo", "grpo"})) keys_["task"] = word == "grpo" ? word : "dpo";
    if (word == "rm" || member.key == "reward_model") keys_["task"] = "reward";
    if (!keys_.contains("task") && !is_any_of(word, {"sft", "pt"}))
      remark(member,
             fmt::format("redco has no {}, so this job is NOT the same; the nearest tasks are dpo and grpo", word));
  }

  // Most kinds of record are known by their columns.
  PortedKeys port_dataset(const YamlNode& entry) {
    PortedKeys keys;
    std::vector<std::string> columns;
    const bool has_pairs = child_of(entry, "field_chosen").kind != Kind::null;
    const auto add_column = [&](const YamlNode& field) {
      std::string ours = field.key == "field" ? "text" : field.key.substr(6);
      if (ours == "messages" && has_pairs) ours = "prompt";
      if (field.text != ours && field.text != "conversations")
        columns.push_back(fmt::format("{}: {}", ours, yaml_string(field.text)));
    };
    for (const YamlNode& member : entry.children) {
      if (is_any_of(member.key, {"path", "name", "split"})) {
        keys[member.key] = yaml_string(member.text);
      } else if (member.key == "field" || member.key.starts_with("field_")) {
        add_column(member);
      } else if (member.key == "type") {
        if (member.text == "alpaca")
          remark(member,
                 "an instruction goes through the chat template, or else stands bare, without Alpaca's preamble");
        for (const YamlNode& inner : member.children)
          inner.key.starts_with("field") ? add_column(inner)
                                         : remark(inner, "left out; the chat template makes the prompt");
      } else if (member.key == "roles" || member.key.starts_with("message_")) {
        if (!has_usual_names(member)) remark(member, "left out; give the messages the usual members and roles");
      } else if (!is_any_of(member.key, {"data_files", "ds_type"})) {
        remark(member, "left out");
      }
    }
    if (const YamlNode files = child_of(entry, "data_files"); files.kind != Kind::null) {
      const std::string path = child_of(entry, "path").text;
      YamlNode paths = files.kind == Kind::list ? files : YamlNode{.kind = Kind::list, .children = {files}};
      for (YamlNode& file : paths.children)
        file.text.insert(0, path.find('/') == std::string::npos ? "" : "hf://datasets/" + path + "/");
      keys["path"] = as_yaml(paths);
    }
    if (!columns.empty()) keys["columns"] = "{" + join(columns, ", ") + "}";
    return keys;
  }

  void port_datasets(const YamlNode& list) {
    if (list.kind != Kind::list) return set("dataset.path", list);
    for (const YamlNode& entry : list.children) {
      std::vector<std::string> members;
      for (const auto& [key, value] : port_dataset(entry)) {
        members.push_back(fmt::format("{}: {}", key, value));
        if (list.children.size() == 1) keys_["dataset." + key] = value;
      }
      if (list.children.size() > 1) keys_["dataset.mix"] += "\n- {" + join(members, ", ") + "}";
    }
  }

  // Those that differ from ours, and that the file's own keys rest on.
  void adopt_their_defaults(const YamlNode& root) {
    const auto has = [&](std::initializer_list<std::string_view> keys) {
      return std::ranges::any_of(root.children, [&](const YamlNode& member) { return is_any_of(member.key, keys); });
    };
    const bool is_llama_factory = has({"stage", "finetuning_type", "template", "cutoff_len"});
    const bool is_trl = has({"model_name_or_path"}) && !is_llama_factory;
    if (!has_adapter_ && !has({"lora", "lora.r"}) && (is_trl || is_llama_factory || has({"base_model"})))
      has_adapter_ = is_llama_factory;
    if (!is_trl && !is_llama_factory) return;
    if (!keys_.contains("max_steps")) keys_.try_emplace("num_train_epochs", "3");
    if (!has({"per_device_train_batch_size"}) && !batch_factors_.empty()) batch_factors_.push_back({.text = "8"});
    if (!is_trl || has_adapter_ != true) return;
    keys_.insert({{"lora.r", "16"}, {"lora.lora_alpha", "32"}, {"lora.lora_dropout", "0.05"}});
    if (!has({"lora_target_modules"}))
      remarks_.emplace_back("All linear layers get adapters, where PEFT would choose a few; see lora.target_modules");
  }

  void settle_batch() {
    if (batch_factors_.empty() || keys_.contains("global_batch_size")) return;
    double rows = number_of("devices", 1);
    for (const YamlNode& factor : batch_factors_) rows *= parse_number(factor.text).value_or(1);
    if (value_of("task") == "grpo" || keys_.contains("num_generations"))
      rows = std::max(1.0, rows / number_of("num_generations", RolloutSpec::kDefaultGenerations));
    keys_["global_batch_size"] = fmt::format("{:.0f}", rows);
    if (!keys_.contains("devices"))
      remark(batch_factors_[0],
             "global_batch_size is for all devices together, so multiply it by the number that you trained on");
  }

  void settle_lora() {
    const auto is_of_lora = [](const auto& entry) { return entry.first.starts_with("lora."); };
    if (has_adapter_ == false) std::erase_if(keys_, is_of_lora);
    if (has_adapter_ == true) keys_.try_emplace("lora.r", "8");
    if (std::ranges::none_of(keys_, is_of_lora)) keys_.erase("model.quantize");
  }

  void settle_schedule() {
    if (keys_.contains("warmup_steps")) keys_.erase("warmup_ratio");
    if (value_of("lr_scheduler_type") == "constant") {
      for (const char* key : {"warmup_steps", "warmup_ratio"}) keys_.erase(key);
    }
    if (keys_.contains("lr_scheduler_kwargs.min_lr_rate")) keys_["lr_scheduler_type"] = "cosine_with_min_lr";
  }

  void settle_evaluation() {
    const double evaluations = evaluations_in_epoch_ * number_of("num_train_epochs", 1);
    if (evaluations > 1) keys_.try_emplace("eval_steps", fmt::format("{:.4g}", 1 / evaluations));
    if (std::ranges::any_of(keys_, [](const auto& entry) { return entry.first.starts_with("dataset.eval_"); })) return;
    for (const char* key : {"eval_steps", "eval_on_start", "load_best_model_at_end", "early_stopping_patience",
                            "metric_for_best_model", "greater_is_better"})
      keys_.erase(key);
  }

  PortedKeys keys_;
  std::vector<YamlNode> ruled_;  // these wait for the others, which they may depend on
  std::vector<std::string> remarks_;
  std::vector<std::string> dropped_;
  std::vector<YamlNode> batch_factors_;
  std::optional<bool> has_adapter_;
  double evaluations_in_epoch_ = 0;
};

}  // namespace

bool is_foreign_job(const YamlNode& root) {
  return std::ranges::count_if(root.children, [](const YamlNode& member) {
           return !is_ours(member) && find_foreign_key(member.key) != nullptr;
         }) >= 4;
}

std::string describe_port(const YamlNode& root) { return Porter(root).text(); }

}  // namespace redco
