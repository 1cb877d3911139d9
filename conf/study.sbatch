#!/bin/bash
# Run a study on one SLURM node, over as many time limits as it takes. Activate the environment
# that holds regsearch, then submit from a disk that every node shares:
#
#   sbatch --gpus=4 conf/study.sbatch STUDY.yaml --conf conf/multi-gpu.yaml
#
# The arguments are those of `regsearch run`. A requeued job runs the same command, which resumes.
#
#SBATCH --job-name=regsearch
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180

set -u

study=
stopping=
out_of_time=

stop() {
    stopping=yes
    woken=yes
    if [[ -n $study ]]; then kill -TERM "$study" 2>/dev/null; fi
}
# After a cancellation nothing should run, and after a preemption SLURM requeues the job itself.
trap stop TERM INT
trap 'out_of_time=yes; stop' USR1

echo "Attempt $((${SLURM_RESTART_COUNT:-0} + 1)) on $HOSTNAME"

# In the background, because bash runs no trap while it waits for a foreground command.
regsearch run "$@" &
study=$!
if [[ -n $stopping ]]; then stop; fi

# A trap cuts `wait` short, with the signal's status in place of the study's.
woken=yes
while [[ -n $woken ]]; do
    woken=
    wait "$study"
    status=$?
done

# 143 says that SIGTERM stopped the study. One that finished or failed is not run again.
if [[ -n $out_of_time && $status -eq 143 ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
