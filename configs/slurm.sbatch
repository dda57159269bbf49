#!/usr/bin/env bash
# A run that outlasts pre-emption and time limits. Each task is one rank, with one GPU:
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 configs/slurm.sbatch job.yaml
#
# The job is queued again until the run is finished, and the same command resumes each time.
#SBATCH --job-name=redco
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time is up, the ranks are asked to save. Allow for a step and a checkpoint.
#SBATCH --signal=USR1@300

srun --mpi=pmix --kill-on-bad-exit "${REDCO:-redco}" train "$@"
status=$?

# Saved, and not finished: after SIGUSR1, or after the SIGTERM that opens a pre-emption's grace time. A cancelled job
# never gets here, since this shell is then ended too.
if ((status == 138 || status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
