// The rows of the tasks other than causal_lm.
#include "core/data/survey.h"
#include "tests/data/framed_fixture.h"

namespace redco {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Names = std::vector<std::string>;

class TasksTest : public FramedTest {
 protected:
  void use_labels(const Names& labels) {
    std::string table;
    for (const std::string& label : labels) table += fmt::format("{{\"text\": \"a\", \"label\": {}}}\n", label);
    use("a.jsonl", table);
  }

  void use_images(const Names& names) {
    options.model_kind = ModelKind::vision;
    for (const std::string& name : names) scratch.write("images/" + name, kOpeningOfPng);
    options.paths = {scratch.path() / "images"};
  }

  Names classes() { return prepare().summary().class_names; }
};

TEST_F(TasksTest, AnEncoderWithoutLabelsIsToldWhatToWrite) {
  use_encoder();
  use("a.csv", "text,intent\na,x\nb,y\n");
  EXPECT_THAT(failure(), AllOf(HasSubstr("{label: intent}"), HasSubstr("task: masked_lm")));
  options.task = TaskKind::classification;
  EXPECT_THAT(failure(), HasSubstr("{text: text, label: intent}"));
  options.task.reset();
  options.columns = {{"label", "intent"}};
  EXPECT_EQ(prepare().summary().task, TaskKind::classification);
}

TEST_F(TasksTest, WhatDoesNotSuitTheTaskIsRefused) {
  options.model_kind = ModelKind::encoder_decoder;
  use("a.txt", "a");
  EXPECT_THAT(failure(), HasSubstr("seq2seq needs a table"));
  use("a.csv", "text,summary\na,b\n");
  EXPECT_THAT(failure(), HasSubstr("{prompt: text, completion: summary}"));
  use("a.jsonl", R"({"prompt": [{"role": "user", "content": "a"}], "completion": "b"})");
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:1: this record holds messages"));
  options.overlong = OverlongRule::split;
  EXPECT_THAT(failure(), HasSubstr("split' is for causal_lm and masked_lm"));
  options.packing = true;
  EXPECT_THAT(failure(), HasSubstr("dataset.packing is for causal_lm"));
}

TEST_F(TasksTest, PairsKeepTheirFrameWhenTruncated) {
  use_encoder();
  options.max_length = 6;
  use("a.jsonl", R"({"text": "a b c d a", "label": "y"}
                    {"text": "a b c d", "text_pair": "d", "label": "x"}
                    {"input_ids": [10, 1, 11, 2, 3, 4, 11, 0], "token_type_ids": [0, 0, 0, 1, 1, 1, 1, 0], )"
                 R"("attention_mask": [1, 1, 1, 1, 1, 1, 1, 0], "label": "x"})");
  EXPECT_EQ(rows(), (Rows{{kCls, 1, 2, 3, 4, kSep}, {kCls, 1, 2, kSep, 4, kSep}, {kCls, 1, kSep, 2, 3, kSep}}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{1}, {0}, {0}}));
  const Dataset dataset = prepare();
  EXPECT_THAT((std::vector{dataset.row(0).pair_start, dataset.row(1).pair_start, dataset.row(2).pair_start}),
              ElementsAre(0, 4, 3));
  EXPECT_EQ(dataset.summary().totals,
            (DatasetTotals{.rows = 3, .tokens = 18, .trained_tokens = 3, .truncated_examples = 3, .lost_tokens = 4}));
  options.max_length = 3;
  EXPECT_THAT(failure(), HasSubstr("special tokens alone take 3"));
}

TEST_F(TasksTest, ADecoderGetsNoEndTokenToClassify) {
  use_labels({"1", "0"});
  EXPECT_EQ(rows(), (Rows{{'a'}, {'a'}}));
}

TEST_F(TasksTest, NamesAreSortedUnlessTheModelHasThemAll) {
  use_labels({R"("pos ")", R"("neg")", R"("007")"});
  EXPECT_EQ(classes(), (Names{"007", "neg", "pos"}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{2}, {1}, {0}}));
  options.class_names = {"pos", "other", "007", "neg"};
  EXPECT_EQ(classes(), options.class_names);
  EXPECT_EQ(rows(&Row::labels), (Rows{{0}, {3}, {2}}));
  options.class_names = {"pos", "neg"};
  EXPECT_EQ(classes(), (Names{"007", "neg", "pos"}));
  use_labels({"true", R"("FALSE")"});
  EXPECT_EQ(rows(&Row::labels), (Rows{{1}, {0}}));
}

TEST_F(TasksTest, WholeNumbersAreTheirOwnIds) {
  use_labels({"2", "0.0", R"("2.0")"});
  EXPECT_EQ(classes(), (Names{"0", "1", "2"}));
  options.class_names = {"2", "x", "y", "z"};
  EXPECT_EQ(classes(), options.class_names);
  EXPECT_EQ(rows(&Row::labels), (Rows{{2}, {0}, {2}}));
  use_labels({"2019", "2020"});
  prepare();
  EXPECT_THAT(notes, HasSubstr("2,021 classes, of which the data has 2"));
  use("a.csv", "Text,Text Pair,Label\na,b,1\nc,d,4+\n");
  EXPECT_EQ(rows(), (Rows{{'a', 'b'}, {'c', 'd'}}));
  EXPECT_THAT(notes, HasSubstr("a.csv:3: '4+' is not a number"));
}

TEST_F(TasksTest, ABadLabelNamesItsLine) {
  for (const auto& [label, problem] : std::map<std::string, std::string>{{"0.5", "regression"},
                                                                         {R"("0,5")", "regression"},
                                                                         {"-1", "is -1"},
                                                                         {"1e9", "renumber"},
                                                                         {"null", "is empty"},
                                                                         {R"(" ")", "is empty"},
                                                                         {R"("N/A")", "the others are numbers"},
                                                                         {R"("０")", "in plain digits"},
                                                                         {R"("#REF!")", "spreadsheet"},
                                                                         {"[1]", "one class"}}) {
    use_labels({"1", label});
    EXPECT_THAT(failure(), AllOf(HasSubstr("a.jsonl:2: "), HasSubstr(problem)));
  }
  use("a.csv", "text,label\na,1\ntotal,0\nb,2\nTotal,3\n");
  EXPECT_THAT(failure(), HasSubstr("a.csv:5: this row holds the total"));
  use_labels({"0", "1", R"("about 1")", "0"});
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:3: the label is 'about 1', and the others are numbers"));
  use_labels({R"("x")", R"("x")"});
  EXPECT_THAT(failure(), HasSubstr("every example is of the class 'x'"));
}

TEST_F(TasksTest, TheHeaderMayLieBelowAnotherAsWide) {
  use("a.csv", "Details,Values\ntext,label\na,1\nb,0\n");
  EXPECT_EQ(rows(&Row::labels), (Rows{{1}, {0}}));
}

TEST_F(TasksTest, AListIsNoClass) {
  for (const char* cell : {"[]", "[1]", "[0 2]", "[1, 2]", "['x']", R"([""x"", ""y""])", "[x, z]", "('x',)", "{'x'}",
                           "0,1,2", "x|y", "y, x"}) {
    use("a.csv", fmt::format("text,label\na,x\nb,y\nc,\"{}\"\n", cell));
    EXPECT_THAT(failure(), AllOf(HasSubstr("a.csv:4: "), HasSubstr("a list"))) << cell;
  }
  use("a.tsv", "text\tlabel\na\t[PAD]\nb\t(1)\nc\tx\nd\tx, with milk\ne\t1,000\n");
  EXPECT_EQ(classes(), (Names{"(1)", "1,000", "[PAD]", "x", "x, with milk"}));
}

TEST_F(TasksTest, AClassHasOneSpelling) {
  use_labels({R"("Pos")", R"("neg")", R"("pos")"});
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:3: the class 'pos' differs from 'Pos'"));
  options.class_names = {"pos", "Pos", "neg"};
  EXPECT_EQ(rows(&Row::labels), (Rows{{1}, {2}, {0}}));
  use_labels({R"("café")", R"("tea")", R"("cafe\u0301")"});
  EXPECT_EQ(classes(), (Names{"café", "tea"}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{0}, {1}, {0}}));
  for (const char* other : {R"("café.")", R"("ｃａｆé")", R"("café\u200b")"}) {
    use_labels({R"("café")", other});
    EXPECT_THAT(failure(), HasSubstr("spell them alike")) << other;
  }
  use_labels({R"("a")", R"("A")"});
  EXPECT_EQ(classes(), (Names{"A", "a"}));
}

TEST_F(TasksTest, HeldOutFilesTakeTheClassesOfTraining) {
  use_labels({R"("cats")", R"("dogs")"});
  options.eval_paths = {scratch.write("b.csv", "text,label\na,dogs\n")};
  EXPECT_THAT(prepare().held_out_row(0).labels.front(), 1);
  use_labels({R"("cats")", R"("dogs")", R"("bees")"});
  EXPECT_THAT(prepare().held_out_row(0).labels.front(), 2);
  scratch.write("b.csv", "text,label\na,dogs\na,Cats\n");
  EXPECT_THAT(failure(), HasSubstr("b.csv:3: the training data has no class 'Cats'; did you mean 'cats'?"));
  scratch.write("b.csv", "text,label\na,1\n");
  EXPECT_THAT(error_of([&] { survey_dataset(options, notify); }), HasSubstr("b.csv:2: the training data has no class"));
}

TEST_F(TasksTest, ASampleKnowsEveryClass) {
  std::string table = "text,label\n";
  for (int row = 0; row < 20'000; ++row) table += "a,y\n";
  use("a.csv", table + "a,x\n");
  const DatasetSummary summary = survey_dataset(options, notify, 1000).summary;
  EXPECT_TRUE(summary.estimated);
  EXPECT_EQ(summary.class_names, (Names{"x", "y"}));
}

TEST_F(TasksTest, SourceAndTargetEachKeepTheirFrame) {
  options.ignore_columns = {"*"};  // the empty answer is learned
  use_encoder();
  options.model_kind = ModelKind::encoder_decoder;
  options.tokenizer.fallback_end_token = kSep;
  options.max_length = 5;
  use("a.jsonl", R"({"prompt": "a b c d", "completion": "d c b a"}
                    {"instruction": "a", "input": "b", "output": ""}
                    {"input_ids": [1, 0], "attention_mask": [1, 0], "labels": [2, 3, -100]})");
  EXPECT_EQ(prepare().summary().longest_target, 5);
  options.max_target_length = 3;
  EXPECT_EQ(rows(), (Rows{{kCls, 1, 2, 3, kSep}, {kCls, 1, 2, kSep}, {1}}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{kCls, 4, kSep}, {kCls, kSep}, {2, 3, -100}}));
  const Dataset dataset = prepare();
  EXPECT_EQ(dataset.summary().totals,
            (DatasetTotals{.rows = 3, .tokens = 18, .trained_tokens = 7, .truncated_examples = 1, .lost_tokens = 4}));
  EXPECT_EQ(dataset.row_length()(0), 8);
  options.max_length.reset();
  options.overlong = OverlongRule::error;
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:1: this target has 6 tokens, and max_target_length is 3"));
}

TEST_F(TasksTest, ATargetAlwaysEnds) {
  options.model_kind = ModelKind::encoder_decoder;
  use("a.csv", "prompt,completion\na,bc\n");
  EXPECT_EQ(rows(&Row::labels), (Rows{{'b', 'c', kEndOfBytes}}));
  EXPECT_EQ(prepare().summary().max_length, 1);
  EXPECT_EQ(prepare().summary().max_target_length, 3);
}

TEST_F(TasksTest, TheJobsEndTokenTakesThePlaceOfATargetsOwn) {
  use_encoder();
  options.model_kind = ModelKind::encoder_decoder;
  options.tokenizer.added_tokens = {{"<end>", true}};
  options.tokenizer.eos_token = "<end>";
  use("a.csv", "prompt,completion\na,b\n");
  EXPECT_EQ(rows(&Row::labels), (Rows{{kCls, 2, prepare().summary().end_token.value_or(kSep)}}));
  EXPECT_NE(prepare().summary().end_token, kSep);
}

TEST_F(TasksTest, TextToMaskIsCutIntoFramedRows) {
  use_encoder();
  options.task = TaskKind::masked_lm;
  options.max_length = 4;
  options.paths = {scratch.write("a.txt", "a b c"), scratch.write("b.txt", "d")};
  const Rows expected{{kCls, 1, 2, kSep}, {kCls, 3, kSep}, {kCls, 4, kSep}};
  EXPECT_EQ(rows(), expected);
  EXPECT_EQ(rows(&Row::labels), Rows(3));
  const DatasetSummary summary = prepare().summary();
  EXPECT_EQ(summary.mask_token, kMask);
  EXPECT_THAT(summary.special_tokens, ElementsAre(kCls, kSep, kMask));
  EXPECT_EQ(summary.totals.trained_tokens, 4);
  use("a.csv", "text\na b c\n[MASK]\nd\n");
  EXPECT_EQ(rows(), (Rows{expected[0], expected[2]}));
  options.overlong = OverlongRule::split;
  EXPECT_EQ(rows(), expected);
}

TEST_F(TasksTest, OnlyMasksToBeDrawnNeedAMaskToken) {
  options.task = TaskKind::masked_lm;
  use("a.jsonl", R"({"input_ids": [7, 2], "labels": [1, -100]})");
  EXPECT_EQ(rows(&Row::labels), (Rows{{1, -100}}));
  use("a.jsonl", R"({"input_ids": [7, 2]})");
  EXPECT_THAT(failure(), HasSubstr("needs a mask token"));
}

TEST_F(TasksTest, AnImageIsOfItsFoldersClass) {
  use_images({"2/b.PNG", "2/a.jpg", "10/c.png", "10/.c.png", "10/Thumbs.db", "cover.png"});
  const Dataset dataset = prepare();
  EXPECT_EQ(dataset.summary().class_names, (Names{"10", "2"}));
  EXPECT_EQ(rows(&Row::labels), (Rows{{0}, {1}, {1}}));
  EXPECT_EQ(rows(), Rows(3));
  EXPECT_EQ(dataset.row(1).image, (scratch.path() / "images/2/a.jpg").string());
  EXPECT_EQ(dataset.summary().totals, (DatasetTotals{.rows = 3, .tokens = 3, .trained_tokens = 3}));
  EXPECT_EQ(dataset.row_length()(2), 1);
  EXPECT_THAT(notes, AllOf(HasSubstr("2 files as hidden, or not PNG or JPEG"), HasSubstr("1 file as lying in no")));
  options.eval_paths = {scratch.write("list.csv", "image,label\nimages/cover.png,2\n")};
  EXPECT_EQ(prepare().held_out_row(0).labels.front(), 1);
  scratch.write("images/2/c.png", "<html>");
  EXPECT_THAT(failure(), HasSubstr("c.png: this is neither a PNG nor a JPEG"));
  use_images({"2/old/d.png"});
  EXPECT_THAT(failure(), HasSubstr("d.png: this lies too deep"));
}

TEST_F(TasksTest, HeldOutImagesAreOfSeveralClasses) {
  use_images({"x/1.png", "x/2.png", "x/3.png", "y/1.png", "y/2.png", "y/3.png"});
  for (const double fraction : {0.01, 0.34, 0.5}) {
    options.eval_fraction = fraction;
    const Dataset dataset = prepare();
    EXPECT_LE(dataset.held_out_rows(), 3);
    EXPECT_NE(dataset.held_out_row(0).labels[0], dataset.held_out_row(dataset.held_out_rows() - 1).labels[0]);
  }
}

TEST_F(TasksTest, TheEndTokenMayBeInTheConfigBesideTheTokenizer) {
  options.tokenizer = {.folder = scratch.write("other/tokenizer.json", tiny_tokenizer()).parent_path(),
                       .fallback_end_token = 3};
  use("a.txt", "a");
  EXPECT_EQ(rows(), (Rows{{0, 3}}));
  scratch.write("other/config.json", R"({"eos_token_id": [70000, 4]})");
  EXPECT_EQ(rows(), (Rows{{0, 70000}}));
}

}  // namespace
}  // namespace redco
