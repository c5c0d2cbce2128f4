"""Long recordings: windows, their sources and samplers, and stitching."""
