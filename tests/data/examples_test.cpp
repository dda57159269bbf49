// What is trained of each form of record, and how examples share rows. tests/oracle/test_chat.py has real templates.
#include <set>

#include "core/data/survey.h"
#include "core/text/chat/templates.h"
#include "tests/data/shown_fixture.h"

namespace redco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kChat =
    R"({"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"},
    {"role": "user", "content": "3"}, {"role": "assistant", "content": "4"}]})";

class ExamplesTest : public ShownTest {
 protected:
  std::string numbered_records(int count) const {
    std::string lines;
    for (int record = 0; record < count; ++record) lines += fmt::format("{{\"input_ids\": [{}, 1]}}\n", record);
    return lines;
  }
};

TEST_F(ExamplesTest, PromptsAndInstructionsWithoutATemplate) {
  EXPECT_EQ(shown(R"({"prompt": "a ", "completion": "b"})"), "a [b$]");
  EXPECT_EQ(shown(R"({"instruction": "a", "input": "b", "output": "c", "text": "all"})"), "a\n\nb\n\n[c$]");
  EXPECT_EQ(shown(R"({"instruction": "a", "input": null, "output": "c"})"), "a\n\n[c$]");
  options.train_on = TrainedTurns::all;
  EXPECT_EQ(shown(R"({"prompt": "a ", "completion": "b"})"), "[a b$]");
  EXPECT_EQ(notes, "");
}

TEST_F(ExamplesTest, PromptsAndInstructionsWithATemplate) {
  use_template(kPlainTemplate);
  EXPECT_EQ(shown(R"({"prompt": "a ", "completion": "b"})"), "u:a ;a:[b;$]");
  EXPECT_EQ(shown(R"({"prompt": "u:1;a:", "completion": "b"})"), "u:1;a:[b$]");
  EXPECT_EQ(shown(R"({"instruction": "a", "input": "b", "output": "c", "system": "s"})"), "s:s;u:a\n\nb;a:[c;$]");
  EXPECT_EQ(shown(R"({"prompt": [{"role": "assistant", "content": "1"}, {"role": "user", "content": "2"}],
                      "completion": [{"role": "assistant", "content": "3"}]})"),
            "a:1;u:2;a:[3;$]");
}

TEST_F(ExamplesTest, TrainOn) {
  use_template(kPlainTemplate);
  EXPECT_EQ(shown(kChat), "u:1;a:[2;]u:3;a:[4;$]");
  options.train_on = TrainedTurns::last_assistant;
  EXPECT_EQ(shown(kChat), "u:1;a:2;u:3;a:[4;$]");
  options.train_on = TrainedTurns::all;
  EXPECT_EQ(shown(kChat), "[u:1;a:2;u:3;a:4;$]");
}

TEST_F(ExamplesTest, OtherSpellingsOfAChat) {
  use_template(kPlainTemplate);
  EXPECT_EQ(shown(R"({"conversations": [{"from": "human", "value": "1"}, {"from": "gpt", "value": "2"}]})"),
            "u:1;a:[2;$]");
  EXPECT_EQ(shown(R"({"messages": [{"Role": "User", "Content": [{"type": "text", "text": "1"}]},
      {"role": "assistant", "content": "2", "weight": 0}, {"role": "assistant", "content": "3", "loss": false},
      {"role": "assistant", "content": 4, "tool_calls": []}]})"),
            "u:1;a:2;a:3;a:[4;$]");
}

TEST_F(ExamplesTest, TheCacheKeyCoversTheTemplateAndItsValues) {
  use_template(std::string("{{ x }}").append(kPlainTemplate));
  EXPECT_EQ(shown(kChat), "u:1;a:[2;]u:3;a:[4;$]");
  options.chat_template.variables_json = R"({"x": 1})";
  EXPECT_EQ(shown(kChat), "1u:1;a:[2;]u:3;a:[4;$]");
  options.chat_template.text.insert(0, "!");
  EXPECT_EQ(shown(kChat), "!1u:1;a:[2;]u:3;a:[4;$]");
}

TEST_F(ExamplesTest, ATemplateThatFailsNamesTheRecordAndItsOwnLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
      {"{{ messages[0].gone.more }}", "'gone' is undefined"},
      {"{{ messages | novel }}", "the filter 'novel' is not supported"},
      {"{% for a in range(100001) %}{% endfor %}", "a range may have at most"},
      {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% break %}{% endfor %}{% endfor %}",
       "the template does too much work"},
      {"{{ 'ab' * 99999999 }}", "a value or the output is over 64"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "macros call each other too deeply"},
      {"{% set n = namespace() %}{% for a in range(200) %}{% set n.x = [n.x] %}{% endfor %}",
       "a value is nested more than"}};
  use("a.json", std::string("\n\n").append(kChat));
  for (const auto& [text, problem] : cases) {
    use_template("\n" + text);
    EXPECT_THAT(failure(), HasSubstr("a.json:3: the chat template fails on this record: chat.jinja:2: " + problem));
  }
  use_template("{% if messages %}\n{% include 'other' %}");
  EXPECT_THAT(failure(), HasSubstr("chat.jinja:2: 'include' is not a statement that is supported"));
  use_template("{{ " + std::string(500, '(') + " }}");
  EXPECT_THAT(failure(), HasSubstr("nested too deeply"));
  use_template("{{ messages | reverse | map(attribute='content') | join }}");
  EXPECT_THAT(failure(), HasSubstr("leaves out the text of messages[1]"));
}

TEST_F(ExamplesTest, WhereATemplateIsFound) {
  EXPECT_EQ(read_chat_template(scratch.path()).text, "");
  scratch.write("tokenizer_config.json",
                R"({"chat_template": [{"name": "tool_use", "template": "t"}, {"name": "default", "template": "d"}]})");
  EXPECT_EQ(read_chat_template(scratch.path()).text, "d");
  EXPECT_EQ(read_chat_template(scratch.path()).tools_text, "t");
  EXPECT_EQ(read_chat_template(scratch.write("chat_template.jinja", "j")).text, "j");
  EXPECT_EQ(read_chat_template(scratch.path()).text, "j");
}

TEST_F(ExamplesTest, PackingFillsRowsInFileOrder) {
  use("a.jsonl", R"({"text": "ab"}
                    {"text": ""}
                    {"prompt": "c", "completion": "d"}
                    {"text": "efghijkl"}
                    {"text": "m"})");
  options.packing = true;
  EXPECT_EQ(prepare().summary().max_length, 1024);
  options.max_length = 6;
  EXPECT_EQ(rows(),
            (Rows{{'a', 'b', kEnd, 'c', 'd', kEnd}, {'e', 'f', 'g', 'h', 'i', 'j'}, {'k', 'l', kEnd, 'm', kEnd}}));
  EXPECT_EQ(rows(&Row::later_starts), (Rows{{3}, {}, {3}}));
  const int64_t trained_tokens = prepare().summary().totals.trained_tokens;
  options.packing = false;
  EXPECT_EQ(prepare().summary().totals.trained_tokens, trained_tokens);
}

TEST_F(ExamplesTest, PackingKeepsFilesOfTextApart) {
  options.paths = {scratch.write("a.txt", "ab"), scratch.write("b.txt", "cd")};
  options.packing = true;
  EXPECT_EQ(rows(&Row::later_starts), (Rows{{3}}));
}

TEST_F(ExamplesTest, AFractionIsHeldOutEvenlyAndNeverTrained) {
  use("a.jsonl", numbered_records(1000));
  for (const double fraction : {0.001, 0.05, 0.3, 0.5, 0.9}) {
    options.eval_fraction = fraction;
    const Dataset dataset = prepare();
    std::set<int32_t> seen;
    int64_t odd = 0;
    for (int64_t index = 0; index < dataset.held_out_rows(); ++index) {
      const int32_t record = dataset.held_out_row(index).input_ids[0];
      EXPECT_NEAR(record, index / fraction, 1 / fraction + 1);
      odd += record % 2;
      seen.insert(record);
    }
    for (int64_t index = 0; index < dataset.rows(); ++index) seen.insert(dataset.row(index).input_ids[0]);
    EXPECT_EQ(dataset.held_out_rows(), std::llround(1000 * fraction));
    EXPECT_NEAR(odd, 500 * fraction, 1 + 150 * fraction);
    EXPECT_EQ(seen.size(), 1000);
    EXPECT_EQ(dataset.rows() + dataset.held_out_rows(), 1000);
  }
  use("a.jsonl", numbered_records(1));
  EXPECT_THAT(failure(), HasSubstr("eval_fraction leaves no row to train on"));
}

TEST_F(ExamplesTest, HeldOutFiles) {
  use("a.jsonl", numbered_records(3));
  options.eval_paths = {scratch.write("b.csv", "text\nlonger")};
  EXPECT_EQ(survey_dataset(options, notify).summary.held_out.rows, 1);
  const Dataset dataset = prepare();
  EXPECT_EQ(dataset.rows(), 3);
  EXPECT_EQ(dataset.held_out_rows(), 1);
  EXPECT_EQ(dataset.held_out_row(0).input_ids[0], 'l');
  EXPECT_EQ(dataset.summary().longest_row, 7);
}

TEST_F(ExamplesTest, APreviewReadsOnlyWhatItNeeds) {
  use("a.jsonl", numbered_records(20'000) + "broken");
  std::vector<int32_t> seen;
  preview_dataset(options, 3, [&](const Row& row) { seen.push_back(row.input_ids[0]); });
  EXPECT_THAT(seen, ElementsAre(0, 1, 2));
  EXPECT_FALSE(std::filesystem::exists(options.cache_dir));
}

}  // namespace
}  // namespace redco
