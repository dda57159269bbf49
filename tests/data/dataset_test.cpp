#include "core/data/length_losses.h"
#include "core/data/survey.h"
#include "tests/data/fixture.h"

namespace redco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_literals;

constexpr int32_t kEnd = 256;

using DatasetTest = DataTest;

TEST_F(DatasetTest, PlainTextFillsRowsAcrossFiles) {
  options.paths = {scratch.write("z.txt", "abcd"), scratch.write("empty.txt", ""), scratch.write("a.cpp", "e\r\n")};
  options.max_length = 3;
  EXPECT_EQ(rows(), (Rows{{'a', 'b', 'c'}, {'d', kEnd, 'e'}, {'\n', kEnd}}));
  EXPECT_EQ(rows(&Row::labels), rows());
  EXPECT_EQ(prepare().summary().totals, (DatasetTotals{.rows = 3, .tokens = 8, .trained_tokens = 5}));
  EXPECT_EQ(notes, "");
}

TEST_F(DatasetTest, FoldersAndGlobsAreSorted) {
  for (const std::string name : {"b.txt", "a.md", "sub/deep/c.txt", ".hidden/x.txt", ".y.txt"}) {
    scratch.write("d[1]/" + name, Path(name).stem().string());
  }
  scratch.write("d[1]/picture.png", "\x89PNG\0\0\0\x01"s);
  std::filesystem::create_directory_symlink("..", scratch.path() / "d[1]/sub/loop");
  const auto rows_of = [&](const char* path) {
    options.paths = {scratch.path() / path};
    return rows();
  };
  EXPECT_EQ(rows_of("d[1]/"), (Rows{{'a', kEnd, 'b', kEnd, 'c', kEnd}}));
  EXPECT_THAT(notes, HasSubstr("left out 1 file"));
  EXPECT_EQ(rows_of("d[1]/**"), rows_of("d[1]"));
  EXPECT_EQ(rows_of("d[1]/*.txt"), (Rows{{'b', kEnd}}));
  EXPECT_EQ(rows_of("d[1]/**/*.txt"), (Rows{{'b', kEnd, 'c', kEnd}}));
  EXPECT_THAT(error_of([&] { rows_of("d[1]/*.rst"); }), HasSubstr("no file matches"));
}

TEST_F(DatasetTest, AReadmeBesideTablesIsNotData) {
  scratch.write("set/README.md", "about");
  options.paths = {scratch.write("set/a.JSONL", R"({"text": "a"})").parent_path()};
  EXPECT_EQ(rows(), (Rows{{'a', kEnd}}));
}

TEST_F(DatasetTest, FilesThatCannotBeUsed) {
  use("notes.txt", "");
  EXPECT_THAT(failure(), HasSubstr("notes.txt: there is no data"));
  options.paths = {scratch.path() / "ntoes.txt"};
  EXPECT_THAT(failure(), HasSubstr("no such file or folder; did you mean 'notes.txt'?"));
  use("a.XLSX", "PK");
  EXPECT_THAT(failure(), HasSubstr("a.XLSX: .xlsx files are not read; save the sheet as CSV"));
  use("a.tar.gz", "a");
  EXPECT_THAT(failure(), HasSubstr("unpack it first"));
  use("a.parquet", "a");
  EXPECT_THAT(failure(), HasSubstr("Parquet"));
  use("a.bin", "\x01\0\x02\0"s);
  EXPECT_THAT(failure(), HasSubstr("binary"));
}

TEST_F(DatasetTest, LabelsAreKeptAsGiven) {
  use("a.jsonl", R"({"input_ids": [1, 99999, 3], "labels": [-100, -100, 70000], "id": 1}

                    {"input_ids": [4, 5.0]}
                    {"input_ids": [6, 7, 0], "labels": [6, 7, 0], "attention_mask": [1, 1, 0]})");
  EXPECT_EQ(rows(), (Rows{{1, 99999, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{-100, -100, 70000}, {4, 5}, {6, 7}}));
  const DatasetSummary summary = prepare().summary();
  EXPECT_EQ(summary.totals.trained_tokens, 3);
  EXPECT_THAT(summary.used_columns, ElementsAre("input_ids", "labels", "attention_mask"));
  EXPECT_THAT(summary.ignored_columns, ElementsAre("id"));
}

TEST_F(DatasetTest, ColumnsInAnyCaseOrMapped) {
  use("a.jsonl", R"({"Text": "a", "Body": "b"})");
  EXPECT_EQ(rows(), (Rows{{'a', kEnd}}));
  options.columns = {{"text", "body"}};
  EXPECT_EQ(rows(), (Rows{{'b', kEnd}}));
  EXPECT_THAT(prepare().summary().ignored_columns, ElementsAre("Text"));
  options.columns = {{"text", "title"}};
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:1: there is no column 'title'"));
  options.columns = {{"prompt", "text"}, {"completion", "body"}};
  EXPECT_EQ(rows(&Row::labels), (Rows{{-100, 'b', kEnd}}));
  options.columns = {{"text", "body"}};
  use("a.txt", "plain");
  EXPECT_THAT(failure(), HasSubstr("dataset.columns is for tables"));
}

TEST_F(DatasetTest, PythonsNonFiniteNumbersAreNull) {
  use("a.jsonl", R"({"score": NaN, "text": "\"NaN\\", "range": [-Infinity, Infinity]})");
  EXPECT_EQ(rows(), (Rows{{'"', 'N', 'a', 'N', '\\', kEnd}}));
  use("a.jsonl", R"({"input_ids": [1, NaN]})");
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:1: input_ids[1] must be a whole number, and is null"));
}

TEST_F(DatasetTest, ALabelIsIgnoredOnlyWhenTheJobNamesItsTask) {
  use("a.jsonl", R"({"text": "a", "label": 1})");
  EXPECT_EQ(prepare().summary().task, TaskKind::classification);
  use("a.jsonl", R"({"text": "a"} )"
                 "\n"
                 R"({"text": "b", "label": 1})");
  EXPECT_THAT(failure(),
              HasSubstr("a.jsonl:2: this record has a 'label', and the first of the training data has none"));
  options.task = TaskKind::causal_lm;
  EXPECT_THAT(prepare().summary().ignored_columns, ElementsAre("label"));
}

TEST_F(DatasetTest, ABadRecordNamesItsFileAndLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"text": "cut)", "not valid JSON"},
      {R"({"text": "a"} {"text": "b"})", "not valid JSON"},
      {std::string(9000, ' ') + R"({"text": "a"})" + '\0' + "more", "NUL"},
      {std::string(100'000, '['), "nested more than 64 deep"},
      {"[1, 2]", "this record is a list"},
      {R"({"text": null, "id": 1})", "'text' must be text"},
      {R"({"text": "a", "text": "b"})", "'text' twice"},
      {R"({"question": "a"})", "its columns are 'question'"},
      {R"({"input_ids": "1 2"})", "must be a list"},
      {R"({"input_ids": [1, 2.5]})", "input_ids[1] must be a whole number"},
      {R"({"input_ids": [1, 100000]})", "input_ids[1] is 100000, outside the model's vocabulary"},
      {R"({"input_ids": [1, 4294967297]})", "outside the model's vocabulary"},
      {R"({"input_ids": [1, -100]})", "outside the model's vocabulary"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "labels[1] is -1"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "'labels' has 1 value for 2 input ids"},
      {R"({"question": "a", "answer": "b"})", "{prompt: question, completion: answer}"},
      {R"({"text": {"0": "a"}})", "orient='records'"},
      {R"({"data": [{"text": "a"}]})", "save that list as the whole file"},
      {R"({"messages": "hello"})", "'messages' must be a list of messages"},
      {R"({"messages": "[{'role': 'user'}]"})", "json.dumps"},
      {R"({"messages": [{"role": "user"}]})", "messages[0] has no 'content'"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "images and sound"},
      {R"({"messages": [{"role": "user", "content": "a"}]})", "the model has no chat template"},
      {R"({"instruction": "a", "output": 1.5})", "'output' must be text in double quotes"},
      {R"({"prompt": "a", "chosen": "b", "rejected": "c"})", "preference data"}};
  for (const auto& [record, problem] : cases) {
    use("a.jsonl", "{\"text\": \"fine\"}\r\n\r\n" + record);
    const std::string message = failure();
    EXPECT_THAT(message, HasSubstr("a.jsonl:3: "));
    EXPECT_THAT(message, HasSubstr(problem));
  }
}

TEST_F(DatasetTest, Overlong) {
  use("a.jsonl", R"({"text": "abcd"}
                    {"input_ids": [1, 2, 3, 4, 5]}
                    {"input_ids": [6, 7, 8]})");
  options.max_length = 3;
  EXPECT_EQ(rows(), (Rows{{'a', 'b', 'c'}, {'d', kEnd}, {1, 2, 3}, {6, 7, 8}}));
  EXPECT_EQ(notes, "truncated 1 example longer than max_length (3), losing 2 tokens\n");
  options.overlong = OverlongRule::split;
  EXPECT_EQ(rows(), (Rows{{'a', 'b', 'c'}, {'d', kEnd}, {1, 2, 3}, {4, 5}, {6, 7, 8}}));
  options.overlong = OverlongRule::truncate;
  EXPECT_EQ(rows(), (Rows{{'a', 'b', 'c'}, {1, 2, 3}, {6, 7, 8}}));
  options.overlong = OverlongRule::drop;
  EXPECT_EQ(rows(), (Rows{{6, 7, 8}}));
  EXPECT_THAT(notes, HasSubstr("dropped 2 examples longer than max_length (3), losing 10 tokens"));
  options.overlong = OverlongRule::error;
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:1: this example has 5 tokens"));
}

TEST_F(DatasetTest, RowsWithNoTrainedTokenAreSkipped) {
  use("a.jsonl", R"({"input_ids": [1, 2], "labels": [1, -100]}
                    {"input_ids": [1]}
                    {"input_ids": []}
                    {"text": ""}
                    {"input_ids": [1, 2, 3], "labels": [-100, -100, 3]})");
  EXPECT_EQ(rows(), (Rows{{1, 2, 3}}));
  EXPECT_EQ(notes, "skipped 4 rows with no trained token\n");
  options.max_length = 2;
  EXPECT_THAT(failure(), HasSubstr("no trained token is left in rows of 2 tokens"));
  use("a.jsonl", R"({"input_ids": [1]})");
  EXPECT_THAT(failure(), HasSubstr("no row has a trained token"));
}

TEST_F(DatasetTest, DefaultMaxLength) {
  const auto max_length = [&] { return prepare().summary().max_length; };
  use("a.txt", "short");
  EXPECT_EQ(max_length(), 1024);
  EXPECT_EQ(prepare().summary().longest_row, 6);
  use("a.jsonl", R"({"text": "short"})");
  EXPECT_EQ(max_length(), 6);
  use("a.jsonl", R"({"text": ")" + std::string(9000, 'a') + R"("})");
  EXPECT_EQ(max_length(), 9001);
  options.model_max_length = 64;
  EXPECT_EQ(max_length(), 64);
  use("a.txt", "short");
  EXPECT_EQ(max_length(), 64);
  options.max_length = 65;
  EXPECT_THAT(failure(), HasSubstr("the model takes at most 64"));
}

TEST_F(DatasetTest, PacksAreAsLongAsTheLongestExample) {
  const auto record = [](size_t length) {
    return fmt::format(R"({{"prompt": "{}", "completion": "b"}})", std::string(length - 2, 'a'));
  };
  use("a.json", record(600) + record(600) + record(9000));
  options.packing = true;
  const Dataset unset = prepare();
  EXPECT_EQ(unset.summary().max_length, 9000);
  EXPECT_EQ(unset.summary().totals, (DatasetTotals{.rows = 2, .tokens = 10'200, .trained_tokens = 6}));
  EXPECT_EQ(survey_dataset(options, notify).summary, unset.summary());
  options.max_length = 9000;
  EXPECT_EQ(digest_of(prepare()), digest_of(unset));
  EXPECT_THAT(describe_length_losses(unset.summary(), std::nullopt, 4096),
              ElementsAre("max_length: 8192 would cut 1 of 3 examples, and lose 808 tokens (7.9%)",
                          "max_length: 4096 would cut 1 of 3 examples, and lose 4,904 tokens (48.1%)"));
  EXPECT_EQ(describe_length_losses(unset.summary(), OverlongRule::drop, 512).back(),
            "max_length: 512 would drop 3 of 3 examples, and lose 10,200 tokens (100.0%)");
}

TEST_F(DatasetTest, ASurveyFindsTheLongestExampleBeyondItsSample) {
  std::string lines;
  for (int line = 0; line < 9000; ++line) lines += "{\"text\": \"a text of no great length\"}\n";
  use("a.jsonl", lines + R"({"text": ")" + std::string(2999, 'a') + R"("})");
  options.model_max_length = 131'072;
  for (const bool packing : {false, true}) {
    options.packing = packing;
    const DatasetSurvey survey = survey_dataset(options, notify, 64 * kKiB);
    EXPECT_TRUE(survey.summary.estimated);
    EXPECT_THAT((std::array{survey.summary.max_length, survey.summary.longest_row, survey.rows.longest_row}),
                testing::Each(3000));
  }
}

TEST_F(DatasetTest, ASurveyOfSmallDataIsExactAndWritesNothing) {
  use("a.jsonl", "{\"text\": \"caf\xe9\", \"id\": 1}\n{\"text\": \"a\"}\n");
  options.encoding = "windows-1252";
  const DatasetSurvey survey = survey_dataset(options, notify);
  EXPECT_FALSE(std::filesystem::exists(options.cache_dir));
  EXPECT_EQ(survey.summary, prepare().summary());
  EXPECT_EQ(survey.row_length(0), 6);
  EXPECT_EQ(prepare().row_length()(1), 2);
}

TEST_F(DatasetTest, ASurveyOfLargeDataIsAnEstimateUntilItIsCached) {
  std::string lines = "\n";
  for (int i = 0; i < 5000; ++i) lines += R"({"text": ")" + std::string(i * 7 % 100 + 1, 'a') + "\"}\n";
  for (const char* name : {"a.txt", "a.jsonl"}) {
    options.paths.assign(3, scratch.write(name, lines));
    const DatasetSurvey survey = survey_dataset(options, notify, 200 * kKiB);
    const DatasetSummary exact = prepare().summary();
    EXPECT_TRUE(survey.summary.estimated);
    EXPECT_FALSE(survey.row_length);
    EXPECT_NEAR(survey.summary.totals.rows, exact.totals.rows, 0.02 * exact.totals.rows);
    EXPECT_NEAR(survey.summary.totals.tokens, exact.totals.tokens, 0.02 * exact.totals.tokens);
    EXPECT_GE(survey.summary.longest_row, exact.longest_row);
    EXPECT_EQ(survey_dataset(options, notify, 200 * kKiB).summary, exact);
  }
}

}  // namespace
}  // namespace redco
