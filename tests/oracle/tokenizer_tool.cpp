// Drives core/data for the oracle tests, one JSON value on each line.
//
//   tokenizer_tool encode FOLDER                    texts in; their ids, with the frame, and those decoded, out
//   tokenizer_tool ask FOLDER TASK LENGTH INPUT     the queries out
//   tokenizer_tool rows FOLDER CACHE_DIR PATH...    the dataset's rows out
//   tokenizer_tool chats FOLDER                     {template, data}, two paths, in; {rows} or {error} out
//   tokenizer_tool render                           {template, variables} in; {text} or {error} out
//
// FOLDER holds tokenizer.json, or is `bytes`.
#include <fmt/ranges.h>

#include <iostream>

#include "core/base/error.h"
#include "core/data/dataset.h"
#include "core/data/queries.h"
#include "core/data/survey.h"
#include "core/tasks/task.h"
#include "core/text/chat/templates.h"
#include "core/text/jinja/template.h"
#include "core/text/json.h"

namespace redco {
namespace {

template <typename Numbers>
void print_list(const Numbers& numbers) {
  std::string text;
  for (const int number : numbers) text += (text.empty() ? "" : ",") + std::to_string(number);
  std::cout << '[' << text << ']';
}

void encode(const TokenizerSource& source) {
  Tokenizer tokenizer(source);
  for (std::string line; std::getline(std::cin, line);) {
    std::vector<int32_t> ids = tokenizer.frame().before;
    tokenizer.encode(std::get<std::string>(parse_json(line, "input").value), ids);
    ids.insert(ids.end(), tokenizer.frame().after.begin(), tokenizer.frame().after.end());
    const std::string decoded = tokenizer.decode(ids);
    std::cout << R"({"ids":)";
    print_list(ids);
    std::cout << R"(,"decoded":)";
    print_list(std::vector<uint8_t>(decoded.begin(), decoded.end()));
    const std::string plain = tokenizer.decode_plainly(ids);
    std::cout << R"(,"plain":)";
    print_list(std::vector<uint8_t>(plain.begin(), plain.end()));
    std::cout << "}\n";
  }
}

void render() {
  for (std::string line; std::getline(std::cin, line);) {
    const Datum request = parse_json(line, "input");
    jinja::Variables variables;
    for (const auto& [name, datum] : std::get<Datum::Map>(find_member(request, "variables")->value)) {
      variables.emplace_back(name, jinja::Value(datum));
    }
    jinja::Value::Members answer;
    try {
      const jinja::Template parsed(std::get<std::string>(find_member(request, "template")->value), "template");
      answer.emplace_back("text", parsed.render(variables));
    } catch (const Error& error) {
      answer.emplace_back("error", error.what());
    }
    std::cout << to_json(answer, {.ensure_ascii = true}) << '\n';
  }
}

void print_rows(DatasetOptions options) {
  options.allow_unknown_tokens = true;  // the texts are drawn from all of Unicode
  const Dataset dataset = prepare_dataset(options, [](const std::string& note) { std::cerr << note << '\n'; });
  for (int64_t index = 0; index < dataset.rows(); ++index) {
    std::cout << R"({"input_ids":)";
    print_list(dataset.row(index).input_ids);
    std::cout << R"(,"labels":)";
    print_list(dataset.row(index).labels);
    std::cout << "}\n";
  }
}

void print_chats(DatasetOptions options) {
  for (std::string line; std::getline(std::cin, line);) {
    const Datum request = parse_json(line, "input");
    options.chat_template = read_chat_template(std::get<std::string>(find_member(request, "template")->value));
    options.paths = {std::get<std::string>(find_member(request, "data")->value)};
    std::vector<std::string> rows;
    try {
      preview_dataset(options, 1000, [&](const Row& row) {
        rows.push_back(fmt::format("[[{}], [{}]]", fmt::join(row.input_ids, ","), fmt::join(row.labels, ",")));
      });
      std::cout << fmt::format("{{\"rows\": [{}]}}\n", fmt::join(rows, ","));
    } catch (const Error& error) {
      std::cout << fmt::format("{{\"error\": {}}}\n", jinja::to_json(error.what(), {.ensure_ascii = true}));
    }
  }
}

void print_queries(const DatasetOptions& options, const Path& input) {
  for (const Query& query : read_queries(options, input, [](const std::string&) {}).queries) {
    std::cout << R"({"input_ids":)";
    print_list(query.input_ids);
    std::cout << R"(,"pair_start":)" << query.pair_start << R"(,"record":)" << query.record_json << "}\n";
  }
}

TaskKind task_named(std::string_view name) {
  for (const TaskKind task : {TaskKind::causal_lm, TaskKind::classification}) {
    if (name_of(task) == name) return task;
  }
  fail_input("TASK is causal_lm or classification");
}

void run(const std::vector<std::string>& words) {
  constexpr int64_t kAnyVocabulary = 1 << 24;
  const auto source = [&] { return TokenizerSource{words[1] == "bytes", words[1], 0}; };
  if (words.size() == 1 && words[0] == "render") return render();
  if (words.size() == 2 && words[0] == "encode") return encode(source());
  if (words.size() == 2 && words[0] == "chats")
    return print_chats({.vocab_size = kAnyVocabulary, .tasks = all_task_data(), .tokenizer = source()});
  const bool asks = words.size() == 5 && words[0] == "ask";
  if (!asks && (words.size() < 4 || words[0] != "rows"))
    fail_input("expected 'render', 'encode', 'chats', 'ask' or 'rows'");
  DatasetOptions options{.vocab_size = kAnyVocabulary,
                         .tasks = all_task_data(),
                         .tokenizer = source(),
                         .chat_template = source().bytes ? ChatTemplateSource{} : read_chat_template(words[1])};
  if (asks) {
    options.task = task_named(words[2]);
    options.max_length = std::stoll(words[3]);
    return print_queries(options, words[4]);
  }
  options.cache_dir = words[2];
  options.paths = {words.begin() + 3, words.end()};
  print_rows(options);
}

}  // namespace
}  // namespace redco

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  try {
    redco::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
}
