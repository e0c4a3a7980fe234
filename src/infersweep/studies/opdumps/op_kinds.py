"""What an op's name says about it."""

import re

_COLLECTIVE = re.compile(
    r"AllGather|ReduceScatter|AllReduce|Matmul_RS|AllToAll|AllBroadcast|(Send|Recv)(Direct)?Async|PointToPoint"
    r"|ReduceToRoot|SelectiveReduceCombine|SliceReshardAsync|NeighborPadAsync|^(Broadcast|Dispatch|Combine)$"
)
# The first match wins. A collective fused with arithmetic counts as compute.
_CATEGORIES = (
    ("Compute", re.compile(r"Matmul|RMS|Norm|SDPA|Sdpa|Attention")),
    ("CCL", _COLLECTIVE),
    (
        "DM",
        re.compile(
            r"^(Move|Copy|Clone|Halo|Reshard|Where)|ToSharded|ToInterleaved|Update\w*Cache|FillCache|Prefetcher"
        ),
    ),
    (
        "TM",
        re.compile(r"Heads|Reshape|Transpose|Permute|Slice|Concat|Split|Repeat|[Tt]ilize|Typecast|Pad|Fold|Ternary"),
    ),
    (
        "Compute",
        re.compile(
            r"Conv|Binary|Unary|Pool|Up[Ss]ample|GridSample|Accumulation|Reduc|ArgMax|Softmax|Embedding|IntImg|Top[Kk]"
            r"|Sampling|PlusOne|Bincount|Cumsum|Ffn|Bcast"
        ),
    ),
)
# These read each input and write the output once and whole, so their DRAM traffic follows from the shapes.
_STREAMING = re.compile(
    r"^(Binary|Unary|Typecast|Tilize|Untilize|Transpose|Permute|Copy|Clone|Softmax|LayerNorm|RMSNorm)"
)


def stem(name: str) -> str:
    """The part that has survived tt-metal's renamings: Matmul for MatmulDeviceOperation."""
    return re.sub(r"(DeviceOperation|Operation|Op)$", "", name)


def is_collective(name: str) -> bool:
    # The norms around an all-gather are named after it, and tt-metal's targets treat them as collectives too.
    return bool(_COLLECTIVE.search(stem(name)))


def category(name: str) -> str:
    return next((title for title, pattern in _CATEGORIES if pattern.search(stem(name))), "Other")


def is_streaming(name: str) -> bool:
    return bool(_STREAMING.match(name))
