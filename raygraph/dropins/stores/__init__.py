"""The drop-ins for `torch_geometric.distributed`, and PyG's store interfaces on Ray actors."""
