# Copy to ~/.config/dask/ and fit it to your site. sigemd adds TLS, with new keys for each cluster.
jobqueue:
  slurm:
    name: sigemd-worker
    # queue: short
    # account: my-lab

    # One process a job: its threads share the per-cell arrays. docs/clusters.md has a table of sizes.
    processes: 1
    cores: 8
    memory: 8GiB

    # A worker hands over its results and leaves before SLURM ends its job, and a new job takes its place.
    walltime: "04:00:00"
    worker-extra-args: ["--lifetime", "230m", "--lifetime-stagger", "5m"]
    # A job that starts after the run has ended gives up after so many seconds.
    death-timeout: 60

    # The network between nodes, such as ib0 (`ip link` lists them). By default, that of the host's name.
    interface: null
    # The node's own disk, for what a worker spills. The job's shell expands it.
    local-directory: '"${TMPDIR:-/tmp}"'
    # Holds the workers' TLS keys, readable by you alone, while the cluster runs. Every node must see it.
    shared-temp-directory: "~"
    log-directory: sigemd-logs
