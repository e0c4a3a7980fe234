"""LLM inference measurements that say how sure they are.

The config, the commands and the output files are the public interface. The only public Python name is `__version__`.
"""

__version__ = "0.1.0"
