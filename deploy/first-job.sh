#!/bin/sh
# Runs an example job on the cluster that `shoal up` started, and says how to go on.
set -eu

use_it=$(shoal up | grep 'export PATH')
eval "$use_it"
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"

echo "\$ sbatch --wait --job-name=hello --wrap 'echo Hello from job \$SLURM_JOB_ID on \$(hostname)'"
said=$(sbatch --wait --job-name=hello --wrap 'echo Hello from job $SLURM_JOB_ID on $(hostname)')
job=${said##* }
echo "$said"
echo "\$ cat slurm-$job.out"
cat "slurm-$job.out"
echo "\$ sacct -X -j $job"
sacct -X -j "$job"

cat <<END

The cluster is up. To put sbatch, squeue, sinfo, sacct, scancel and scontrol on your PATH:
$use_it
To stop it: make down
END
