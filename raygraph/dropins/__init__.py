"""Look-alikes of PyG and NNI: loaders, data modules and stores."""
