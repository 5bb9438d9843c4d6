# Put this in $DAGSTER_HOME. Runs from the UI wait in Dagster's queue until the daemon starts them.
storage:
  postgres:
    postgres_url:
      env: DAGSTER_PG_URL # postgresql+psycopg2://USER:PASSWORD@HOST:5432/dagster
concurrency:
  runs:
    max_concurrent_runs: 5
telemetry:
  enabled: false
