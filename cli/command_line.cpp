#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/spec/keys.h"

namespace redco {
namespace {

using Words = std::vector<std::string>;

// The parser, which fills in `line`.
class Grammar {
 public:
  explicit Grammar(const std::string& version) {
    app.set_version_flag("--version", version, "Print the version, the commit and the back ends");
    app.footer(
        "A job is a YAML file with `model`, `dataset` and `devices`. `man redco` and docs/spec.md list its keys.");
    add_train();
    add_plan_flags(job_command("plan", "Show how a job would be sharded, and whether it fits",
                               {"job.yaml --explain", "model=meta-llama/Llama-3.1-70B cluster.gpu=h100-80gb"}));
    job_command("eval", "Measure the trained model on the held-out data", {"job.yaml dataset.eval_path=test.jsonl"})
        .add_flag("--json", line.json, "Print the measures as JSON");
    add_predict();
    job_command("chat", "Talk with the trained model, a line at a time",
                {"job.yaml", "model=HuggingFaceTB/SmolLM2-135M-Instruct"});
    job_command("profile", "Measure the devices of a job and their links, for the planner",
                {"job.yaml --output cluster.yaml"})
        .add_option("--output", line.output, "Also write the result as a cluster file")
        ->type_name("FILE");
    add_serve();
    add_export();
    add_data();
    command("doctor", "Check this machine, and say what to mend", {""});
    app.require_subcommand(0, 1);
  }

  CommandLine line;
  Words job_words;
  std::map<const CLI::App*, Words> examples;
  CLI::App app{"Shards a Hugging Face model over your devices, and trains it.", "redco"};

 private:
  // Each example is the words after the command's name.
  CLI::App& command(const std::string& name, const std::string& meaning, const Words& uses) {
    CLI::App* added = app.add_subcommand(name, meaning);
    for (const std::string& use : uses) examples[added].push_back("redco " + name + (use.empty() ? "" : " " + use));
    return *added->footer("Examples:\n  " + join(examples[added], "\n  "));
  }

  CLI::App& job_command(const std::string& name, const std::string& meaning, const Words& uses) {
    CLI::App& added = command(name, meaning, uses);
    added.add_option("job", job_words, "JOB.yaml, then any KEY=VALUE overrides")->type_name("");
    return added;
  }

  // For `train`, the flags that only describe the plan require its `dry_run` flag.
  void add_plan_flags(CLI::App& to, CLI::Option* dry_run = nullptr) {
    PlanOptions& plan = line.plan;
    to.add_option("--trace", plan.trace, "Write one step's timeline for Perfetto")->type_name("FILE");
    CLI::Option* html = to.add_option("--html", plan.html, "Write the plan as a web page")->type_name("FILE");
    CLI::Option* json = to.add_flag("--json", plan.json, "Print the plan as JSON");
    CLI::Option* explain = to.add_flag("--explain", plan.explain, "Show what each tactic does, and why");
    CLI::Option* show = to.add_option("--show", plan.show, "Print the sharded graph, or the programs");
    show->type_name("WHAT")->check(CLI::IsMember({"graph", "program"}))->excludes(json)->excludes(explain);
    explain->excludes(json);
    for (CLI::Option* option : {json, explain, show, html}) {
      if (dry_run != nullptr) option->needs(dry_run);
    }
  }

  void add_train() {
    CLI::App& train = job_command("train", "Train a model",
                                  {"job.yaml", "job.yaml devices=4 learning_rate=1e-4 --restart",
                                   "model=distilbert/distilgpt2 dataset=notes.txt"});
    CLI::Option* dry_run = train.add_flag("--dry-run", line.is_dry_run, "The same as `redco plan`");
    train.add_flag("--restart", line.start.restart, "Rename an earlier run to OUTPUT_DIR.N, and start again");
    train.add_option("--resume-from", line.start.resume_from, "Start a new run from a checkpoint")
        ->type_name("CHECKPOINT");
    add_plan_flags(train, dry_run);
  }

  void add_predict() {
    CLI::App& predict = job_command("predict", "Generate text or classes for each record of a file",
                                    {"job.yaml --input questions.csv --output answers.jsonl"});
    predict.add_option("--input", line.input, "A table, a text file or images")->type_name("FILE")->required();
    predict.add_option("--output", line.output, "For the records with their predictions, as JSONL; - prints them")
        ->type_name("FILE")
        ->required();
  }

  void add_serve() {
    CLI::App& serve = job_command("serve", "Keep a module's ranks alive for a loop in Python, which starts this itself",
                                  {"job.yaml --socket private/socket"});
    serve.add_option("--socket", line.input, "A Unix socket on which the caller listens")
        ->type_name("FILE")
        ->required();
  }

  void add_export() {
    CLI::App& to = command("export", "Write a run's model, or a checkpoint's, to a new folder",
                           {"runs/job --output my-model", "runs/job --merge-lora --output my-model"});
    to.add_option("source", line.input, "A run, a checkpoint or a model")->type_name("DIR")->required();
    to.add_option("--output", line.output, "A new folder for the model")->type_name("DIR")->required();
    to.add_flag("--merge-lora", line.exporting.merges_lora,
                "Fold a LoRA adapter into its base, and save the whole model");
    const auto set_dtype = [this](const std::string& name) {
      line.exporting.dtype = name == "fp32" ? DType::f32 : name == "bf16" ? DType::bf16 : DType::f16;
    };
    to.add_option_function<std::string>("--dtype", set_dtype,
                                        "The type of the weights (default: the run's, or the base's)")
        ->type_name("TYPE")
        ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));
  }

  void add_data() {
    CLI::App& data = job_command("data", "Show the examples as the model will see them",
                                 {"job.yaml --limit 5", "job.yaml --prepare"});
    data.add_flag("--prepare", line.data.prepare, "Only fill the token cache");
    data.add_flag("--json", line.data.json, "Print each row's ids and labels")->excludes("--prepare");
    data.add_option("--limit", line.data.limit, "Show so many rows (default: 3, or all with --json)")
        ->type_name("N")
        ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""))
        ->excludes("--prepare");
  }
};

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

// The shell's `>(command)` names one of this process's descriptors, which the ranks do not inherit.
Path as_ranks_see_it(const Path& path) {
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return path;
  return std::filesystem::canonical("/proc/self/fd") / path.filename();
}

// An output that cannot be written is refused now, and not after the work.
void check_writable(std::initializer_list<Path> files) {
  for (const Path& file : files) {
    std::error_code ignored;
    if (std::filesystem::is_directory(file, ignored))
      fail_input("cannot write {}: it is a folder; name a file", file.string());
    if (file.has_parent_path() && !std::filesystem::is_directory(file.parent_path(), ignored)) {
      fail_input("cannot write {}: there is no folder {}", file.string(), file.parent_path().string());
    }
  }
}

OptionHelp help_of(const CLI::Option& option) {
  using Takes = OptionHelp::Takes;
  OptionHelp help{.name = option.get_name(), .meaning = option.get_description(), .is_required = option.get_required()};
  for (const CLI::Option* other : option.get_needs()) help.meaning += ", with " + other->get_name();
  if (option.get_expected_max() == 0) return help;
  // CLI11 tells an option's choices only in its type's name: "WHAT:{graph,program}".
  const std::string type = option.get_type_name();
  if (const size_t brace = type.find('{'); brace != std::string::npos) {
    std::istringstream choices(type.substr(brace + 1, type.size() - brace - 2));
    for (std::string choice; std::getline(choices, choice, ',');) help.choices.push_back(choice);
  }
  help.value_name = help.choices.empty() ? type : join(help.choices, "|");
  help.takes = help.name == "job"                      ? Takes::job
               : type == "FILE"                        ? Takes::file
               : type == "DIR" || type == "CHECKPOINT" ? Takes::folder
                                                       : Takes::word;
  return help;
}

CommandHelp help_of(const CLI::App& app) {
  CommandHelp help{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) help.options.push_back(help_of(*option));
  return help;
}

}  // namespace

CommandLine read_command_line(int argc, char** argv, const std::string& version) {
  Grammar grammar(version);
  CLI::App& app = grammar.app;
  CommandLine& line = grammar.line;
  refuse_unknown_words({argv + 1, argv + argc}, app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    std::ostringstream answer;
    app.exit(request, answer);
    // Whether a footer's line is ended depends on CLI11's version.
    if (!answer.view().ends_with('\n')) answer << '\n';
    return {.help = answer.str(), .asks_for_help = true};
  } catch (const CLI::ParseError& error) {
    fail_input("{}; see `redco {}--help`", error.what(),
               argc > 2 && argv[1][0] != '-' ? std::string(argv[1]) + " " : "");
  }
  if (app.get_subcommands().empty()) return {.help = app.help()};
  line.command = app.get_subcommands().front()->get_name();
  line.job = job_arguments(grammar.job_words);
  line.start.job_file = line.job.file.value_or("");
  for (Path* path : {&line.plan.trace, &line.input, &line.output}) *path = as_ranks_see_it(*path);
  line.start.trace = line.plan.trace;
  // export makes the folders above its own.
  check_writable({line.plan.trace, line.plan.html, line.command == "export" ? Path() : line.output});
  return line;
}

CommandHelp command_help() {
  const Grammar grammar("");
  CommandHelp help = help_of(grammar.app);
  for (const CLI::App* command : grammar.app.get_subcommands({})) {
    help.commands.push_back(help_of(*command));
    help.commands.back().examples = grammar.examples.at(command);
  }
  return help;
}

}  // namespace redco
