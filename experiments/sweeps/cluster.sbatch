#!/bin/bash
#SBATCH --job-name=lstd-sweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --requeue

# One task to a GPU. Submit from this folder, in an environment that has lstd-jax[cuda].
# A job that is pre-empted, or submitted again after it timed out, goes on from its chunks.
export OPENBLAS_NUM_THREADS=1
srun --kill-on-bad-exit python cluster.py
