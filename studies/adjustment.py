"""Measure `adjust_for` on generated nuisance effects, and on blood cells from two batches.

Usage: python studies/adjustment.py [--seeds N] [--first-seed S] [--effects NAME ...] [--sites CSV] [--cells PARQUET]

Each generated table is split in two: a default fit sees one half, and is scored on the other. Seeds below 100 were used
to develop the method. `--sites` takes a table with the columns `site` and `truth`. `--cells` takes log-normalized
expression with a column `batch` and the genes CD3D, LYZ and GNLY.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from symdis import EvolvedClustering
from symdis.data.schema import Schema
from symdis.study import markdown

ROW_COUNT = 1_200
MARKER_GENES = ("CD3D", "LYZ", "GNLY")
TIMED_SHAPES = ((300, 8), (2_000, 500), (1_000_000, 10))


def draw_measurements(rng, clusters, column_count=8):
    return rng.normal(0, 2.5, (clusters.max() + 1, column_count))[clusters] + rng.normal(size=(ROW_COUNT, column_count))


def draw_rates(rng, clusters, column_count=80):
    """Return Poisson rates that give about 60% zeros. Each cluster raises a fifth of the columns."""
    is_marker = rng.random((clusters.max() + 1, column_count)) < 0.2
    return rng.lognormal(-1.2, 0.6, column_count) * np.where(is_marker, 7, 1)[clusters]


def draw_batch_effects(rng, batches, scale, column_count):
    return rng.normal(0, scale, (batches.max() + 1, column_count))[batches]


# Each generator returns the values without the effect, the values with it, and any numeric nuisance columns.
def generate_no_effect(rng, clusters, batches):
    values = draw_measurements(rng, clusters)
    return values, values, {}


def generate_additive(rng, clusters, batches):
    values = draw_measurements(rng, clusters)
    return values, values + draw_batch_effects(rng, batches, 4, 8), {}


def generate_multiplicative(rng, clusters, batches):
    values = np.exp(0.3 * draw_measurements(rng, clusters))
    return values, values * np.exp(draw_batch_effects(rng, batches, 1, 8)), {}


def generate_gain_and_offset(rng, clusters, batches):
    values = draw_measurements(rng, clusters)
    gains = np.exp(draw_batch_effects(rng, batches, 0.6, 8))
    return values, values * gains + draw_batch_effects(rng, batches, 4, 8), {}


def generate_numeric(rng, clusters, batches):
    """A curved effect of age, which is correlated with the batch."""
    values, age = draw_measurements(rng, clusters), 8 * batches + rng.uniform(20, 60, ROW_COUNT)
    powers = np.vander((age - age.mean()) / age.std(), 3)[:, :2]
    effects = powers @ rng.normal(0, [[1], [4]], (2, 8)) + draw_batch_effects(rng, batches, 3, 8)
    return values, values + effects, {"age": age}


def generate_counts(rng, clusters, batches):
    rates = draw_rates(rng, clusters)
    return rng.poisson(rates), rng.poisson(rates * np.exp(draw_batch_effects(rng, batches, 0.8, 80))), {}


def generate_log_counts(rng, clusters, batches):
    clean, observed, _ = generate_counts(rng, clusters, batches)
    return np.log1p(clean), np.log1p(observed), {}


def generate_background_counts(rng, clusters, batches):
    rates = draw_rates(rng, clusters)
    return rng.poisson(rates), rng.poisson(rates + draw_batch_effects(rng, batches, 1, 80).clip(0)), {}


def generate_depth_counts(rng, clusters, batches):
    rates, depth = draw_rates(rng, clusters), rng.lognormal(0.3 * batches, 0.5)
    return rng.poisson(rates), rng.poisson(rates * depth[:, None]), {"depth": depth}


def generate_zero_inflated(rng, clusters, batches):
    """Amounts that are 0 unless a row buys the product, at prices that depend on the batch."""
    is_preferred = rng.random((clusters.max() + 1, 24)) < 0.35
    is_bought = rng.random((ROW_COUNT, 24)) < np.where(is_preferred, 0.9, 0.05)[clusters]
    values = is_bought * rng.lognormal(3, 0.3, is_bought.shape)
    return values, values * np.exp(draw_batch_effects(rng, batches, 1, 24)), {}


# The generator, and the odds by which each batch favors one cluster.
EFFECTS = {
    "none": (generate_no_effect, 1),
    "additive": (generate_additive, 1),
    "multiplicative": (generate_multiplicative, 1),
    "gain-and-offset": (generate_gain_and_offset, 1),
    "numeric": (generate_numeric, 1),
    "counts": (generate_counts, 1),
    "log-counts": (generate_log_counts, 1),
    "background-counts": (generate_background_counts, 1),
    "depth-counts": (generate_depth_counts, 1),
    "zero-inflated": (generate_zero_inflated, 1),
    "confounded": (generate_additive, 3),
}


def score_new_rows(table, clusters, **parameters):
    half = len(table) // 2
    model = EvolvedClustering(random_state=0, **parameters).fit(table[:half])
    return adjusted_rand_score(clusters[half:], model.predict(table[half:]))


def measure_effect(name, seed, with_baselines):
    generate, odds = EFFECTS[name]
    rng = np.random.default_rng(seed)
    cluster_count, batch_count = rng.integers(3, 6), rng.integers(2, 5)
    batches = rng.integers(batch_count, size=ROW_COUNT)
    is_favored = rng.random(ROW_COUNT) < (odds - 1) / (odds - 1 + cluster_count)
    clusters = np.where(is_favored, batches % cluster_count, rng.integers(cluster_count, size=ROW_COUNT))
    clean, observed, numeric_columns = generate(rng, clusters, batches)
    clean, observed = (pd.DataFrame(values).add_prefix("v") for values in (clean, observed))
    nuisances = {"batch": np.array(list("abcd"))[batches], **numeric_columns}
    scores = {"adjusted": score_new_rows(observed.assign(**nuisances), clusters, adjust_for=list(nuisances))}
    if with_baselines:
        scores["excluded"] = score_new_rows(observed, clusters)
        scores["centred"] = score_new_rows(observed - observed.groupby(batches).transform("mean"), clusters)
        scores["without the effect"] = score_new_rows(clean, clusters)
    return {"effect": name, **scores}


def report_sites(path):
    table = pd.read_csv(path)
    truth = table.pop("truth")
    for parameter in "exclude", "adjust_for":
        model = EvolvedClustering(random_state=0, **{parameter: ["site"]}).fit(table)
        print(f"{parameter}: {model.n_clusters_} clusters, ARI {adjusted_rand_score(truth, model.labels_):.3f}")


def report_cells(path, seeds):
    """For each marker, report the percentage of cells that express it in its highest cluster, and in the others."""
    table = pd.read_parquet(path)
    records = []
    for parameter, seed in [("exclude", seeds[0]), *(("adjust_for", seed) for seed in seeds)]:
        labels = EvolvedClustering(random_state=seed, **{parameter: ["batch"]}).fit_predict(table)
        record = {"parameter": parameter, "seed": seed, "clusters": labels.max() + 1}
        record["AMI with the batch"] = f"{adjusted_mutual_info_score(table['batch'], labels):.3f}"
        for gene in MARKER_GENES:
            fractions = (table[gene] > 0).groupby(labels).mean()
            remainder = (table[gene] > 0)[labels != fractions.idxmax()].mean()
            record[gene] = f"cluster {fractions.idxmax()}: {fractions.max():.0%} against {remainder:.0%}"
        records.append(record)
    print(markdown(pd.DataFrame(records).set_index("parameter")))


def report_times():
    rng = np.random.default_rng(0)
    for row_count, column_count in TIMED_SHAPES:
        batches, age = rng.integers(4, size=row_count), rng.uniform(20, 80, row_count)
        values = rng.normal(size=(row_count, column_count)) + draw_batch_effects(rng, batches, 2, column_count)
        table = pd.DataFrame(values + age[:, None] / 10).add_prefix("v").assign(batch=batches, age=age)
        for adjust_for in None, ["batch"], ["batch", "age"]:
            start = time.process_time()
            schema = Schema.infer(table, categorical=["batch"], adjust_for=adjust_for)
            inferred = time.process_time()
            schema.encode(table)
            seconds = f"inference {inferred - start:.3f} s, encoding {time.process_time() - inferred:.3f} s"
            print(f"{row_count:,} x {column_count}, adjust_for={adjust_for}: {seconds}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--effects", nargs="*", default=list(EFFECTS), choices=list(EFFECTS), metavar="NAME")
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--sites", metavar="CSV")
    parser.add_argument("--cells", metavar="PARQUET")
    parser.add_argument("--times", action="store_true", help="report the CPU time of the adjustment")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    if arguments.effects:
        records = [measure_effect(name, seed, arguments.baselines) for name in arguments.effects for seed in seeds]
        scores = pd.DataFrame(records).groupby("effect", sort=False)
        print(markdown(scores.mean().assign(**{"adjusted, lowest": scores["adjusted"].min()})))
    if arguments.sites:
        report_sites(arguments.sites)
    if arguments.cells:
        report_cells(arguments.cells, seeds)
    if arguments.times:
        report_times()


if __name__ == "__main__":
    main()
