#!/bin/bash
#SBATCH --job-name=hepsom
#SBATCH --output=hepsom-%j.log
#SBATCH --open-mode=append
#SBATCH --time=24:00:00
#SBATCH --time-min=0:30:00
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=8192M
#SBATCH --signal=B:USR1@120
#SBATCH --requeue

files=$(mktemp -d) || exit
trap 'rm -rf "$files"' EXIT
cat > "$files"/site.toml <<'END OF FILE' || exit
launch = "jobs"
workers = 32

[slurm]
python = "python"
END OF FILE

# Shortly before the time limit, go back into the queue. The next start resumes from the finished parts.
requeue() {
    if (( ${SLURM_RESTART_COUNT:-0} < 20 )); then
        echo "nearly out of time: going back into the queue" >&2
        scontrol requeue "$SLURM_JOB_ID" && return
    fi
    echo "error: out of time, and not requeued. Submit again to go on from here" >&2
    kill "$driver"
}
trap requeue USR1
trap 'kill "$driver" 2> /dev/null' TERM

python -P -m hepsom run paper --site "$files"/site.toml --out=paper-run &
driver=$!
while kill -0 "$driver" 2> /dev/null; do wait "$driver"; done
wait "$driver"
status=$?

# A driver that was killed leaves a small process that cancels its workers. Give that time.
if (( status > 128 && status != 143 )); then sleep 5; fi
exit "$status"
