#include <thread>

#include "core/base/units.h"
#include "core/data/preparation/token_cache.h"
#include "core/data/readers/files.h"
#include "tests/data/framed_fixture.h"

namespace redco {
namespace {

using testing::HasSubstr;

class CacheTest : public DataTest {
 protected:
  std::vector<Path> cached(std::string_view extension) const {
    std::vector<Path> paths;
    for (const auto& entry : std::filesystem::directory_iterator(options.cache_dir)) {
      if (entry.path().extension() == extension) paths.push_back(entry.path());
    }
    return paths;
  }
};

TEST_F(CacheTest, AHitLoadsNoTokenizer) {
  use("a.jsonl", R"({"input_ids": [1, 2]})");
  use_tokenizer("not JSON");
  prepare();
  const Path entry = cached(".tokens").at(0);
  // Text cannot be prepared with this tokenizer, so rows can only come from an entry put under its key.
  use("a.jsonl", R"({"text": "ab"})");
  EXPECT_THAT(failure(), HasSubstr("not valid JSON"));
  for (Path lock : cached(".lock")) {
    if (lock.replace_extension() != entry) std::filesystem::copy_file(entry, lock);
  }
  EXPECT_EQ(rows(), (Rows{{1, 2}}));
}

TEST_F(CacheTest, TheKeyCoversTheDataAndTheTokenizer) {
  use_tokenizer(tiny_tokenizer());
  use("a.txt", "ab");
  const auto time = std::filesystem::last_write_time(options.paths[0]);
  EXPECT_EQ(rows(), (Rows{{2, 70000}}));
  use_tokenizer(tiny_tokenizer("[]"));
  EXPECT_EQ(rows(), (Rows{{0, 1, 70000}}));
  scratch.write("model/tokenizer_config.json", R"({"eos_token": "<s>"})");
  EXPECT_EQ(rows(), (Rows{{0, 1, 4}}));
  use("a.txt", "ba");
  std::filesystem::last_write_time(options.paths[0], time);
  EXPECT_EQ(rows(), (Rows{{1, 0, 4}}));
  options.vocab_size = 4;
  EXPECT_THAT(failure(), HasSubstr("outside the model's vocabulary"));
}

TEST_F(CacheTest, TheDigestCoversEveryRowAndNoPath) {
  const auto digests = [&](const char* name, int edited_line) {
    std::string lines;
    for (int line = 0; line < 3000; ++line)
      lines += fmt::format("{{\"input_ids\": [1, {}]}}\n", line == edited_line ? 9 : 2);
    use(name, lines);
    const Dataset dataset = prepare();
    return std::array{digest_of(dataset), digest_of(dataset, Part::held_out), format_1_digest_of(dataset)};
  };
  options.eval_fraction = 0.0001;  // the first line alone
  const auto [training, held_out, sampled] = digests("a.jsonl", -1);
  EXPECT_THAT(digests("moved/b.jsonl", -1), testing::ElementsAre(training, held_out, sampled));
  EXPECT_THAT(digests("a.jsonl", 0), testing::ElementsAre(training, testing::Ne(held_out), sampled));
  EXPECT_THAT(digests("a.jsonl", 2), testing::ElementsAre(testing::Ne(training), held_out, sampled));
}

TEST_F(CacheTest, TheDigestCoversTheBytesOfImages) {
  options.model_kind = ModelKind::vision;
  const auto digest = [&](const Path& folder, char last_byte) {
    scratch.write(folder / "cat/1.png", kOpeningOfPng);
    const Path written = scratch.write("new.png", std::string(kOpeningOfPng) + last_byte);
    std::filesystem::rename(written, scratch.path() / folder / "cat/2.png");
    use(folder / "list.csv", "image,label\ncat/1.png,a\ncat/2.png,b\n");
    return digest_of(prepare());
  };
  const uint64_t first = digest("pets", 'a');
  EXPECT_EQ(digest("moved", 'a'), first);
  EXPECT_NE(digest("pets", 'b'), first);
}

TEST_F(CacheTest, AnEditOfLargeDataIsSeenThoughItKeepsItsSizeAndTime) {
  const Path path = scratch.write("a.txt", "a");
  const auto time = std::filesystem::last_write_time(path);
  const std::vector<DataFile> files{{.path = path, .size_bytes = kGiB}};
  const uint64_t before = fingerprint(files);
  std::filesystem::rename(scratch.write("b.txt", "b"), path);
  std::filesystem::last_write_time(path, time);
  EXPECT_NE(fingerprint(files), before);
}

TEST_F(CacheTest, DamageAnywhereIsNoticed) {
  use("a.jsonl", R"({"input_ids": [1, 2, 3], "labels": [-100, 2, 3], "id": 1}
                    {"input_ids": [4, 5]}
                    {"input_ids": [6, 7, 8, 9]})");
  options.packing = true;
  options.max_length = 5;
  const Rows expected = rows();
  const Path path = cached(".tokens").at(0);
  const std::string intact = read_file(path);
  const auto overwrite = [&](std::string_view contents) { File(path, File::Mode::create).append(contents); };
  for (size_t i = 0; i < intact.size(); ++i) {
    std::string flipped = intact;
    flipped[i] ^= '\x81';
    for (const std::string& damaged : {flipped, intact.substr(0, i)}) {
      overwrite(damaged);
      EXPECT_EQ(TokenCache::open(path), nullptr) << "byte " << i;
    }
  }
  EXPECT_EQ(rows(), expected);
  EXPECT_EQ(read_file(path), intact);
}

TEST_F(CacheTest, DamageThatShowsOnlyLaterStopsTheRunAndIsRebuilt) {
  use("a.txt", "ab");
  const Dataset dataset = prepare();
  const Path path = cached(".tokens").at(0);
  File(path, File::Mode::update).write_at(read_file(path).find(std::string("a\0\0\0b", 5)), "z", 1);
  EXPECT_THAT(error_of([&] { dataset.row(0); }, ErrorKind::run_failed), HasSubstr("damaged"));
  EXPECT_EQ(rows(), (Rows{{'a', 'b', 256}}));
}

TEST_F(CacheTest, ManyCallersAtOnce) {
  use("a.txt", std::string(300'000, 'a'));
  std::vector<std::jthread> callers;
  for (int i = 0; i < 6; ++i) {
    callers.emplace_back([&] { EXPECT_EQ(prepare().summary().totals.tokens, 300'001); });
  }
  callers.clear();
  EXPECT_EQ(cached(".tokens").size(), 1);
}

// Data of many chunks, of every kind that leaves something open between them.
class LargeDataTest : public CacheTest {
 protected:
  LargeDataTest() {
    std::string text;
    std::string table = "prompt,completion,id\n";
    for (int line = 0; line < 9000; ++line) {
      text += fmt::format("line {} of the text\n", line * line);
      table += fmt::format("question {},\"café\n{}\",{}\n", line, line * line, line);
    }
    options.paths = {scratch.write("a.txt", text), scratch.write("b.csv", table), scratch.write("c.txt", "the end")};
    options.packing = true;
    options.eval_fraction = 0.1;
    options.progress_seconds = 0;
  }

  std::string prepared_bytes() {
    prepare();
    std::string bytes = read_file(cached(".tokens").at(0));
    std::filesystem::remove_all(options.cache_dir);
    return bytes;
  }

  // As a full disk would.
  void fail_at_chunk(int chunk) {
    options.progress = [&chunk](int64_t /*done_bytes*/, int64_t /*total_bytes*/) {
      if (--chunk == 0) fail_run("stopped");
    };
    EXPECT_EQ(error_of([&] { prepare(); }, ErrorKind::run_failed), "stopped");
    options.progress = nullptr;
  }
};

TEST_F(LargeDataTest, ThreadsChangeNothing) {
  options.threads = 1;
  const std::string alone = prepared_bytes();
  options.threads = 5;
  EXPECT_TRUE(prepared_bytes() == alone);
}

TEST_F(LargeDataTest, TheFirstBadRecordIsTheOneReported) {
  options.threads = 5;
  std::string lines;
  for (int line = 1; line < 30'000; ++line) lines += line < 9000 ? "{\"text\": \"some words\"}\n" : "{\"text\": []}\n";
  use("a.jsonl", lines);
  EXPECT_THAT(failure(), HasSubstr("a.jsonl:9000: "));
}

TEST_F(LargeDataTest, AStoppedPreparationGoesOnWhereItWas) {
  const std::string whole = prepared_bytes();
  for (const int chunk : {1, 2, 4, 5, 8}) {
    fail_at_chunk(chunk);
    File(cached(".partial").at(0) / "rows", File::Mode::update).append("written after the progress was saved");
    int64_t first_done_bytes = 0;
    options.progress = [&](int64_t done_bytes, int64_t /*total_bytes*/) {
      if (first_done_bytes == 0) first_done_bytes = done_bytes;
    };
    EXPECT_TRUE(prepared_bytes() == whole) << chunk;
    EXPECT_GT(first_done_bytes, (chunk + 1) * 35'000);
  }
  EXPECT_THAT(notes, HasSubstr("going on with an earlier preparation"));
}

TEST_F(LargeDataTest, WorkThatAnotherHostLeftIsTakenOver) {
  const std::string whole = prepared_bytes();
  fail_at_chunk(3);
  const Path elsewhere = cached(".lock").at(0).replace_extension(".elsewhere.0.partial");
  std::filesystem::rename(cached(".partial").at(0), elsewhere);
  std::filesystem::last_write_time(elsewhere, std::filesystem::last_write_time(elsewhere) - std::chrono::hours(1));
  EXPECT_TRUE(prepared_bytes() == whole);
  EXPECT_THAT(notes, HasSubstr("going on with an earlier preparation"));
}

TEST_F(LargeDataTest, DamagedWorkIsDoneAgain) {
  const std::string whole = prepared_bytes();
  for (const char* name : {"progress", "rows", "training-index"}) {
    fail_at_chunk(3);
    std::filesystem::resize_file(cached(".partial").at(0) / name, 20);
    EXPECT_TRUE(prepared_bytes() == whole) << name;
  }
  EXPECT_THAT(notes, testing::Not(HasSubstr("going on")));
}

TEST_F(CacheTest, AFailureLeavesNoPartialFile) {
  use("a.jsonl", "{\"text\": \"a\"}\nbroken");
  failure();
  EXPECT_EQ(cached(".tokens").size() + cached(".partial").size(), 0);
}

}  // namespace
}  // namespace redco
