// The scores that a job's own model gives its rows before any training, for a task that is held near to that model.
// They are taken once, and kept in the run's folder, so the reference model needs no memory on a device.
#pragma once

#include "core/train/evaluation.h"

namespace redco {

class Reference {
 public:
  // With all that the run's folder has for this data. For a task with no reference it is empty, and changes no row.
  explicit Reference(const LoadedJob& job);

  // Those of the training rows, and all held-out rows, whose scores it lacks.
  std::array<std::vector<int64_t>, 2> lacking(std::span<const int64_t> training_rows) const;

  // Takes those with the model that `run` has, and saves all.
  void take(const std::array<std::vector<int64_t>, 2>& rows, const RunForward& run, const EvaluationProgress& progress);

  // Gives every rank those of rank 0.
  void share(World& world);

  // With their scores as a last extra field. They are valid for as long as this is.
  RowSource rows(Part part) const;

 private:
  const LoadedJob& job_;
  const Dataset& dataset_;
  int64_t texts_;
  std::array<std::vector<int32_t>, 2> scores_;  // by Part, as the bits of floats; a NaN is not yet known
};

}  // namespace redco
