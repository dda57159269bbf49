// Post-processors: the special tokens that go around one text.
#include "core/data/tokenizer/stages.h"

namespace redco {
namespace {

SpecialFrame load_template(const Component& component) {
  SpecialFrame frame;
  int texts = 0;
  for (const Component& piece : component["single"].items()) {
    if (!piece["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    for (const Component& id : component["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(id.token_id());
    }
  }
  if (texts != 1) component["single"].fail("the template must hold the text exactly once");
  return frame;
}

int32_t id_in(const Component& pair) {
  if (pair.list().size() != 2) pair.fail("expected a token and its id");
  return pair.items()[1].token_id();
}

SpecialFrame load_sequence(const Component& component) {
  SpecialFrame frame;
  for (const Component& step : component["processors"].steps()) {
    const SpecialFrame outer = load_post_processor(step);
    frame.before.insert(frame.before.begin(), outer.before.begin(), outer.before.end());
    frame.after.insert(frame.after.end(), outer.after.begin(), outer.after.end());
  }
  return frame;
}

}  // namespace

SpecialFrame load_post_processor(const Component& component) {
  if (component.is_null()) return {};
  const std::string& type = component.type();
  if (type == "ByteLevel") return {};  // it changes only offsets
  if (type == "BertProcessing" || type == "RobertaProcessing")
    return {{id_in(component["cls"])}, {id_in(component["sep"])}};
  if (type == "Sequence") return load_sequence(component);
  if (type == "TemplateProcessing") return load_template(component);
  component.fail_unsupported(type);
}

}  // namespace redco
