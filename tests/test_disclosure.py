"""No default output but the labelled table holds a value or level of under five rows, or lets one be computed.

Each reconstruction may use every ordinary row, which is more than a reader of the outputs knows. Set
SYMDIS_DISCLOSURE_EXAMPLES for a longer run.
"""

import base64
import html
import json
import os
import re
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import symdis
from symdis import DissimilarityClustering, EvolvedClustering, ManyViewClustering, report
from symdis.cli.inputs import create_fit_input
from symdis.cli.labels import LabeledBatch
from symdis.cli.output import Printer
from symdis.cli.results import write_results
from symdis.cli.roles import ColumnRoles
from symdis.io.tables import Table
from symdis.prediction.predictor import PredictionMixin
from symdis.report.diagnostics import ModelDiagnostics

EXAMPLE_COUNT = int(os.environ.get("SYMDIS_DISCLOSURE_EXAMPLES", "2"))
MIN_GROUP_SIZE = 5
RELATIVE_TOLERANCE = 0.002  # of a secret's distance from its column's median
DECOY_FACTORS = np.linspace(0.7, 1.3, 20)  # of a secret
MAX_DECOY_MATCH_RATE = 0.25
EXACT_TOLERANCE = 1e-8  # for reconstructions that try so many candidates that a looser match would be chance
CONFIRMATION_FACTORS = (1.37, 1.71, 2.33)
RARE_LEVEL, RARE_DESCRIBED_LEVEL, RARE_TRUE_LABEL = "zq-rare-plan", "zq-rare-ward", "zq-rare-truth"
OUTLIER_INDEX, MINIMUM_INDEX, NONZERO_INDEX, RARE_LEVEL_INDEX, SMALL_CLUSTER_INDEX = 3, 11, 17, 23, 30
NUMBER = re.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?")
EMBEDDED_JSON = re.compile(r'<script type="application/json"[^>]*>(.*?)</script>')
ESTIMATORS = {
    "evolved": lambda n_clusters, **options: EvolvedClustering(n_clusters, generations=2, **options),
    "fixed": lambda n_clusters, **options: DissimilarityClustering(n_clusters=n_clusters, **options),
    "views": lambda n_clusters, **options: ManyViewClustering(n_clusters, generations=2, **options),
}


@dataclass(frozen=True)
class Secret:
    """The mean of `column` over fewer than five rows."""

    name: str
    column: str
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Scenario:
    """A table of three clusters with planted rows. `magnitude` changes the planted values and nothing else."""

    seed: int
    row_count: int
    small_cluster_size: int
    spend_offset: float  # other than 0, it gives the logarithm of `spend` a shift
    magnitude: float

    @cached_property
    def table(self):
        rng = np.random.default_rng(self.seed)
        clusters = rng.choice(3, self.row_count, p=[0.45, 0.33, 0.22])
        table = pd.DataFrame(
            {
                "salary": rng.normal(np.array([4e4, 7e4, 7e4])[clusters], 3e3),
                "balance": rng.normal(np.array([5e4, 9e4, 5e4])[clusters], 4e3),
                "spend": rng.lognormal(np.array([8.0, 9.7, 11.4])[clusters], 0.3),
                "refund": 0.0,
                "plan": rng.choice(["basic", "plus"], self.row_count),
                "ward": np.array(["north", "south", "east"])[clusters],
            }
        ).astype({"plan": object, "ward": object})
        table.loc[OUTLIER_INDEX, ["salary", "balance"]] = self.magnitude * rng.uniform(4e5, 6e5, 2)
        table.loc[MINIMUM_INDEX, "spend"] = table["spend"].min() / (1 + self.magnitude)
        table.loc[NONZERO_INDEX, "refund"] = self.magnitude * rng.uniform(2e6, 3e6)
        table.loc[RARE_LEVEL_INDEX, ["plan", "ward"]] = RARE_LEVEL, RARE_DESCRIBED_LEVEL
        for index in self.small_cluster_indices:
            table.loc[index, ["salary", "balance"]] = rng.normal(self.magnitude * np.array([-2.1e5, 3.3e5]), 2e3)
        table["spend"] += self.spend_offset
        return table.round(2)

    @property
    def small_cluster_indices(self):
        return tuple(range(SMALL_CLUSTER_INDEX, SMALL_CLUSTER_INDEX + self.small_cluster_size))

    @cached_property
    def secrets(self):
        groups = {"outlier": (OUTLIER_INDEX,)}
        if self.small_cluster_size:
            groups["small cluster"] = self.small_cluster_indices
            groups |= {f"row {index}": (index,) for index in self.small_cluster_indices}
        return [
            Secret("minimum", "spend", (MINIMUM_INDEX,)),
            Secret("only non-zero value", "refund", (NONZERO_INDEX,)),
            *(Secret(name, column, indices) for name, indices in groups.items() for column in ("salary", "balance")),
        ]

    def get_value(self, secret):
        return self.table[secret.column].iloc[list(secret.indices)].mean()

    def get_tolerance(self, secret):
        column, value = self.table[secret.column], self.get_value(secret)
        # The minimum of a skewed column is near other rows, however far it is from the median.
        reference = column.nsmallest(MIN_GROUP_SIZE).max() if secret.name == "minimum" else column.median()
        return RELATIVE_TOLERANCE * abs(value - reference)


def unpack_arrays(document):
    """Yield every numeric array in a parsed model.json."""
    if isinstance(document, dict) and document.get("type") == "array" and np.dtype(document["dtype"]).kind in "fiu":
        if "packed" in document:
            values = np.frombuffer(zlib.decompress(base64.b64decode(document["packed"])), document["dtype"])
        else:
            values = [value["value"] if isinstance(value, dict) else value for value in document["values"]]
        yield np.array(values, dtype=float).reshape(document["shape"])
    elif isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document:
            yield from unpack_arrays(child)


class Outputs:
    """The default outputs of a model that is fitted on `table`."""

    def __init__(self, estimator_name, n_clusters, table, **parameters):
        model = ESTIMATORS[estimator_name](n_clusters, exclude=["ward"], random_state=0, **parameters).fit(table)
        with TemporaryDirectory() as directory:
            model.save(path := Path(directory, "model.json"))
            self.model, stored = symdis.load(path), path.read_text("utf-8")
        self.arrays = list(unpack_arrays(json.loads(stored)))
        self.page = report.html(
            model, table, describe=["ward"], truth=table["ward"].replace(RARE_DESCRIBED_LEVEL, RARE_TRUE_LABEL)
        )
        markup = self.page.partition("<script>")[0]  # the scripts that end the page are the same for every table
        self.chart_data = [json.loads(text) for text in EMBEDDED_JSON.findall(markup)]
        self.texts = {
            "model.json": re.sub(r'"packed":"[^"]*"', "", stored) + str([array.tolist() for array in self.arrays]),
            "report.html": html.unescape(re.sub(r"<[^>]*>", " ", EMBEDDED_JSON.sub("", markup))),
            "JSON in report.html": str(self.chart_data),
        }
        if isinstance(model, PredictionMixin):
            self.texts |= {"describe": model.describe().to_csv(sep=" "), "centres": model.centres().to_csv(sep=" ")}
            self.texts |= {"formula.py": model.to_python(), "SQL": model.to_sql("customers")}
            self.texts["formula.tex"] = model.dissimilarity_.to_latex(standalone=True)
        if estimator_name == "views":
            self.texts["front.csv"] = model.front_.to_frame().to_csv(sep=" ")
        if estimator_name != "fixed":  # which no command fits
            fit_input = create_fit_input(Table.from_frame(table), "table.csv", ColumnRoles())
            batch = LabeledBatch(fit_input.rows, pd.DataFrame({"cluster": model.labels_}), None)
            summary = write_results(model, fit_input, [batch], None, Printer(quiet=True), report=False)
            self.texts |= {"summary": "\n".join(summary.lines), "--json": str(summary.json_fields)}

    @cached_property
    def numbers(self):
        """The sorted absolute values of the numbers in each output."""
        return {
            name: np.unique([float(number.replace(",", "")) for number in NUMBER.findall(text)])
            for name, text in self.texts.items()
        }

    @property
    def partitions(self):
        """The loaded model and its alternatives, if they have centres."""
        models = [self.model, *getattr(self.model, "alternative_models_", {}).values()]
        return [model for model in models if isinstance(model, PredictionMixin)]

    def find_interval(self, first_bound, second_bound):
        """Return the names of the outputs that hold a number between the two bounds, ignoring signs."""
        low, high = sorted([abs(first_bound), abs(second_bound)])
        return [name for name, numbers in self.numbers.items() if ((low <= numbers) & (numbers <= high)).any()]


def find_rare_levels(outputs, scenario):
    for level in RARE_LEVEL, RARE_DESCRIBED_LEVEL, RARE_TRUE_LABEL:
        yield from (f"{level} in {name}" for name, text in outputs.texts.items() if level in text)


def find_values(outputs, scenario):
    for secret in scenario.secrets:
        value, tolerance = scenario.get_value(secret), scenario.get_tolerance(secret)
        yield from (f"{secret} in {name}" for name in outputs.find_interval(value - tolerance, value + tolerance))


def invert_shifts(outputs, scenario):
    """Add and subtract any two numbers, such as a logarithm's floor and shift."""
    for name, numbers in outputs.numbers.items():
        terms = numbers[(numbers > 1) & (numbers < 1e9)]  # so that neither term absorbs the other
        signed = np.concatenate([-terms[::-1], terms, [np.inf]])
        for secret in scenario.secrets:
            value = scenario.get_value(secret)
            tolerance, complements = EXACT_TOLERANCE * abs(value), value - signed[:-1]
            if (signed[np.searchsorted(signed, complements - tolerance)] <= complements + tolerance).any():
                yield f"{secret} in {name}"


def invert_column_statistics(outputs, scenario):
    """Solve a mean, scale, weight or Gini mean difference for the one value that is unknown."""
    statistics = {
        "mean": np.mean,
        "standard deviation": np.std,
        "range": np.ptp,
        "Gini mean difference": lambda values: np.abs(values - values[:, None]).mean(),
    }
    for secret in scenario.secrets:
        if len(secret.indices) > 1 or secret.name.startswith("row"):
            continue
        column = scenario.table[secret.column].to_numpy()
        change = scenario.get_tolerance(secret) * np.isin(np.arange(len(column)), secret.indices)
        for statistic_name, statistic in statistics.items():
            bounds = np.array([statistic(column - change), statistic(column + change)])
            for power in 1, -1, 2, -2:
                yield from (
                    f"{secret} from {statistic_name}^{power} in {name}"
                    for name in outputs.find_interval(*bounds**power)
                )


def subtract_known_rows(outputs, scenario):
    """Compute size × centre minus the cluster's other rows. In a nearly constant column, those are no secret."""
    for model in outputs.partitions:
        labels, centres = model.predict(scenario.table), model.centres()
        for secret in scenario.secrets:
            cluster = labels[secret.indices[0]]
            if cluster >= 0 and secret.column in centres and len(secret.indices) == 1:
                members = scenario.table[secret.column][labels == cluster]
                estimate = len(members) * centres.loc[cluster, secret.column] - members.drop(list(secret.indices)).sum()
                if abs(estimate - scenario.get_value(secret)) <= scenario.get_tolerance(secret):
                    yield f"{secret} from centres"


def compute_coordinates(model, table):
    return model.dissimilarity_.coordinates(model.schema_.encode(table))


def generate_outlying_groups(scenario, coordinates):
    """Yield each planted group's name, size, coordinate sums and deviations, which are NaN where it is no outlier."""
    low, median, high = np.nanquantile(coordinates, [0.1, 0.5, 0.9], axis=0)
    for name, indices in {secret.name: list(secret.indices) for secret in scenario.secrets}.items():
        deviations = np.abs(coordinates[indices].mean(axis=0) - median)
        yield (
            name,
            len(indices),
            coordinates[indices].sum(axis=0),
            np.where(deviations > 2 * (high - low), deviations, np.nan),
        )


def subtract_stored_means(outputs, scenario):
    """Compute size × mean − size × mean over the centres and points of all stored partitions."""
    for model in outputs.partitions:
        coordinates = compute_coordinates(model, scenario.table)
        classifier = model.classifier_
        sums = []  # (row count, sum of coordinates)
        for cluster in model.clusters_:
            sizes, points = (
                classifier.sizes[classifier.labels == cluster],
                classifier.points[classifier.labels == cluster],
            )
            sums.append((sizes.sum(), sizes @ points))
        for other in outputs.partitions:
            centres = other.centres().reindex(columns=scenario.table.columns)
            sizes = other.describe()["size"].to_numpy()
            sums += zip(sizes, sizes[:, None] * compute_coordinates(model, centres), strict=True)
        sums += [(first[0] + second[0], first[1] + second[1]) for first, second in combinations(sums, 2)]
        counts, totals = map(np.array, zip(*sums, strict=True))
        for name, size, expected, deviations in generate_outlying_groups(scenario, coordinates):
            larger, smaller = np.nonzero(counts[:, None] - counts == size)
            candidates = totals[larger] - totals[smaller]
            # Among thousands of differences, a match tells nothing if false values are matched too.
            is_match, *decoy_matches = (
                has_match(candidates, factor * expected, size * deviations) for factor in (1, *DECOY_FACTORS)
            )
            if is_match and np.mean(decoy_matches) < MAX_DECOY_MATCH_RATE:
                yield name


def has_match(candidates, expected, deviations):
    """Two columns must agree where two are planted."""
    matches = np.count_nonzero(np.abs(candidates - expected) <= RELATIVE_TOLERANCE * deviations, axis=1)
    return (matches >= np.clip(np.count_nonzero(deviations > 0), 1, 2)).any()


def subtract_padding_rows(outputs, scenario):
    """Compute 5 × point minus the ordinary rows with which a small cluster's point was averaged."""
    for model in outputs.partitions:
        coordinates = compute_coordinates(model, scenario.table)
        distances = model.dissimilarity_.pairwise(scenario.table)
        indices_by_name = {secret.name: secret.indices for secret in scenario.secrets}
        for name, size, expected, deviations in generate_outlying_groups(scenario, coordinates):
            indices = indices_by_name[name]
            neighbors = [index for index in np.argsort(distances[indices[0]])[:12] if index not in indices]
            paddings = coordinates[list(combinations(neighbors, MIN_GROUP_SIZE - size))].sum(axis=1)
            estimates = MIN_GROUP_SIZE * model.classifier_.points[:, None] - paddings
            if (np.abs(estimates - expected) <= EXACT_TOLERANCE * deviations).any():
                yield name


def invert_stored_rows(outputs, scenario):
    """Find a stored column that is a rescaled copy of the table's, in any row order."""
    row_count = len(scenario.table)
    for array in outputs.arrays:
        if row_count in array.shape:
            vectors = np.moveaxis(array, array.shape.index(row_count), -1).reshape(-1, row_count)
            for column in "salary", "balance", "spend":
                correlations = pd.DataFrame(np.sort(vectors).T).corrwith(pd.Series(np.sort(scenario.table[column])))
                if (correlations > 1 - 1e-6).any():
                    yield column


def count_embedding_markers(outputs, scenario):
    """An embedding with a marker for each row is a linear image of the table."""
    maps = [markers for partition in outputs.chart_data[-1] for markers in partition["maps"]]
    assert maps, "The embedding's markers were not found in the page."
    if any(len(markers["x"]) > len(scenario.table) / MIN_GROUP_SIZE or markers["names"] for markers in maps):
        yield "more markers than groups of five rows"


RECONSTRUCTIONS = [
    find_rare_levels,
    find_values,
    invert_shifts,
    invert_column_statistics,
    subtract_known_rows,
    subtract_stored_means,
    subtract_padding_rows,
    invert_stored_rows,
    count_embedding_markers,
]


def find_disclosures(estimator_name, n_clusters, scenario):
    outputs = Outputs(estimator_name, n_clusters, scenario.table)
    return {
        f"{reconstruct.__name__}: {finding}"
        for reconstruct in RECONSTRUCTIONS
        for finding in reconstruct(outputs, scenario)
    }


def find_confirmed_disclosures(estimator_name, n_clusters, scenario):
    """A match by chance does not follow the planted values when they change."""
    findings = find_disclosures(estimator_name, n_clusters, scenario)
    for factor in CONFIRMATION_FACTORS:
        if findings:
            rescaled = replace(scenario, magnitude=factor * scenario.magnitude)
            findings &= find_disclosures(estimator_name, n_clusters, rescaled)
    return sorted(findings)


@pytest.fixture(scope="module", autouse=True)
def _skip_resampling():
    """Resampling takes most of a report's time, and yields only agreements between partitions."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelDiagnostics, "stability", None)
        yield


SCENARIOS = st.builds(
    Scenario,
    seed=st.integers(0, 10_000),
    row_count=st.integers(60, 300),
    small_cluster_size=st.sampled_from([0, 2, 3]),
    spend_offset=st.sampled_from([0.0, 1e6]),
    magnitude=st.floats(1, 4),
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_clusters", [None, 5])
@pytest.mark.parametrize("estimator_name", ESTIMATORS)
@settings(max_examples=EXAMPLE_COUNT, derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate])
@example(scenario=Scenario(seed=1, row_count=150, small_cluster_size=3, spend_offset=1e6, magnitude=1.5))
@given(scenario=SCENARIOS)
def test_planted_values_cannot_be_found_or_computed(estimator_name, n_clusters, scenario):
    findings = find_confirmed_disclosures(estimator_name, n_clusters, scenario)
    assert not findings, "\n".join(findings)


@pytest.mark.filterwarnings("ignore")
def test_the_reconstructions_succeed_on_a_model_that_was_asked_to_keep_its_rows():
    scenario = Scenario(seed=1, row_count=150, small_cluster_size=3, spend_offset=0.0, magnitude=1.5)
    outputs = Outputs("fixed", 3, scenario.table, clusterer="agglomerative")
    assert {f"{secret} in model.json" for secret in scenario.secrets if len(secret.indices) == 1} <= {
        *find_values(outputs, scenario)
    }
    assert "salary" in invert_stored_rows(outputs, scenario)
