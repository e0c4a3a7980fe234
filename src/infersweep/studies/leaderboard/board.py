"""From all the sources' runs to one ranked board."""

import re

import numpy as np
import pandas as pd

from infersweep.studies.leaderboard import labels
from infersweep.studies.leaderboard.frame import GROUP, NOT_RANKED
from infersweep.studies.leaderboard.pareto import on_the_front
from infersweep.studies.leaderboard.readers import processed
from infersweep.studies.leaderboard.workloads import with_lengths

_LABELS = ["experiment", "model", "backend", "precision", "attention", "workload", "cause", "reason"]
_SETUP = ["quantization", "kernel", "settings", "quantization_settings", "hardware", "versions"]
_FIGURES = ["prefill_s", "per_token_s", "decode_tokens_per_s", "memory_mb", "end_to_end_s"]
# The same model scores several times higher on the first Open LLM Leaderboard than on the second.
_SAME_SCALE_RATIO = 1.25
_MIXED = "The sources' scores are on different scales, so none is shown. Give one file under scores."
_UNCHECKED = "Scores from tables with no model in common may be on different scales. Give one file under scores."
SCALE_NOTES = (_MIXED, _UNCHECKED)


def identified(runs: pd.DataFrame) -> pd.DataFrame:
    """Gives each run a machine, and an `identity` that its copies in other files share."""
    runs = runs.assign(workload=with_lengths(runs))
    # Spreadsheets and our own tables keep fewer digits than JSON.
    identity = _kinds(runs[_LABELS + _SETUP].join(runs[_FIGURES].apply(_six_digits)))
    is_named = runs["machine"] != ""
    runs = runs[is_named | ~identity.isin(identity[is_named])].assign(identity=identity)
    names = runs[is_named[runs.index] & (runs["hardware"] != "")].drop_duplicates(["hardware", "machine"])
    known = names.drop_duplicates("hardware", keep=False).set_index("hardware")["machine"]
    guessed = runs["hardware"].map(known).astype(object).fillna(runs["guessed_machine"])
    return runs.assign(machine=runs["machine"].where(runs["machine"] != "", guessed))


def ranked(runs: pd.DataFrame, scores: pd.DataFrame | None) -> pd.DataFrame:
    """In each group: by score, then fastest first. A run that is no fair rival comes last, without a rank."""
    board = without_repeats(_scored(runs, scores))
    keys = {"score": False, "decode_tokens_per_s": False, "prefill_s": True, "model": True, "experiment": True}
    board["group"] = _kinds(board[GROUP].apply(_in_natural_order), sort=True)
    board["is_unfair"] = (board["kind"] == "emulated") | board["flag"].str.endswith(NOT_RANKED)
    board = board.sort_values(["group", "is_unfair", *keys], ascending=[True, True, *keys.values()])
    board = board.reset_index(drop=True)
    rank = (board.groupby("group").cumcount() + 1).astype("Int64").mask(board["is_unfair"])
    return board.assign(rank=rank, pareto=on_the_front(board))


def without_repeats(runs: pd.DataFrame) -> pd.DataFrame:
    """A raw run also stands for its rounded row in one of LLM-Perf's tables."""
    runs = runs.drop_duplicates(["identity", "machine"])
    is_rounded = runs["tool"] == processed.TOOL
    if is_rounded.all() or not is_rounded.any():
        return runs
    figures = runs[["prefill_s", "decode_tokens_per_s", "end_to_end_s"]].round(3)
    rounded = _kinds(runs[["machine", "model", "experiment"]].join(figures))
    return runs[~is_rounded | ~rounded.isin(rounded[~is_rounded])]


def _scored(runs: pd.DataFrame, scores: pd.DataFrame | None) -> pd.DataFrame:
    """A score file replaces every score that the sources hold, since those may be on another scale."""
    model = runs["model"].str.casefold()
    params_b = runs["params_b"].fillna(runs["params_b"].groupby(model).transform("max"))
    if scores is None:
        highest = runs["score"].groupby([runs["machine"], model]).transform("max")
        runs = _without_mixed_scales(runs.assign(score=highest, params_b=params_b), model, runs["score"])
    else:
        found = scores.set_index("model").reindex(model).set_axis(runs.index)
        runs = runs.assign(
            score=found["score"],
            params_b=params_b.where(runs["tool"] == "infersweep", found["params_b"].fillna(params_b)),
            architecture=found["architecture"].replace("", np.nan).fillna(runs["architecture"]),
        )
    is_inherited = runs["score"].notna() & (runs["quantization"] != labels.UNQUANTIZED)
    return runs.assign(score_inherited=is_inherited)


def _without_mixed_scales(runs: pd.DataFrame, model: pd.Series, given: pd.Series) -> pd.DataFrame:
    if given.isna().all():
        return runs
    highest = given.groupby([runs["machine"], model, runs["source"]]).max().dropna()
    by_model = highest.groupby(level=[0, 1])
    ratios = (by_model.max() / by_model.min())[by_model.count() > 1].groupby(level=0).median()
    tables = runs["source"][given.notna()].groupby(runs["machine"]).nunique()
    is_mixed = runs["machine"].isin(ratios.index[ratios > _SAME_SCALE_RATIO])
    is_unchecked = runs["machine"].isin(tables.index[tables > 1].difference(ratios.index))
    note = (runs["note"] + " " + np.select([is_mixed, is_unchecked], SCALE_NOTES, "").astype(object)).str.strip()
    return runs.assign(score=runs["score"].mask(is_mixed), note=note)


def _kinds(frame: pd.DataFrame, sort: bool = False) -> pd.Series:
    """Equal rows get equal numbers."""
    return frame.groupby(list(frame.columns), dropna=False, sort=sort).ngroup()


def _in_natural_order(names: pd.Series) -> pd.Series:
    """Puts batch 2 before batch 16."""
    return names.map({name: re.sub(r"\d+", lambda number: number[0].zfill(12), name) + name for name in names.unique()})


def _six_digits(values: pd.Series) -> pd.Series:
    """By way of the seven digits that our tables keep, so that both forms of a figure round alike."""
    scale = 10.0 ** (6 - np.floor(np.log10(values.where(values > 0))))
    return (values * scale).round() // 10 / scale
