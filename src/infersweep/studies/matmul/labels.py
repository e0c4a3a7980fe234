"""What a matmul case is called."""

from collections.abc import Iterable


def recipe_label(quantization: str, sparsity: str | None) -> str:
    return f"{quantization}+{sparsity}" if sparsity else quantization


def execution_label(is_compiled: bool, timer: str | None) -> str:
    """How the calls reached the device. Only rows that share it are compared."""
    if timer == "cuda-graph":
        return "compiled graph replay" if is_compiled else "graph replay"
    return "compiled" if is_compiled else "eager"


def shared_execution(executions: Iterable[str]) -> str:
    """Of one shape's rows. One that could not be a graph has another baseline than those that are."""
    return max(executions, key=lambda execution: execution.endswith("replay"))
