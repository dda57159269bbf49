// A model's config.json, read a key at a time, with errors that say where a value came from.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace redco {

// The names that one setting goes by. The first that the config has wins.
class ConfigKey {
 public:
  ConfigKey(const char* name) : names_{name} {}
  ConfigKey(std::initializer_list<std::string_view> names) : names_(names) {}
  const std::vector<std::string_view>& names() const { return names_; }

 private:
  std::vector<std::string_view> names_;
};

// A key that is null counts as absent. One that a multimodal config lacks is looked for in its `text_config`.
class Config {
 public:
  // Where the user wrote an override, by its dotted key: "job.yaml:7".
  using Locate = std::function<std::string(std::string_view key)>;

  // Both texts are JSON objects. The members of `overrides` replace those of `text`, which came from `file`.
  Config(std::string_view text, std::string file, std::string_view overrides = "{}", Locate locate = {});

  std::string json() const;  // with the overrides, and the keys in their order

  bool has(const ConfigKey& key) const;
  bool is_null(const char* key) const;                         // for the few keys whose null is not their default
  int64_t size(const ConfigKey& key, int64_t fallback) const;  // a positive whole number
  double number(const ConfigKey& key, std::optional<double> fallback = {}) const;
  double positive_number(const ConfigKey& key, std::optional<double> fallback = {}) const;
  float probability(const ConfigKey& key, float fallback) const;
  bool flag(const ConfigKey& key, bool fallback) const;
  std::string text(const ConfigKey& key, std::string_view fallback) const;
  std::vector<std::string> texts(const ConfigKey& key) const;  // a list's, or those of a map from "0", "1"...
  std::optional<int64_t> token(const ConfigKey& key) const;    // the first, if it lists several
  std::vector<int64_t> tokens(const ConfigKey& key) const;
  std::vector<double> numbers(const ConfigKey& key) const;  // a list's
  Config section(const ConfigKey& key) const;               // empty if absent
  std::vector<std::string> keys() const;

  // The text model's part of a multimodal config. The rest describes parts that are never run.
  Config text_section(bool tied_by_default) const;
  bool is_section() const { return !section_.empty(); }

  // "config.json: 'n_head' is 7, `complaint`".
  [[noreturn]] void refuse(const ConfigKey& key, std::string_view complaint) const;

  // For a setting that would change the maths in a way that we lack.
  void require_flag(const ConfigKey& key, bool supported) const;
  void require_zero(const ConfigKey& key) const;

  // Declares keys that are not read to be harmless.
  void ignore(const ConfigKey& keys) const;

  // Gives both names of a setting one value: an override's, or else the alias's, which wins in transformers.
  void join_names(const char* alias, const char* name) const;

  // Whether the job overrides a key that has this text in its name.
  bool overrides(std::string_view part) const;

  // Replaces the members that this JSON object has, in a `text_config` too.
  void update(std::string_view json);

  // The rotary settings have two spellings, of which transformers takes one whole. This puts the overrides, in
  // either, among the file's settings, in the file's spelling.
  void merge_rotary_overrides();

  // Sets `architectures`, and `id2label` and `label2id` if there are classes.
  void set_head(const std::string& architecture, const std::vector<std::string>& class_names);

  // These three are called after the model has read its keys.
  // An override that nothing read, and that is near a key that was, is a typo.
  void refuse_misspelt_overrides() const;
  // A key that nothing read may change what the model computes, unless it is known not to, or is null, false or empty.
  void refuse_unknown_keys() const;
  // Removes the keys that the job turns off with a null, since transformers looks for some by their presence.
  void drop_disabled_keys();

 private:
  struct Source;
  struct Member;

  Config(std::shared_ptr<Source> source, std::vector<std::string> section);
  std::string dotted(std::string_view name) const;
  Member find(const ConfigKey& key) const;

  std::shared_ptr<Source> source_;
  std::vector<std::string> section_;  // the keys that lead to it
};

}  // namespace redco
