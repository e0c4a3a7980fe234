"""The body of a workflow script, whose first argument is the file that describes its job."""

import sys
import typing
from pathlib import Path

from infersweep.errors import InputError, disk_trouble
from infersweep.execution import leases


def run_job(name: str) -> None:
    """Calls that function of `jobs`."""
    try:
        with leases.shared_host():  # The imports would disturb a timing, and Snakemake may start a job during one.
            from infersweep.orchestration import jobs

            action = getattr(jobs, name)
            job = jobs.load_job(Path(sys.argv[1]), typing.get_type_hints(action)["job"])
        action(job, *sys.argv[2:])
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(disk_trouble(error))
    except KeyboardInterrupt:
        sys.exit(130)
