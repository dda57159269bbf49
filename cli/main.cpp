// Reads the command line, and turns errors into messages and exit codes.
#include <CLI/CLI.hpp>
#include <array>
#include <csignal>

#include "cli/commands.h"
#include "cli/launch/rank.h"
#include "cli/launch/spinning.h"
#include "cli/terminal.h"
#include "core/base/text.h"
#include "core/spec/keys.h"

namespace redco {
namespace {

void refuse_unknown_words(const std::vector<std::string>& words, const CLI::App& app) {
  for (const std::string& whole : words) {
    const std::string word = whole.substr(0, whole.find('='));
    if (!word.starts_with("--")) continue;
    std::string key = word.substr(2);
    std::ranges::replace(key, '-', '_');
    if (find_key(key) != nullptr) fail_input("{} is not a flag, but a key of the job; write {}=VALUE", word, key);
  }
  std::vector<std::string> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  if (words.empty() || words[0].starts_with('-') || std::ranges::count(commands, words[0]) != 0) return;
  const std::optional<std::string> near = nearest_word(words[0], commands);
  fail_input("'{}' is not a command; {}", words[0],
             near ? "did you mean '" + *near + "'?" : "there are " + join(commands, ", "));
}

// The first word is the file, unless it is an override. A file's name may hold an equals sign too.
JobArguments job_arguments(std::vector<std::string> words) {
  std::error_code ignored;
  const bool has_file =
      !words.empty() && (words[0].find('=') == std::string::npos || std::filesystem::exists(words[0], ignored));
  if (!has_file) return {std::nullopt, std::move(words)};
  return {words[0], {words.begin() + 1, words.end()}};
}

// Found now, and not after the work.
void require_folders_for(std::initializer_list<Path> files) {
  for (const Path& file : files) {
    std::error_code ignored;
    if (file.has_parent_path() && !std::filesystem::is_directory(file.parent_path(), ignored)) {
      fail_input("cannot write {}: there is no folder {}", file.string(), file.parent_path().string());
    }
  }
}

int run(int argc, char** argv) {
  CLI::App app("Shards a Hugging Face model over your devices, and trains it.", "redco");
  app.set_version_flag("--version", "redco " REDCO_VERSION);
  app.footer("A job is a YAML file with `model`, `dataset` and `devices`. docs/spec.md lists all its keys.");
  CLI::App* train = app.add_subcommand("train", "Train a model");
  CLI::App* plan = app.add_subcommand("plan", "Show how a job would be sharded, and whether it fits");
  CLI::App* eval = app.add_subcommand("eval", "Measure the trained model on the held-out data");
  CLI::App* predict = app.add_subcommand("predict", "Generate text or classes for each record of a file");
  CLI::App* profile = app.add_subcommand("profile", "Measure the devices of a job and their links, for the planner");
  CLI::App* export_model = app.add_subcommand("export", "Turn a checkpoint into a model's folder");
  CLI::App* data = app.add_subcommand("data", "Show the examples as the model will see them");
  CLI::App* doctor = app.add_subcommand("doctor", "Check this machine, and say what to mend");
  app.require_subcommand(0, 1);

  std::vector<std::string> words;
  PlanOptions options;
  bool is_dry_run = false;
  StartOptions start;
  CLI::Option* dry_run = train->add_flag("--dry-run", is_dry_run, "The same as `redco plan`");
  train->add_flag("--restart", start.restart, "Rename an earlier run to OUTPUT_DIR.N, and start again");
  train->add_option("--resume-from", start.resume_from, "Start a new run from a checkpoint")->type_name("CHECKPOINT");
  Path export_source;
  Path export_output;
  export_model->add_option("source", export_source, "A checkpoint, or a run for its newest")->type_name("")->required();
  export_model->add_option("--output", export_output, "A new folder for the model")->type_name("DIR")->required();
  bool merges_lora = false;
  export_model->add_flag("--merge-lora", merges_lora, "Fold a LoRA adapter into its base, and save the whole model");
  eval->add_flag("--json", options.json, "Print the measures as JSON");
  PredictFiles files;
  predict->add_option("--input", files.input, "A table, a text file or images")->type_name("FILE")->required();
  predict->add_option("--output", files.output, "For the records with their predictions, as JSONL; - prints them")
      ->type_name("FILE")
      ->required();
  Path profile_output;
  profile->add_option("--output", profile_output, "Also write the result as a cluster file")->type_name("FILE");
  for (CLI::App* command : {train, plan, eval, predict, profile}) {
    command->add_option("job", words, "JOB.yaml, then any KEY=VALUE overrides")->type_name("");
  }
  for (CLI::App* command : {train, plan}) {
    command->add_option("--trace", options.trace, "Write one step's timeline for Perfetto")->type_name("FILE");
    CLI::Option* html = command->add_option("--html", options.html, "Write the plan as a web page")->type_name("FILE");
    CLI::Option* json = command->add_flag("--json", options.json, "Print the plan as JSON");
    CLI::Option* explain = command->add_flag("--explain", options.explain, "Show what each tactic does, and why");
    CLI::Option* show = command->add_option("--show", options.show, "Print the sharded graph, or the programs");
    show->check(CLI::IsMember({"graph", "program"}))->excludes(json)->excludes(explain);
    explain->excludes(json);
    for (CLI::Option* option : {json, explain, show, html}) {
      if (command == train) option->needs(dry_run);
    }
  }
  DataOptions data_options;
  data->add_option("job", words, "JOB.yaml, then any KEY=VALUE overrides")->type_name("");
  data->add_flag("--prepare", data_options.prepare, "Only fill the token cache");
  data->add_flag("--json", data_options.json, "Print each row's ids and labels")->excludes("--prepare");
  data->add_option("--limit", data_options.limit, "Show so many rows (default: 3, or all with --json)")
      ->type_name("N")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""))
      ->excludes("--prepare");

  refuse_unknown_words({argv + 1, argv + argc}, app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail_input("{}; see `redco {}--help`", error.what(),
               argc > 2 && argv[1][0] != '-' ? std::string(argv[1]) + " " : "");
  }
  require_folders_for({options.trace, options.html, profile_output, files.output});
  if (*doctor) return run_doctor();
  if (*data) return run_data(job_arguments(words), data_options);
  if (*export_model) return run_export(export_source, export_output, merges_lora);
  if (*plan || is_dry_run) return run_plan(job_arguments(words), options);
  if (*train || *eval || *predict || *profile) {
    limit_openmp_spinning(argv);
    if (*eval) return run_eval(job_arguments(words), options.json);
    if (*predict) return run_predict(job_arguments(words), files);
    if (*profile) return run_profile(job_arguments(words), profile_output);
    start.trace = options.trace;
    return run_train(job_arguments(words), start);
  }
  print_status(app.help());
  return static_cast<int>(ErrorKind::bad_input);
}

}  // namespace
}  // namespace redco

int main(int argc, char** argv) {
  using namespace redco;
  // A full file then fails its write, with a message.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(argc, argv);
  } catch (const Error& error) {
    fail_rank(error, print_error);
  } catch (const std::bad_alloc&) {
    fail_rank(Error(ErrorKind::run_failed, "this host is out of memory"), print_error);
  } catch (const std::exception& error) {
    fail_rank(Error(ErrorKind::run_failed, error.what()), print_error);
  }
}
