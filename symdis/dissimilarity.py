"""The public formula object."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike
lazy import networkx as nx
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from symdis.data.adjustment import NO_ADJUSTMENT, Adjustment
from symdis.data.reading import DEFAULT_RULES, Column, ReadingRules, validate_missing_values
from symdis.data.schema import Schema
from symdis.export.legend import Legend
from symdis.export.text import MAX_EXPRESSION_LENGTH, MAX_LINES, format_formula
from symdis.formula.evaluation import DifferenceRules, Program, to_column_major
from symdis.formula.features import (
    Coordinates,
    Feature,
    Level,
    Value,
    collect_columns,
    collect_dependencies,
    collect_unimputed_columns,
    get_inputs,
)
from symdis.formula.nodes import Difference, Formula, remap_terminals, restrict_to_columns
from symdis.formula.parsing import format_exact_text, parse_with_features
lazy from symdis.algebra import proofs, usage
lazy from symdis.algebra.properties import Properties
lazy from symdis.algebra.pruning import PruningState, prune_formula, round_constants
lazy from symdis.algebra.simplification import simplify_formula
lazy from symdis.export import tree_plot
lazy from symdis.export.native import convert_to_sympy
lazy from symdis.export.python import generate_module
lazy from symdis.export.typesetting import typeset_latex, typeset_latex_document, typeset_mathml

type LabelFunction = Callable[[Dissimilarity], ArrayLike]

MAX_FEATURES = 1_000_000
LABEL_DIGITS = 3  # significant digits in terminal labels and the tree plot
REPR_DIGITS = 4
MAX_NOTEBOOK_TERMS = 30


@dataclass(frozen=True, repr=False)
class Dissimilarity:
    """A formula over the differences d_i = |x_i − y_i| between two rows.

    It is immutable, can be pickled, and works as `metric=` in scikit-learn and SciPy.

    Parameters
    ----------
    formula : Formula
        The expression tree. `Dissimilarity.parse` builds one from text.
    n_features : int
        The number of input columns, used or not.
    feature_names : tuple of str, optional
        The column names, by which data frames are matched and exports are labeled.
    categorical : tuple of int, default=()
        The indices of the columns whose difference is a 0/1 mismatch. They may hold strings.
    gaps : dict of int to float, default={}
        A terminal's difference where either value is missing. A missing value without such a rule is an error.
    cyclic : dict of int to float, default={}
        The period of each column whose difference is the circular distance.
    levels : dict of int to tuple of str, default={}
        The levels of categorical columns, in the order of their codes.
    derived : tuple of Feature, default=()
        The features of the terminals with index `n_features` and above: logarithms, shares, axes and so on. They are
        renumbered in order of first use.
    reading_rules : dict of int to ReadingRules, default={}
        The missing codes and number formats of the columns that have any.
    adjustment : Adjustment, optional
        The effects of the columns in an estimator's `adjust_for`, which are removed before any feature is computed.

    Examples
    --------
    >>> d = Dissimilarity.parse("d0 + 2*max(d1, d2)", feature_names=["age", "height", "mass"])
    >>> d
    Dissimilarity(d[age] + 2*max(d[height], d[mass]))
    >>> d([30, 1.5, 60], [32, 1.7, 63])
    8.0
    >>> d.properties().verdict
    'metric'
    """

    formula: Formula
    n_features: int
    feature_names: tuple[str, ...] | None = None
    categorical: tuple[int, ...] = ()
    gaps: dict[int, float] = field(default_factory=dict)
    cyclic: dict[int, float] = field(default_factory=dict)
    levels: dict[int, tuple[str, ...]] = field(default_factory=dict)
    derived: tuple[Feature, ...] = ()
    reading_rules: dict[int, ReadingRules] = field(default_factory=dict)
    adjustment: Adjustment = NO_ADJUSTMENT

    def __post_init__(self) -> None:
        if not isinstance(self.formula, Formula):
            raise TypeError(
                f"formula must be a Formula; got {type(self.formula).__name__}. For text, use Dissimilarity.parse."
            )
        levels = {operator.index(index): tuple(values) for index, values in sorted(self.levels.items())}
        vars(self).update(
            n_features=operator.index(self.n_features),
            feature_names=None if self.feature_names is None else tuple(map(str, self.feature_names)),
            categorical=tuple(sorted({*map(operator.index, self.categorical), *levels})),
            gaps={operator.index(index): float(distance) for index, distance in sorted(self.gaps.items())},
            cyclic={operator.index(index): float(period) for index, period in sorted(self.cyclic.items())},
            levels=levels,
            derived=tuple(self.derived),
        )
        self._validate_columns()
        if self.derived:
            self._validate_derived_features()
            self._renumber_terminals()
        if self.adjustment:
            self.adjustment.validate_indices(self.n_features)
            vars(self).update(adjustment=self.adjustment.select_columns(self.columns))

    def _validate_columns(self) -> None:
        n_features = self.n_features
        n_terminals = n_features + len(self.derived)
        if not 1 <= n_features <= MAX_FEATURES:
            raise ValueError(f"n_features must be between 1 and {MAX_FEATURES:,}; got {n_features:,}.")
        if self.feature_names is not None and len(self.feature_names) != n_features:
            raise ValueError(f"There are {len(self.feature_names)} feature_names for {n_features} features.")
        for parameter_name, indices, stop in [
            ("formula", self.formula.columns, n_terminals),
            ("gaps", self.gaps, n_terminals),
            ("categorical", self.categorical, n_features),
            ("cyclic", self.cyclic, n_features),
            ("reading_rules", self.reading_rules, n_features),
            ("derived", collect_columns(self.derived), n_features),
        ]:
            if invalid_indices := [index for index in indices if not 0 <= index < stop]:
                raise ValueError(
                    f"{parameter_name} refers to column {min(invalid_indices)}, "
                    f"but the columns are 0 to {n_features - 1}."
                )
        for index, distance in self.gaps.items():
            if not 0 <= distance < math.inf:
                raise ValueError(f"gaps must be finite and at least 0; got gaps[{index}]={distance}.")
        for index, period in self.cyclic.items():
            if not 0 < period < math.inf:
                raise ValueError(f"cyclic must hold finite periods above 0; got cyclic[{index}]={period}.")
        if conflicting_indices := self.cyclic.keys() & self.categorical:
            raise ValueError(f"Column {min(conflicting_indices)} cannot be both categorical and cyclic.")

    def _validate_derived_features(self) -> None:
        """Reject an unknown level, and arithmetic on a categorical code or a cyclic value."""
        unordered_columns = {*self.categorical, *self.cyclic}
        for node in collect_dependencies(self.derived):
            if isinstance(node, Level):
                if not 0 <= node.code < len(self.levels.get(node.column, ())):
                    raise ValueError(f"Column {node.column} has no level with the code {node.code}.")
                continue
            for source in get_inputs(node):
                if isinstance(source, Value) and source.column in unordered_columns:
                    raise ValueError(
                        f"Column {source.column} is categorical or cyclic, so it cannot be a numeric feature's input."
                    )

    def _renumber_terminals(self) -> None:
        """Make the numbering canonical: an input column has its own index, and other features follow by first use."""
        n_features = self.n_features
        index_by_feature: dict[Feature, int] = {}
        new_indices = {node.index: node.index for node in self.formula.walk() if isinstance(node, Difference)}
        for index in new_indices:
            if index < n_features:
                continue
            feature = self.derived[index - n_features]
            if isinstance(feature, Value):
                new_indices[index] = feature.column
            else:
                new_indices[index] = index_by_feature.setdefault(feature, n_features + len(index_by_feature))
        gaps = {
            new_indices.get(index, index): distance
            for index, distance in self.gaps.items()
            if index < n_features or index in new_indices
        }
        vars(self).update(
            formula=remap_terminals(self.formula, new_indices),
            derived=tuple(index_by_feature),
            gaps=dict(sorted(gaps.items())),
        )

    @classmethod
    def from_features(
        cls,
        formula: Formula,
        features: Sequence[Feature],
        schema: Schema,
        missing_distances: Sequence[float] | np.ndarray,
    ) -> Dissimilarity:
        """Build a dissimilarity from a formula over `features`, keeping only those that it uses.

        Parameters
        ----------
        formula : Formula
            Its terminal i is the difference in `features[i]`.
        features : sequence of Feature
        schema : Schema
            The input columns.
        missing_distances : array-like of shape (len(features),)
            The difference in each feature where either value is missing, or NaN for no rule.
        """
        used_indices = sorted(formula.columns)
        new_indices = {index: new_index for new_index, index in enumerate(used_indices, schema.n_features)}
        derived = tuple(features[index] for index in used_indices)
        columns = {index: schema[index] for index in sorted(collect_columns(derived))}
        return cls(
            remap_terminals(formula, new_indices),
            schema.n_features,
            schema.names,
            gaps={
                new_index: missing_distances[index]
                for index, new_index in new_indices.items()
                if not math.isnan(missing_distances[index])
            },
            cyclic={index: column.period for index, column in columns.items() if column.period},
            levels={index: column.levels for index, column in columns.items() if column.kind == "category"},
            derived=derived,
            reading_rules={index: column.rules for index, column in columns.items() if column.rules != DEFAULT_RULES},
            adjustment=schema.adjustment,
        )

    @classmethod
    def parse(
        cls,
        text: str,
        n_features: int | None = None,
        *,
        feature_names: Iterable[str] | None = None,
        categorical: Iterable[int] = (),
        gaps: dict[int, float] | None = None,
        cyclic: dict[int, float] | None = None,
        levels: dict[int, tuple[str, ...]] | None = None,
    ) -> Dissimilarity:
        """Parse a formula. The text is never executed, and a syntax error reports its position and cause.

        Parameters
        ----------
        text : str
            Numbers, d0, d1, ..., + - * / (x/0 is 1), max, min, abs, if_nonneg(c, a, b), sqrt (of the absolute value)
            and square. d[log(x0 + 1)] is the difference in a feature.
        n_features : int, optional
            By default, the length of `feature_names`, or else the minimum that the formula needs.
        feature_names, categorical, gaps, cyclic, levels
            See the class.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a string; got {type(text).__name__}.")
        names = None if feature_names is None else tuple(feature_names)
        if n_features is None and names is not None:
            n_features = len(names)
        # The constructor reports n_features=0 more clearly than the parser would.
        result = parse_with_features(text, None if n_features == 0 else n_features, levels)
        return cls(
            result.formula,
            result.n_features if n_features is None else n_features,
            names,
            categorical=tuple(categorical),
            gaps=gaps or {},
            cyclic=cyclic or {},
            levels=result.levels,
            derived=result.derived,
        )

    @cached_property
    def schema(self) -> Schema:
        """The input columns, as the formula reads them."""
        columns = list(map(Column, self.feature_names)) if self.feature_names else [Column()] * self.n_features
        column_types: dict[int, Any] = dict.fromkeys(self.categorical, "category")
        column_types |= dict.fromkeys(self.cyclic, "cyclic")
        missing_distances = {
            index: distance
            for index, distance in self.gaps.items()
            if index < self.n_features and index not in self._required_columns
        }
        for index in column_types.keys() | missing_distances.keys():
            columns[index] = Column(
                columns[index].name,
                kind=column_types.get(index, "number"),
                levels=self.levels.get(index, ()),
                period=self.cyclic.get(index),
                missing_distance=missing_distances.get(index),
            )
        for index, rules in self.reading_rules.items():
            columns[index] = replace(columns[index], rules=rules)
        return Schema(tuple(columns), self.adjustment)

    @cached_property
    def _required_columns(self) -> set[int]:
        """The input columns in which a missing value is an error, since neither imputation nor `gaps` covers it."""
        return collect_unimputed_columns(feature for index, feature in self.terminals.items() if index not in self.gaps)

    @cached_property
    def terminals(self) -> dict[int, Feature]:
        """The feature of each terminal that the formula uses, by ascending index."""
        return {
            index: Value(index) if index < self.n_features else self.derived[index - self.n_features]
            for index in sorted(self.formula.columns)
        }

    @property
    def _derived_terminals(self) -> dict[int, Feature]:
        return dict(enumerate(self.derived, self.n_features))

    @property
    def features(self) -> tuple[Feature, ...]:
        """The features whose differences the formula takes: first its untransformed columns, then `derived`."""
        return tuple(self.terminals.values())

    @cached_property
    def columns(self) -> frozenset[int]:
        """The indices of the input columns that the formula reads."""
        return collect_columns(self.features)

    @cached_property
    def coordinates(self) -> Coordinates:
        """A function from an encoded table, dense or sparse, to its `features`, of shape (n_rows, len(features))."""
        return Coordinates(self.features)

    @cached_property
    def coordinate_formula(self) -> Formula:
        """The formula whose terminal i is the difference in column i of `coordinates`."""
        return restrict_to_columns(self.formula, list(self.terminals))

    @cached_property
    def rules(self) -> DifferenceRules:
        """How the difference is computed in each column of `coordinates`."""
        missing_distances = [self.gaps.get(index, np.nan) for index in self.terminals]
        return DifferenceRules.from_features(self.features, self.schema, missing_distances)

    @cached_property
    def program(self) -> Program:
        """The tiled evaluator, for column-major tables of `coordinates`."""
        return Program([self.coordinate_formula], self.rules)

    @cached_property
    def terminal_labels(self) -> dict[int, str]:
        """A short name for each of `terminals`, such as "mass", "log(mass + 1)" or "axis 1"."""
        legend = self._build_legend(LABEL_DIGITS)
        return {index: legend.format_label(feature) for index, feature in self.terminals.items()}

    def _build_legend(self, digits: int) -> Legend:
        return Legend(
            self.terminals, self.feature_names, self.categorical, self.levels, self.cyclic, digits, self.adjustment
        )

    def __call__(self, u: Any, v: Any) -> float:
        """Compute the dissimilarity of two rows of shape (n_features,). For many pairs, `pairwise` is much faster."""
        values = self._stack_numeric_pair(u, v)
        if values is None:
            return self.pairwise(_convert_row_to_table(u), _convert_row_to_table(v)).item()
        points = self.coordinates(values) if self.derived else values.take(self.coordinates.columns, axis=1)
        return self.program.evaluate_between(points[0, :, None], points[1, :, None]).item()

    def _stack_numeric_pair(self, u: Any, v: Any) -> np.ndarray | None:
        """Return two finite numeric rows as an array of shape (2, n_features), or None if they need `read`.

        This is the fast path for SciPy and scikit-learn, which make one call per pair.
        """
        has_rules = self.levels or self.cyclic or self.reading_rules or self.adjustment
        if has_rules or not {type(u), type(v)} <= {np.ndarray, list, tuple}:
            return None
        u, v = np.asarray(u), np.asarray(v)
        if u.dtype.kind not in "fiu" or v.dtype.kind not in "fiu" or not u.shape == v.shape == (self.n_features,):
            return None
        values = np.array((u, v), dtype=np.float64)
        return values if np.count_nonzero(np.isfinite(values)) == values.size else None

    def read(self, X: Any, Y: Any = None) -> list[Any]:
        """Encode `X`, and `Y` if passed, as numeric tables of shape (n_rows, n_features) for `coordinates`."""
        schema = self.schema
        tables = [X] if Y is None else [X, Y]
        has_sparse_table = any(hasattr(table, "tocsr") for table in tables)
        if has_sparse_table:
            encoded_tables = [schema.encode(table, only=self.columns) for table in tables]
        else:
            encoded_tables = self.adjustment.read_values(schema.columns, sorted(self.columns), *tables)
        if self._required_columns:
            for values in encoded_tables:
                if isinstance(values, np.ndarray):
                    validate_missing_values(values, schema.columns, sorted(self._required_columns))
                elif np.isnan(values.data).any():
                    validate_missing_values(values.toarray(), schema.columns, sorted(self._required_columns))
        return encoded_tables

    def pairwise(self, X: Any, Y: Any = None) -> np.ndarray:
        """Compute the dissimilarity of each row of `X` to each row of `Y`, or of `X`.

        Parameters
        ----------
        X, Y : array-like, sparse matrix or DataFrame of shape (n_rows, n_features)
            A data frame is matched to `feature_names`, and needs only the columns that the formula uses.

        Returns
        -------
        ndarray of shape (len(X), len(Y))
        """
        tables = [to_column_major(self.coordinates(values)) for values in self.read(X, Y)]
        if Y is None:
            return self.program.evaluate_within(*tables)[0]
        return self.program.evaluate_between(*tables)[0]

    def simplify(self, max_time: float = 10.0) -> Dissimilarity:
        """Return a formula that is no larger and has the same values, including at ties and zero denominators.

        Parameters
        ----------
        max_time : float, default=10
            The time limit in seconds.

        Examples
        --------
        >>> Dissimilarity.parse("d0 + d1 - min(d0, d1) + d2/d2").simplify()
        Dissimilarity(max(d0, d1) + 1, n_features=3)
        """
        return replace(self, formula=simplify_formula(self.formula, max_time))

    def prune(self, labeller: LabelFunction, max_time: float = 60.0, *, retune: bool = True) -> Dissimilarity:
        """Remove every subtree whose removal leaves the partition unchanged. The values do change.

        Parameters
        ----------
        labeller : callable
            Clusters your data under the `Dissimilarity` that it receives, and returns labels, with -1 for noise.
            It must be deterministic.
        max_time : float, default=60
            Seconds after which the smallest formula so far is returned.
        retune : bool, default=True
            Adjust the remaining constants to compensate for a removal. That removes more, and takes much longer.

        Examples
        --------
        >>> from sklearn.cluster import DBSCAN
        >>> X = [[0, 0], [0.1, 0.3], [5, 0.2], [5.1, 0]]
        >>> labeller = lambda d: DBSCAN(min_samples=2, metric="precomputed").fit_predict(d.pairwise(X))
        >>> Dissimilarity.parse("1.2345*d0 + d0*d1").prune(labeller)
        Dissimilarity(d0, n_features=2)
        """
        return replace(self, formula=prune_formula(self._create_pruning_state(labeller, max_time), retune))

    def round(self, labeller: LabelFunction, max_time: float = 60.0) -> Dissimilarity:
        """Round the constants as far as the partition stays unchanged. See `prune` for the parameters."""
        return replace(self, formula=round_constants(self._create_pruning_state(labeller, max_time)))

    def _create_pruning_state(self, compute_labels: LabelFunction, max_time: float) -> PruningState:
        return PruningState(self.formula, lambda formula: compute_labels(replace(self, formula=formula)), max_time)

    def properties(
        self, X: Any = None, *, among: Iterable[int] | None = None, use_z3: bool = True, z3_time: float = 3.0
    ) -> Properties:
        """Prove or refute each metric axiom, for rows without missing values.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_features), optional
            Data on which to count violations of the triangle inequality, among at most 200 rows.
        among : iterable of int, optional
            Decide positivity only for rows that differ in these columns or in those that the formula reads. This can
            exclude an identifier column, for example.
        use_z3 : bool, default=True
            Whether to pass to z3, if it is installed, what the rules and sampling leave undecided.
        z3_time : float, default=3
            The timeout of z3 for each property, in seconds.

        Returns
        -------
        Properties
            Maps non_negativity, identity, positivity, symmetry and triangle_inequality to results with a `status`, a
            `reason` and a `witness`. It also has a `verdict`, and prints as a short table.

        Examples
        --------
        >>> Dissimilarity.parse("square(d0)").properties()["triangle_inequality"].status
        'refuted'
        """
        values = None if X is None else self.read(X)[0]
        if self.adjustment:  # the axioms concern the adjusted values, of which a nuisance column has none
            among = sorted(
                set(range(self.n_features) if among is None else among) - {*self.adjustment.nuisance_indices}
            )
        solver_timeout = z3_time if use_z3 else 0.0
        return proofs.decide_properties(self, values, among, solver_timeout)

    def feature_usage(self, X: Any = None) -> pd.DataFrame:
        """Describe how the simplified formula uses each input column.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_features), optional
            Data on which to measure `influence`.

        Returns
        -------
        DataFrame
            One row per column, indexed by its name: `used`; `occurrences`; `trend`, which is "rises", "falls",
            "mixed" or "none"; `interactions`, the number of columns that it interacts with; and, with `X`, its
            fraction of the total `influence`.

        Examples
        --------
        >>> Dissimilarity.parse("d0 - d1 + 0*d2").feature_usage()["trend"].tolist()
        ['rises', 'falls', 'none']
        """
        return usage.compute_feature_usage(self, None if X is None else self.read(X)[0])

    def interactions(self) -> nx.Graph:
        """Return a graph of the used columns, with an edge between those that are combined non-additively.

        Examples
        --------
        >>> list(Dissimilarity.parse("d0 + d1*d2").interactions().edges)
        [('d1', 'd2')]
        """
        return usage.build_interaction_graph(self)

    def to_sympy(self) -> sympy.Expr:
        """Return a native SymPy expression over the non-negative symbols d0, d1, ...

        The difference in a derived feature is expanded over the two rows' values x0, x1, ... and y0, y1, ...

        Examples
        --------
        >>> Dissimilarity.parse("d0 + 2*max(d1, d2)").to_sympy()
        d0 + 2*Max(d1, d2)
        """
        return convert_to_sympy(self.formula, self._derived_terminals)

    def to_python(self) -> str:
        """Return the source of a module that needs only NumPy and defines `pairwise(X, Y=None)` at full precision."""
        return generate_module(
            self.coordinate_formula,
            list(self.terminal_labels.values()),
            self.coordinates,
            self.rules,
            self.schema.columns,
            sorted(self._required_columns),
            self.adjustment,
        )

    def to_latex(
        self,
        digits: int = 3,
        *,
        width: int = 60,
        max_terms: int | None = 100,
        max_lines: int | None = None,
        standalone: bool = False,
        unicode: bool = False,
    ) -> str:
        r"""Return LaTeX for a math environment, with Δ for a difference and δ for a mismatch. It needs amsmath.

        Parameters
        ----------
        digits : int, default=3
            Significant digits of the constants.
        width : int, default=60
            The approximate line width, in characters.
        max_terms : int or None, default=100
            A longer sum ends with a count of the omitted terms, since a math environment cannot span pages.
            With None, an axis shows up to 100 of its members instead of one line of them.
        max_lines : int, optional
            Omit the lines and definitions beyond this count, which must be at least 4.
        standalone : bool, default=False
            Return a complete document instead, with every term and a legend.
        unicode : bool, default=False
            Keep characters that pdflatex lacks, for XeLaTeX or LuaLaTeX, instead of transliterating them.

        Examples
        --------
        >>> print(Dissimilarity.parse("d0 + 0.12345*d1", feature_names=["age", "mass"]).to_latex())
        d(x, y) = \Delta_{\text{age}} + 0.123\,\Delta_{\text{mass}}
        """
        legend = self._build_legend(digits)
        if standalone:
            return typeset_latex_document(
                self.formula, legend, width, max_lines, unicode=unicode, has_missing_distances=bool(self.gaps)
            )
        return typeset_latex(self.formula, legend, width, max_terms, max_lines, unicode=unicode)

    def to_mathml(
        self, digits: int = 3, *, width: int = 70, max_terms: int | None = 100, max_lines: int | None = None
    ) -> str:
        """Return a <math> element with escaped names, which browsers render. See `to_latex` for the parameters."""
        return typeset_mathml(self.formula, self._build_legend(digits), width, max_terms, max_lines)

    def to_text(self, digits: int = 3, *, max_length: int | None = MAX_EXPRESSION_LENGTH) -> str:
        """Return readable text, with column names. `str(d)` is the exact text, which `parse` reads back.

        Parameters
        ----------
        digits : int, default=3
            Significant digits of the constants.
        max_length : int or None, default=400
            Truncate the expression to this many characters, and the definitions to fit 12 lines in all. With None,
            show every term and every definition.

        Examples
        --------
        >>> text = "d[a] + 2*d[log(x2)] where a = axis(group([x0, x1]), [0.25, -0.5])"
        >>> print(Dissimilarity.parse(text, feature_names=["bill", "wing", "mass"]).to_text())
        d[axis 1] + 2*d[log(mass)]
        where axis 1 = -0.5*wing + 0.25*bill
        """
        return format_formula(self.formula, self._build_legend(digits), max_length)

    def plot_tree(self, ax: Axes | None = None, *, max_nodes: int = 80) -> Axes:
        """Draw the tree on `ax` or a new figure, collapsing the subtrees beyond `max_nodes`, and return the axes."""
        return tree_plot.plot_tree(self.formula, self._build_legend(LABEL_DIGITS), ax, max_nodes)

    def __str__(self) -> str:
        return format_exact_text(self.formula, self._derived_terminals, self.levels)

    def __repr__(self) -> str:
        template = "Dissimilarity({})" if self.feature_names else f"Dissimilarity({{}}, n_features={self.n_features})"
        return format_formula(self.formula, self._build_legend(REPR_DIGITS), MAX_EXPRESSION_LENGTH, template)

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {self.to_latex(max_terms=MAX_NOTEBOOK_TERMS, max_lines=MAX_LINES, unicode=True)}$"

    def __hash__(self) -> int:
        return hash((self.formula, self.n_features, self.feature_names, self.derived))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, dataclass_field.name) for dataclass_field in fields(self))

    def __deepcopy__(self, memo: object) -> Dissimilarity:
        return replace(self)


def _convert_row_to_table(row: Any) -> Any:
    if np.ndim(row) != 1:
        raise ValueError(f"d(u, v) takes two single rows; got shape {np.shape(row)}. For tables, use pairwise.")
    if isinstance(row, np.ndarray):
        return row[None]
    is_series = hasattr(row, "to_frame") and hasattr(row, "iloc")
    return row.to_frame().T if is_series else [row]
