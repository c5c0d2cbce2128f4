#!/bin/sh
# The whole job. Submitted again after a failure, it goes on where it was.
#   sh jobs/tables_to_predictions.sh NODES EDGES FOLDER [flags of raygraph run]
set -eu
nodes=$1 edges=$2 folder=$3
shift 3

exec python -m raygraph run --nodes "$nodes" --edges "$edges" --out "$folder" "$@"
