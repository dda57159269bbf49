// Turns records and plain text into token ids that the model's vocabulary holds.
#pragma once

#include "core/data/columns.h"

namespace redco {

struct Example {
  std::vector<int32_t> input_ids;
  std::optional<std::vector<int32_t>> labels;  // none: every token is its own label
  Overlong overlong_default;
  Place place;

  Row row() const { return {input_ids, labels ? *labels : input_ids}; }
};

// Loads the tokenizer when it first meets text.
class ExampleEncoder {
 public:
  explicit ExampleEncoder(const DatasetOptions& options)
      : source_(options.tokenizer), vocab_size_(options.vocab_size) {}

  Example encode(const MatchedRecord& record);

  // Hands over the ids of a plain text file piece by piece, for as long as `emit` returns true. Together they are the
  // ids of the whole text, then the end token.
  void encode_plain_text(TextFile& file, const std::function<bool(std::span<const int32_t>)>& emit);

  std::optional<int32_t> end_token() const;

 private:
  Example encode_token_ids(const MatchedRecord& record) const;
  Example encode_text(const MatchedRecord& record);
  std::vector<int32_t> read_ids(const Datum::Member& column, const Place& place, bool are_labels) const;

  Tokenizer& tokenizer();
  void open_text(std::vector<int32_t>& ids);
  void close_text(std::vector<int32_t>& ids);
  void check_tokenized(std::span<const int32_t> ids, Place place, bool spans_lines);

  TokenizerSource source_;
  int64_t vocab_size_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace redco
