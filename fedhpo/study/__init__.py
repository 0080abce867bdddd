"""The study that schedulers drive: budget, replay, checkpoints and executors."""
