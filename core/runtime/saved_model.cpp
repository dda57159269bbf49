#include "core/runtime/saved_model.h"

#include "core/runtime/run_folder.h"
#include "core/runtime/weights.h"
#include "core/store/checkpoint_folder.h"
#include "core/store/model_folder.h"

namespace redco {

DType model_dtype(const Job& job) { return job.spec.save_dtype.value_or(DType::f32); }

void write_model_files(const Job& job, const Path& folder) {
  ModelFolderContents contents{
      .config_json = job.config_json, .dtype = model_dtype(job), .architecture = job.model.architecture};
  if (job.source) contents.source_folder = job.source->folder();
  if (job.data) contents.end_token = job.data->end_token;
  if (job.data) contents.end_of_turn_token = job.data->end_of_turn_token;
  if (job.spec.chat_template) contents.chat_template = job.chat_template.text;
  if (job.tokenizer.bytes) contents.tokenizer = BytesTokenizerFiles{};
  if (!job.tokenizer.folder.empty()) contents.tokenizer = job.tokenizer.folder;
  write_model_folder(folder, contents);
}

void save_model(const Job& job, Executor& executor, World& world) {
  const Path& run = job.spec.output_dir;
  const Path folder = run / kModelFolderName;
  const Path partial = Path(folder) += ".partial";
  save_weights(partial, model_dtype(job), job.step.states, executor, world);
  if (world.rank() != 0) return;
  write_model_files(job, partial);
  // A run that was made longer has a model already.
  if (std::filesystem::exists(folder)) rename_durably(folder, Path(folder) += ".old.partial");
  rename_durably(partial, folder);
  remove_partial_files(run);
}

}  // namespace redco
