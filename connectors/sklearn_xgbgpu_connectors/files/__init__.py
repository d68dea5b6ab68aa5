"""Files and table folders on any fsspec file system. formats.py lists the formats."""
