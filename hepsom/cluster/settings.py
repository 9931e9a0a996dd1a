"""How dask is configured in the schedulers and workers that hepsom starts."""

START_SECONDS = 600  # for a started worker to join
# A task is given up when this many workers have died under it, as when it outlasts every job.
LOST_WORKERS_A_TASK = 6

DASK_SETTINGS = {
    "distributed.scheduler.allowed-failures": LOST_WORKERS_A_TASK - 1,
    # No proxy or control routes: the dashboard has no login, so it only shows.
    "distributed.scheduler.http.routes": ["distributed.http.scheduler.info", "distributed.http.statics"],
    "distributed.worker.http.routes": [],
    # Bounds the driver's memory and the performance report, however many parts there are.
    "distributed.scheduler.dashboard.tasks.task-stream-length": 10_000,
    # Sampling and fast timers take CPU from the tasks, which run where the sampler cannot see them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "2s",
    # Results are small and collected at once, so spilling or pausing could only stall a run.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
}
