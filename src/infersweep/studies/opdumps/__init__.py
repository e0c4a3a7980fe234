"""Tenstorrent profiler dumps: time for each op and layer, a roofline, and a performance gate."""
