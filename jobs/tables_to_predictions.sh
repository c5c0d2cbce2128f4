#!/bin/sh
# The whole job. Submitted again after a failure, it goes on where it was.
#   sh jobs/tables_to_predictions.sh NODES EDGES FOLDER [flags of raygraph train]
set -eu
nodes=$1 edges=$2 folder=$3
shift 3

python -m raygraph info "$folder/graph" 2>/dev/null ||
    python -m raygraph import --nodes "$nodes" --edges "$edges" --out "$folder/graph"
python -m raygraph train "$folder/graph" --out "$folder/run" --resume "$@"
python -m raygraph predict "$folder/run" --out "$folder/predictions.parquet"
