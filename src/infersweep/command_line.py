"""The `infersweep` command's arguments and help."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from infersweep import __version__
from infersweep.compare.config import Compare, History
from infersweep.inputs.schema import Section
from infersweep.reference import choices_of, default_of, meanings_of
from infersweep.studies.memory.config import LIST_KEYS, MemoryEntry
from infersweep.studies.opdumps.config import DumpEntry

# For each command: what it does, then examples.
_COMMANDS = {
    "doctor": (
        "check this machine's device, recipes and timer, in under five minutes. Exits with 1 if one fails",
        "doctor",
        "doctor --device cuda:1 --out reports",
    ),
    "init": ("write a config to start from, examples and a Slurm profile", "init my-sweep"),
    "run": (
        "run a config with Snakemake. Stored cases are not measured again",
        "run my.yaml",
        "run my.yaml --again prod               # measure the entry named prod again",
        "run my.yaml -n                         # list the jobs, and run none",
        "run my.yaml results/tables/memory.csv  # make one output alone",
        "run my.yaml --profile profiles/slurm",
    ),
    "measure": ("run a config on this machine, without Snakemake", "measure my.yaml --out nightly --no-plots"),
    "check": ("check a config, and say how much there is to measure and for about how long", "check my.yaml"),
    "compare": (
        "compare two results folders. Exits with 1 on a regression",
        "compare last-week/results results",
        "compare old new --threshold 0.1 --drift 0.02",
        "compare nightly/2026-03-14 results --history nightly/*   # learn each figure's drift",
    ),
    "history": (
        "find the lasting steps in many results folders, and draw each trend. Exits with 1 on a new regression",
        "history nightly/*",
        "history nightly/* --out trends --recent 3",
    ),
    "opdump": (
        "analyse a Tenstorrent ops_perf_results CSV",
        "opdump ops_perf_results.csv --out results-dump",
        "opdump ops_perf_results.csv --full-layers 80 --targets targets.json",
    ),
    "opdiff": (
        "say what changed between two Tenstorrent dumps, op by op. Exits with 1 if the run got slower",
        "opdiff yesterday.csv today.csv",
        "opdiff yesterday.csv today.csv --out results-diff",
    ),
    "memory": (
        "say whether a model fits its cards, and for how many users",
        "memory Qwen/Qwen3-32B --device H100-SXM --tp 2 --context 8k   # how many users at 8k?",
        "memory Qwen/Qwen3-32B --device H100-SXM,L40S --tp 1,2,4 --engine-version 0.35",
        "memory --mindie-config conf/config.json --device 910B",
    ),
}

_KEYS_OF_A_DIFF = ("start_signpost", "end_signpost", "num_runs", "num_layers", "head_ops", "tail_ops", "tolerance_ns")
_POSITIONALS = {"model": "MODEL", "path": "FILE", "baseline": "OLD"}


class _AddToList(argparse.Action):
    """The space keeps two lengths from reading as one with a thousands comma."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: object, flag: object = None) -> None:
        earlier = getattr(namespace, self.dest)
        setattr(namespace, self.dest, value if earlier is None else f"{earlier}, {value}")


def flag_of(key: str) -> str:
    """What the command line calls a config key."""
    return _POSITIONALS.get(key) or f"--{key.replace('_', '-')}"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    arguments = _parser().parse_args(argv)
    if arguments.command == "run":  # All that follows the config has been taken for Snakemake's.
        ours = argparse.ArgumentParser(prog="infersweep run", add_help=False, allow_abbrev=False)
        _add_again(ours)
        ours.add_argument("--out", type=Path, metavar="DIR")
        arguments, arguments.options = ours.parse_known_args(arguments.options, arguments)
        if {"-h", "--help"} & set(arguments.options):
            _parser().parse_args(["run", "--help"])
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="infersweep",
        description="LLM inference measurements that say how sure they are.",
        **_examples(["doctor", "init my-sweep", "check my.yaml", "run my.yaml", "run --help"]),
    )
    parser.add_argument("--version", action="version", version=f"infersweep {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    doctor, init, run, measure, check, compare, history, opdump, opdiff, memory = (
        commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.", **_examples(examples))
        for name, (job, *examples) in _COMMANDS.items()
    )
    doctor.add_argument("--device", default="auto", help="cpu, cuda, cuda:1, mps or xpu. Default: the best one present")
    doctor.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="for its file. Default: here")
    init.add_argument("folder", type=Path, metavar="DIR", help="where to write them. Nothing is overwritten")

    for command in (run, measure, check):
        command.add_argument("config", type=Path, help="the YAML file")
        _add_again(command)
    run.add_argument("options", nargs=argparse.REMAINDER, help="Snakemake's options and targets. Default: --cores all")
    for command in (run, measure):
        command.add_argument(
            "--out", type=Path, metavar="DIR", help="for the results. Default: the config's output_dir"
        )
    measure.add_argument("--force", action="store_true", help="measure every stored case again")

    compare.add_argument("baseline", metavar="OLD", help="the earlier run's folder")
    compare.add_argument("new", type=Path, metavar="NEW", help="the later run's")
    compare.add_argument("--out", type=Path, metavar="DIR", help="for tables/compare.csv and compare.md. Default: NEW")
    compare.add_argument("--history", nargs="+", metavar="DIR", help=meanings_of(Compare)["history"])
    _add_keys(compare, Compare, leave_out=("baseline", "history"))

    history.add_argument("folders", nargs="+", metavar="DIR", help="the runs' folders, oldest first")
    history.add_argument("--out", type=Path, metavar="DIR", help="for its table and plots. Default: the last DIR")
    _add_keys(history, History, leave_out=())

    opdump.add_argument("path", type=Path, nargs="+", metavar="FILE", help="the dump, or one for each host")
    opdiff.add_argument("baseline", type=Path, metavar="OLD", help="the earlier dump")
    opdiff.add_argument("path", type=Path, nargs=1, metavar="NEW", help="the later one")
    memory.add_argument("model", nargs="?", metavar="MODEL", help="a Hugging Face id, a folder or a config.json")
    for command, default_name in ((opdump, "the dump's"), (opdiff, "the later dump's"), (memory, "memory")):
        command.add_argument("--out", type=Path, metavar="DIR", help="for the tables and plots. Default: keep none")
        command.add_argument("--name", help=f"labels the rows, plots and folder. Default: {default_name}")
    for command in (measure, history, opdump, opdiff, memory):
        command.add_argument("--no-plots", action="store_true", help="write the tables only")
    memory.add_argument(
        "--device",
        action=_AddToList,
        metavar="VALUE",
        help="A card's name, such as H100-SXM, L40S or 910B, or auto to probe this host. An unknown name lists them "
        "all. Commas or repeating the flag make a list, as for --context, --tp, --pp, --dp, --ep and --kv-dtype. "
        "Default: auto, unless a size or a budget is given.",
    )
    _add_keys(opdump, DumpEntry, leave_out=("name", "path", "baseline", "synthetic"))
    _add_keys(opdiff, DumpEntry, leave_out=[key for key in DumpEntry.model_fields if key not in _KEYS_OF_A_DIFF])
    _add_keys(memory, MemoryEntry, leave_out=("name", "model", "device"), lists=LIST_KEYS)
    return parser


def _examples(examples: Sequence[str]) -> dict[str, Any]:
    epilog = "\n".join(["examples:", *(f"  infersweep {example}" for example in examples)])
    return {"epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}


def _add_again(parser: argparse.ArgumentParser) -> None:
    meaning = "measure this entry, study or study:entry again, although it is stored. It may be repeated"
    parser.add_argument("--again", action="append", default=[], metavar="NAME", help=meaning)


def _add_keys(
    parser: argparse.ArgumentParser, model: type[Section], leave_out: Sequence[str], lists: Sequence[str] = ()
) -> None:
    """One flag for each of a config section's keys. The config model checks the values."""
    meanings = meanings_of(model)
    for key, field in model.model_fields.items():
        if key in leave_out:
            continue
        is_switch, meaning = field.annotation is bool, meanings.get(key, "")
        if choices := choices_of(field.annotation):
            meaning += f" One of {', '.join(choices)}."
        if (default := default_of(field)) and not is_switch:
            meaning += f" Default: {', '.join(field.default) if isinstance(field.default, list) else default}."
        form: dict[str, Any] = {"action": "store_true"} if is_switch else {"metavar": "VALUE"}
        form |= {"action": _AddToList} if key in lists else {}
        parser.add_argument(flag_of(key), help=meaning.replace("`", "").replace("%", "%%"), **form)
