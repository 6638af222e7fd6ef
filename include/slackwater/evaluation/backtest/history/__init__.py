"""Read the jobs of a backtest from a scheduler's own records: Slurm's accounting, or Airflow's task instances."""
