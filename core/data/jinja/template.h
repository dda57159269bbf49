// The Jinja that chat templates are written in, rendered as transformers' sandbox renders it.
#pragma once

#include "core/data/jinja/value.h"

namespace redco::jinja {

// Of two with one name, the later counts.
using Variables = std::vector<std::pair<std::string, Value>>;

// The output of one round of a for statement whose item was a dict.
struct Round {
  const Map* item;
  size_t begin;
  size_t end;
};

struct Rendering {
  std::string text;
  std::vector<Round> rounds;
};

// Work is counted in the bytes that operations go through, and this allows about ten million small ones.
constexpr int64_t kDefaultWork = 1 << 30;

// Any number of threads may render one Template. Errors are bad input, as `origin:line: problem`.
class Template {
 public:
  Template(std::string_view source, std::string origin);

  // The limit on work grows with the size of the variables, from `work`.
  Rendering render(const Variables& variables, int64_t work = kDefaultWork) const;

 private:
  std::string origin_;
  std::shared_ptr<const Node> root_;
};

}  // namespace redco::jinja
