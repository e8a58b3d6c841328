# A head for each task, for the Settings that show labels in testing.
method: ppo
ppo:
  multihead: true
  restart_schedules: true
