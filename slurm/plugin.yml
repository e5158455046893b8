# For --use-plugin. Nipype submits each node as a job of its own.
plugin: SLURM
plugin_args:
  sbatch_args: --time=00:30:00 --mem=6G --cpus-per-task=1
  # Scans in the queue at one time
  max_jobs: 10
