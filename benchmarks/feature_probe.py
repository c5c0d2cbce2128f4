"""PyG's `LocalFeatureStore` on torch RPC: two processes, of which rank 0 times lookups on request.

Arguments: RANK PORT FOLDER
"""

import sys
import time

import numpy as np
import torch
from torch_geometric.distributed import DistContext, LocalFeatureStore, rpc


def main():
    rank, port, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    context = DistContext(rank, rank, 2, 2, "benchmark")
    rpc.init_rpc(context, "127.0.0.1", port)
    store = LocalFeatureStore.from_partition(folder, rank)
    store.set_rpc_router(rpc.RPCRouter(rpc.rpc_partition_to_workers(context, 2, rank)))
    rpc.global_barrier()
    for line in sys.stdin if rank == 0 else ():
        count, seed = map(int, line.split())
        ids = torch.from_numpy(
            np.random.default_rng(seed).integers(len(store.node_feat_pb), size=count)
        )
        start = time.perf_counter()
        rows = store.lookup_features(ids).wait()
        seconds = time.perf_counter() - start
        if not torch.equal(rows[:, 0].long(), ids):
            raise SystemExit("RPC returned wrong rows.")
        print(seconds, flush=True)
    rpc.shutdown_rpc()


if __name__ == "__main__":
    main()
