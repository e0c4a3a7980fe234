"""The three ways in which work stops early. Each message names the cause and the cure."""


class InputError(Exception):
    """The user's config or file cannot be used. It is shown without a traceback."""


class CaseSkipped(Exception):
    """This hardware or library cannot run the case, so trying again would change nothing."""


class CaseFailed(Exception):
    """The case went wrong in a foreseen way that leaves the worker fit for the next one."""


def disk_trouble(error: OSError) -> str:
    where = f" ({error.filename})" if error.filename else ""
    return f"{error.strerror or error}{where}. Finished cases are stored. Put that right, and the same command resumes."
