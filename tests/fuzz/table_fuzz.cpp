// The input's first byte picks CSV, TSV, JSON or JSONL, and the rest is the file. Its records go all the way to rows.
#include <array>

#include "core/data/dataset.h"
#include "tests/fuzz/target.h"

namespace redco {

void parse(std::string_view input) {
  constexpr std::array kNames{"data.csv", "data.tsv", "data.json", "data.jsonl"};
  if (input.empty()) return;
  const auto choice = static_cast<uint8_t>(input[0]);
  const DatasetOptions options{
      .paths = {write_input(kNames[choice % kNames.size()], input.substr(1))},
      .max_length = 16,
      .vocab_size = 257,
      .tokenizer = {.bytes = true},
      .chat_template = {.text = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}"},
      .packing = (choice & 4) != 0,
      .threads = 1};
  preview_dataset(options, 1 << 20, [](const Row& row) { ensure(row.input_ids.size() <= 16, "a row is too long"); });
}

}  // namespace redco
