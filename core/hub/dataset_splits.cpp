#include "core/hub/dataset_splits.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/hub/glob.h"
#include "core/spec/yaml.h"

namespace redco {
namespace {

using Names = std::vector<std::string>;

bool is_one_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// The kind of file, by any ending of its name, so that a.jsonl.gz is JSON. Empty if it holds no data.
std::string kind_of_file(const std::string& file) {
  Path name = to_lower(Path(file).filename().string());
  for (; name.has_extension(); name = name.stem()) {
    const std::string ending = name.extension();
    if (is_one_among(ending, {".json", ".jsonl", ".ndjson"})) return "json";
    if (is_one_among(ending, {".png", ".jpg", ".jpeg"})) return "image";
    if (is_one_among(ending, {".parquet", ".arrow", ".csv", ".tsv", ".txt", ".zip"})) return ending.substr(1);
  }
  return "";
}

// Hidden names, folders such as __MACOSX, and the files that describe a data set count only where they are spelt out.
bool is_passed_over(const std::string& file, const std::string& pattern) {
  const auto special_parts = [](const Path& path) {
    return std::ranges::count_if(path, [](const Path& part) { return part.string().starts_with('.') && part != "."; }) +
           std::ranges::count_if(path.parent_path(), [](const Path& part) { return part.string().starts_with("__"); });
  };
  const Path name = Path(file).filename();
  return special_parts(file) != special_parts(pattern) ||
         (name != Path(pattern).filename() &&
          is_one_among(name.string(), {"config.json", "dataset_info.json", "dataset_infos.json", "dummy_data.zip",
                                       "dataset_dict.json"}));
}

class SplitFinder {
 public:
  SplitFinder(std::span<const std::string> files, std::string_view folder) {
    std::string prefix = (Path(folder) / "").lexically_normal();
    if (prefix == ".") prefix.clear();
    for (const std::string& file : files) {
      if (file.starts_with(prefix) && !kind_of_file(file).empty()) files_.emplace(file.substr(prefix.size()), file);
    }
  }

  // In the order of the patterns, and then of the names.
  Names matching(const Names& patterns) const {
    Names found;
    std::set<std::string> seen;
    for (const std::string& given : patterns) {
      const std::string pattern = Path(given).lexically_normal();
      const Names parts = parts_of(pattern);
      for (const auto& [name, file] : files_) {
        if (match_glob(parts, parts_of(name)) == GlobMatch::by_name && !is_passed_over(name, pattern) &&
            seen.insert(file).second)
          found.push_back(file);
      }
    }
    return found;
  }

  // By the first of these that finds any: shards under data/, words in the folders' names, words in the files' names.
  std::vector<NamedSplit> by_names() const {
    if (std::vector<NamedSplit> splits = by_shards(); !splits.empty()) return splits;
    for (const Names& forms : {Names{"**/{}/**", "**/{}{}*/**", "**/*{1}{0}/**", "**/*{1}{0}{1}*/**"},
                               Names{"**/{}{}*", "**/*{1}{0}{1}*"}}) {
      if (std::vector<NamedSplit> splits = by_words(forms); !splits.empty()) return splits;
    }
    return {{"train", matching({"**"})}};
  }

 private:
  std::vector<NamedSplit> by_shards() const {
    constexpr std::string_view kNumber = "[0-9][0-9][0-9][0-9][0-9]";
    std::map<std::pair<int, std::string>, Names> shards;
    for (const std::string& file : matching({fmt::format("data/*-{0}-of-{0}*.*", kNumber)})) {
      const std::string name = Path(file).filename();
      const std::string split = name.substr(0, name.find("-of-") - 6);
      shards[{split == "train" ? 0 : split == "validation" ? 1 : split == "test" ? 2 : 3, split}].push_back(file);
    }
    std::vector<NamedSplit> splits;
    for (auto& [key, files] : shards) splits.push_back({key.second, std::move(files)});
    return splits;
  }

  std::vector<NamedSplit> by_words(const Names& forms) const {
    std::vector<NamedSplit> splits;
    for (const Names& words : {Names{"train", "training"},
                               {"validation", "valid", "dev", "val"},
                               {"test", "testing", "eval", "evaluation"}}) {
      Names patterns;
      for (const std::string& word : words) {
        for (const std::string& form : forms) patterns.push_back(fmt::format(fmt::runtime(form), word, "[-._ 0-9]"));
      }
      if (Names files = matching(patterns); !files.empty()) splits.push_back({words[0], std::move(files)});
    }
    return splits;
  }

  std::map<std::string, std::string> files_;  // by their names within the folder
};

YamlNode member_of(const YamlNode& map, std::string_view key) {
  const auto found = std::ranges::find(map.children, key, &YamlNode::key);
  return found == map.children.end() ? YamlNode{} : *found;
}

// Of the YAML between the card's first two lines of dashes. Old cards list bare names, which say nothing.
std::vector<YamlNode> configurations_in(std::string_view card, std::string_view where) {
  card = trimmed(card.substr(card.starts_with("\xEF\xBB\xBF") ? 3 : 0));
  const std::string_view header = card.substr(0, card.find("\n---"));
  if (!card.starts_with("---") || header.find("configs") == std::string_view::npos) return {};
  try {
    std::vector<YamlNode> listed = member_of(parse_yaml_value("README.md", header), "configs").children;
    std::erase_if(listed, [](const YamlNode& each) { return member_of(each, "config_name").text.empty(); });
    return listed;
  } catch (const Error& error) {
    const std::string_view cause = error.what();
    fail_input("{}its README.md cannot be read{}. Name its files instead.", where,
               cause.substr(std::min(cause.find(": "), cause.size())));
  }
}

YamlNode choose_configuration(const std::vector<YamlNode>& all, const std::optional<std::string>& wanted,
                              std::string_view where) {
  Names names;
  for (const YamlNode& each : all) {
    const std::string name = member_of(each, "config_name").text;
    const bool is_default = all.size() == 1 || name == "default" || to_lower(member_of(each, "default").text) == "true";
    if (wanted ? name == *wanted : is_default) return each;
    add_once(name, names, 30);
  }
  if (all.empty() && wanted.value_or("default") == "default") return {};
  if (all.empty()) fail_input("{}it has no configurations; remove dataset.name", where);
  fail_input("{}it has no {}; set dataset.name to one of: {}", where,
             wanted ? fmt::format("configuration '{}'", *wanted) : "default configuration", join(names, ", "));
}

// A CSV file's delimiter is found by itself.
void refuse_reading_options(const YamlNode& configuration, std::string_view where) {
  for (const YamlNode& option : configuration.children) {
    const bool is_found = is_one_among(option.key, {"sep", "delimiter"}) && is_one_among(option.text, {",", ";", "\t"});
    if (is_found || is_one_among(option.key, {"config_name", "data_files", "data_dir", "default", "description",
                                              "version", "features"}))
      continue;
    fail_input(
        "{}its README.md has the files read with '{}', which is not supported. Save the split with the datasets "
        "package, and name that file.",
        where, option.key);
  }
}

Names patterns_in(const YamlNode& paths) {
  Names patterns;
  for (const YamlNode& each : paths.kind == YamlNode::Kind::list ? paths.children : std::vector{paths})
    patterns.push_back(each.text);
  return patterns;
}

std::vector<NamedSplit> listed_splits(const YamlNode& listed, const SplitFinder& finder) {
  std::vector<NamedSplit> splits;
  for (const YamlNode& each : listed.children) {
    if (listed.kind == YamlNode::Kind::map) splits.push_back({each.key, finder.matching(patterns_in(each))});
    if (each.kind == YamlNode::Kind::map)
      splits.push_back({member_of(each, "split").text, finder.matching(patterns_in(member_of(each, "path")))});
  }
  return splits.empty() ? std::vector<NamedSplit>{{"train", finder.matching(patterns_in(listed))}} : splits;
}

// Of as many, Parquet wins, and then JSON.
void keep_commonest_kind(Names& files) {
  std::map<std::string, int64_t> counts;
  for (const std::string& file : files) ++counts[kind_of_file(file)];
  if (files.empty()) return;
  const auto rank = [](const auto& entry) {
    return std::tuple(entry.second, entry.first == "parquet", entry.first == "arrow", entry.first == "json",
                      entry.first == "csv", entry.first);
  };
  const std::string kind = std::ranges::max_element(counts, {}, rank)->first;
  std::erase_if(files, [&](const std::string& file) { return kind_of_file(file) != kind; });
}

std::optional<SplitSlice> parse_slice(const std::string& text) {
  static const std::regex form(
      R"(([\w.]+)(?:\[(?:(-?[0-9_]{1,15})(%?))?:(?:(-?[0-9_]{1,15})(%?))?\])?(?:\((closest|pct1_dropremainder)\))?)");
  std::smatch parts;
  if (text.size() > 200 || !std::regex_match(text, parts, form)) return std::nullopt;
  const SplitSlice slice{parts[1], parse_integer(parts.str(2)), parse_integer(parts.str(4)),
                         parts[3] == "%" || parts[5] == "%", parts[6] == "pct1_dropremainder"};
  const bool is_read = slice.from.has_value() == parts[2].matched && slice.to.has_value() == parts[4].matched;
  const bool is_in_range =
      !slice.is_percent || std::max(std::abs(slice.from.value_or(0)), std::abs(slice.to.value_or(0))) <= 100;
  return is_read && is_in_range ? std::optional(slice) : std::nullopt;
}

}  // namespace

std::vector<NamedSplit> find_splits(std::span<const std::string> files, std::string_view card,
                                    const std::optional<std::string>& configuration, std::string_view where) {
  const YamlNode chosen = choose_configuration(configurations_in(card, where), configuration, where);
  refuse_reading_options(chosen, where);
  const SplitFinder finder(files, member_of(chosen, "data_dir").text);
  const YamlNode listed = member_of(chosen, "data_files");
  std::vector<NamedSplit> splits =
      listed.kind == YamlNode::Kind::null ? finder.by_names() : listed_splits(listed, finder);
  for (NamedSplit& split : splits) keep_commonest_kind(split.files);
  std::erase_if(splits, [](const NamedSplit& split) { return split.files.empty(); });
  if (!splits.empty()) return splits;
  fail_input(
      "{}it has no data files. If a script builds it, the hub may have them at the revision refs/convert/parquet.",
      where);
}

// Python rounds a half to the even side, as nearbyint does.
Range SplitSlice::rows_among(int64_t count) const {
  const auto row_at = [&](int64_t bound) {
    if (is_percent)
      bound = drops_remainder ? bound * (count / 100) : std::llrint(static_cast<double>(bound * count) / 100);
    return std::clamp<int64_t>(bound < 0 ? count + bound : bound, 0, count);
  };
  const int64_t first = from ? row_at(*from) : 0;
  return {first, std::max<int64_t>((to ? row_at(*to) : count) - first, 0)};
}

std::vector<SplitSlice> parse_slices(std::string_view text, std::span<const NamedSplit> splits,
                                     std::string_view where) {
  Names names;
  std::vector<SplitSlice> slices;
  for (const NamedSplit& split : splits) slices.push_back({names.emplace_back(split.name)});
  if (text == "all") return slices;
  slices.clear();
  for (size_t begin = 0, end = 0; end < text.size() || begin == 0; begin = end + 1) {
    end = std::min(text.find('+', begin), text.size());
    const std::optional<SplitSlice> slice = parse_slice(std::string(trimmed(text.substr(begin, end - begin))));
    if (!slice)
      fail_input("{}'{}' is no split; write one as train, train[:1000], train[-10%:] or train+test", where, text);
    if (std::ranges::count(names, slice->split) == 0)
      fail_input("{}it has no split '{}'; it has {}", where, slice->split, join(names, ", "));
    slices.push_back(*slice);
  }
  return slices;
}

}  // namespace redco
