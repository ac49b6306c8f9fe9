#!/bin/bash
# Runs the client and the scheduler in one small job, which submits the workers' jobs as jobqueue.yaml describes.
# Submit it from a folder that all nodes share, with sigemd on PATH and the arguments of `sigemd run`:
#
#   sbatch run.sbatch atlas.zarr --groupby condition --reference control --out result.parquet
#
#SBATCH --job-name=sigemd
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=24:00:00
#SBATCH --output=sigemd-%j.log
# If this job is preempted, it starts again and resumes from the checkpoint.
#SBATCH --requeue
#SBATCH --open-mode=append

# An option that is given again after the script's name wins.
exec sigemd run --cluster slurm --workers 10 --queue-timeout 6h \
    --scratch sigemd-scratch --checkpoint sigemd-checkpoint "$@"
