"""Table files as people save them. Sources give cells, and columns give those cells a meaning."""
