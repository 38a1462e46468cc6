#!/bin/bash
# sbatch configs/train.sbatch configs/keypoints_gpu.py --workdir runs/keypoints_gpu
#
# Run it from the repository's root. The work folder must be on a disk that all nodes share.
#SBATCH --job-name=mp3d
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
# SIGTERM five minutes before the limit makes the run save, and exit with status 143.
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    .venv/bin/python -u train.py "$@"
status=$?

# SLURM does not requeue a job at its time limit. scancel ends this script too, so it stays final.
if [ "$status" -eq 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
