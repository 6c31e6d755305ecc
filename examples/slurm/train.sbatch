#!/bin/bash
# sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 --cpus-per-task 12 train.sbatch data=imagenet
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Two minutes before the time is up, the run saves and exits with 128 + SIGUSR1. Requeued, it goes on by itself.
srun ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} cropmill train "$@"
status=$?
if [ "$status" -eq 138 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
