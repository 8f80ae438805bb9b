"""Collect and validate the answers of `refine_clusters`, and pass them to the learner. Rows are table positions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from symdis.ensemble.queries import PairLearner
from symdis.evolution.search import RetainedSearch
from symdis.utils.arrays import to_dense
from symdis.utils.progress import defer_interrupt
from symdis.utils.threads import limit_native_threads
from symdis.utils.validation import validate_integer

type Oracle = Callable[[int, int], Any]
type Answers = dict[tuple[int, int], bool | None]  # by ascending pair of rows, in the order of asking

ANSWER_COLUMNS = ["first", "second", "same"]


def parse_answers(answers: pd.DataFrame | Iterable[Any] | None, row_count: int) -> Answers:
    """Validate triples of (first, second, same). A later answer on a pair replaces an earlier one."""
    if isinstance(answers, pd.DataFrame):
        if not set(ANSWER_COLUMNS) <= set(answers):
            raise ValueError(f"answers must have the columns {ANSWER_COLUMNS}; got {list(answers)}.")
        answers = answers[ANSWER_COLUMNS].itertuples(index=False)
    parsed: Answers = {}
    for answer in () if answers is None else answers:
        if np.shape(answer) != (len(ANSWER_COLUMNS),):
            raise ValueError(f"Each of answers must be (first, second, same), such as (0, 5, True); got {answer!r}.")
        first, second, is_same = answer
        for row in first, second:
            validate_integer("Each row index in answers", row, 0, row_count - 1)
        parsed[_sort_pair(first, second)] = _parse_answer(is_same)
    return parsed


def tabulate_answers(answers: Answers) -> pd.DataFrame:
    """Return `answers_`."""
    return pd.DataFrame([(*pair, is_same) for pair, is_same in answers.items()], columns=ANSWER_COLUMNS)


def replay_answers(search: RetainedSearch, answers: Answers) -> PairLearner:
    """Return a learner on the ensemble of `search` that has received `answers`."""
    with limit_native_threads("blas"):
        learner = PairLearner(search.pool)
        for (first, second), is_same in answers.items():
            learner.add_answer(_find_scoring_row(search, first), _find_scoring_row(search, second), is_same)
    return learner


def query_oracle(search: RetainedSearch, answers: Answers, oracle: Oracle, max_queries: int) -> Answers:
    """Return `answers` and up to `max_queries` more from `oracle`. Ctrl-C or the end of input stops the queries."""
    answers = dict(answers)
    max_answers = len(answers) + max_queries
    learner = replay_answers(search, answers)
    try:
        while len(answers) < max_answers:
            with defer_interrupt() as interrupted, limit_native_threads("blas"):
                scoring_rows = learner.select_pair()
            if scoring_rows is None or interrupted.is_set():
                break
            first, second = _sort_pair(*search.row_indices[list(scoring_rows)])
            if first == second or (first, second) in answers:  # with sample_weight, a row is drawn repeatedly
                learner.add_answer(*scoring_rows, None)
                continue
            answers[first, second] = is_same = _parse_answer(oracle(first, second))
            with defer_interrupt() as interrupted, limit_native_threads("blas"):
                learner.add_answer(*scoring_rows, is_same)
            if interrupted.is_set():
                break
    except KeyboardInterrupt, EOFError:
        pass
    except Exception as error:
        if answers:
            error.add_note(f"To continue, pass answers={[(*pair, is_same) for pair, is_same in answers.items()]}")
        raise
    return answers


def _sort_pair(first: int, second: int) -> tuple[int, int]:
    return int(min(first, second)), int(max(first, second))


def _parse_answer(value: Any) -> bool | None:
    if np.ndim(value) == 0:
        if pd.isna(value):
            return None
        if value in (True, False):
            return bool(value)
    raise ValueError(f"An answer must be True, False or None; got {value!r}.")


def _find_scoring_row(search: RetainedSearch, row: int) -> int:
    """Return the index of the table's `row` in the scoring subset or, if it is not there, that of the nearest row."""
    if len(matches := np.flatnonzero(search.row_indices == row)):
        return int(matches[0])
    sample = search.sample
    values = to_dense(sample.search_input.values[np.append(row, search.row_indices)][:, sample.column_indices])
    differences, matrix = np.abs(values[1:] - values[0]), sample.raw_matrix
    distances = np.where(matrix.rules.categorical, np.sign(differences), differences * matrix.scale_factors)
    return int(np.square(np.nan_to_num(distances, nan=1)).sum(axis=1).argmin())
