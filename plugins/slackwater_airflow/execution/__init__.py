"""Running a job from a task: its task state, its pods, and recovery from failures."""
