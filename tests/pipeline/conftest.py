FOLDERS_WITH_LONG_FILES = ("pipeline", "serving", "load", "quantize", "generate", "matmul")


def pytest_collection_modifyitems(items):
    """`make test` deals out whole files in this order. The short ones come last, so both workers end together."""
    items.sort(key=lambda item: item.path.parent.name not in FOLDERS_WITH_LONG_FILES)
