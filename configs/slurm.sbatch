#!/usr/bin/env bash
# A run that outlasts pre-emption and time limits. Each task is one rank, with one GPU:
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 configs/slurm.sbatch job.yaml
#
# Slurm queues a pre-empted job again by itself, and the same command then resumes.
#SBATCH --job-name=redco
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the time is up, the ranks are asked to save. Allow for a step and a checkpoint.
#SBATCH --signal=USR1@300

srun --mpi=pmix --kill-on-bad-exit "${REDCO:-redco}" train "$@"
status=$?

# 128 + SIGUSR1: saved, and not finished.
if ((status == 138)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
