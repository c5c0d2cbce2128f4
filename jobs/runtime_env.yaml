# From the root of this checkout, which the cluster then runs whether or not it has it installed:
#   ray job submit --runtime-env jobs/runtime_env.yaml -- python jobs/torch_loop.py s3://bucket/graph
# The nodes need raygraph's dependencies, as cluster.yaml installs them. A job runs in a temporary
# copy of this folder, so give absolute paths or URIs for its inputs and outputs.
working_dir: .
excludes: [/.git, /.venv, /dist, /docs, /tests]
env_vars:
  RAY_DATA_DISABLE_PROGRESS_BARS: "1"
  RAY_TRAIN_ENABLE_PRINT_PATCH: "0"
  TORCH_CPP_LOG_LEVEL: ERROR
