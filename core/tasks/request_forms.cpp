#include "core/tasks/request_forms.h"

namespace redco {
namespace {

ColumnForm request_form(ColumnForm form, Reading reading) {
  if (reading == Reading::queries) form.answers.clear();
  return with_chat_columns(std::move(form));
}

}  // namespace

ColumnForm with_chat_columns(ColumnForm form) {
  for (const char* name : {"system", "tools", "history", "chat_template_kwargs"}) {
    if (!form.has(name)) form.extras.emplace_back(name);
  }
  return form;
}

ColumnForm prompt_form(Reading reading) {
  return request_form({Form::prompt_and_completion, {"prompt"}, {"completion"}, {"tools"}}, reading);
}

ColumnForm instruction_form(Reading reading) {
  return request_form({Form::instruction, {"instruction"}, {"output"}, {"input", "system"}}, reading);
}

ColumnForm query_form(Reading reading) {
  return request_form(
      {Form::prompt_and_completion, {spelling_of("prompt", "query")}, {spelling_of("completion", "response")}},
      reading);
}

ColumnForm preference_form() {
  return {.inputs = {"chosen", "rejected"},
          .refusal =
              "this is preference data ('chosen', 'rejected'), which is for the tasks dpo and reward; to learn the "
              "chosen answers, name them in "
              "dataset.columns, and add 'rejected' to dataset.ignore_columns"};
}

}  // namespace redco
