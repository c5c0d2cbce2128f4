"""The drop-ins for PyG's Lightning data modules."""
