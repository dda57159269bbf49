// A pretrained model's parameters, of which each rank reads only its own shards.
#pragma once

#include "core/ir/state.h"
#include "core/job/job.h"
#include "core/job/token_table.h"
#include "core/store/model_writer.h"
#include "core/store/nf4_weight.h"
#include "core/store/weight_files.h"

namespace redco {

// The files of a pretrained model and of any adapter, checked against the parameters that the config calls for.
class SourceWeights {
 public:
  // A tensor that is missing, or of another shape, is bad input, unless it may be new.
  SourceWeights(const LoadedJob& job, const std::vector<StateInfo>& states);

  DType dtype() const { return dtype_; }  // of most of the weights
  const std::vector<std::string>& new_head() const { return new_head_; }

  const WeightFiles& base() const { return *base_; }

  bool has(const std::string& tensor) const {
    return places_.contains(tensor) || token_rows_.contains(tensor) || row_norms_.contains(tensor);
  }
  // An embedding or a head is read with the rows of any added tokens, and with those that an adapter replaces.
  void read(const std::string& tensor, const Region& region, std::span<float> values) const;
  // As a device holds it: the replaced rows are zeros, since the graph adds the adapter's.
  void read_for_device(const std::string& tensor, const Region& region, std::span<float> values) const;

  // If the job holds the tensor in NF4.
  std::optional<Nf4Weight> quantized(const std::string& tensor) const;

 private:
  struct Place {
    const WeightFiles* files;
    const StoredTensor* tensor;
  };

  // The rows of a table that LoRA trains. They start as the adapter has them, and else as the table does.
  struct TokenRows {
    std::string table;
    const StoredTensor* adapted;  // the leading rows, which an adapter has trained before; may be null
  };

  Place find(const Model& model, const std::string& name, const std::string& in_base) const;
  void add_token_rows(const LoadedJob& job, const StateInfo& state);
  void read_row_norms(const std::string& weight, const Region& region, std::span<float> values) const;
  void refuse_unread_adapters(const Model& model, const std::vector<StateInfo>& states) const;
  void read(const std::string& tensor, const Region& region, std::span<float> values, bool zeroes_replaced) const;
  void read_token_row(const TokenRows& rows, int64_t index, int64_t first_column, std::span<float> values) const;

  std::unique_ptr<WeightFiles> base_;
  std::unique_ptr<WeightFiles> adapter_;      // may be null
  std::map<std::string, Place> places_;       // by our names
  std::map<std::string, TokenTable> tables_;  // those that have grown, or have trained rows
  std::map<std::string, TokenRows> token_rows_;
  std::map<std::string, Nf4State> nf4_forms_;
  std::map<std::string, std::string> row_norms_;  // the weight of each that no file has
  bool stores_inputs_first_;
  std::vector<int64_t> tokens_;               // whose rows are trained
  std::map<int64_t, int64_t> token_indices_;  // into `tokens_`
  std::vector<std::string> new_head_;
  DType dtype_ = DType::f32;
};

// What a whole model is saved with that its checkpoints lack: the parts that it never runs, and those that are frozen,
// which take `dtype`.
CarriedTensors carried_tensors(const LoadedJob& job, DType dtype);

struct WeightSummary {
  DType dtype = DType::f32;           // of most of the weights
  std::string digest;                 // of the base's, if the job has LoRA
  std::vector<std::string> new_head;  // the parameters that the files lack
};

// Brings the weights to this host, and refuses any that do not suit the job. It gives nothing for random weights.
std::optional<WeightSummary> fetch_checked_weights(const LoadedJob& job);

}  // namespace redco
