"""Table III of Andersen, Lensen and Xue: four sets × four clusterers × six measures, beside the printed figures.

The measures are the paper's GP, its four fixed measures, the cosine of the unscaled columns, and the GP under
symdis's default fitness. Each is given the true number of clusters, as far as its clusterer takes one. Then come
the default EvolvedClustering, with and without that number, and the paper's tree statistics for ours.
"""

import common
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, minmax_scale

from symdis import Dissimilarity, DissimilarityClustering, EvolvedClustering, datasets
from symdis.ensemble.silhouette import Silhouette
from symdis.formula.nodes import Constant, Difference
from symdis.formula.norms import match_weighted_term
from symdis.study import Method, markdown

CLUSTERERS = ["kmeans", "hdbscan", "agglomerative", "graph"]
FIXED = ["euclidean", "cosine", "manhattan", "chebyshev"]
METHOD_GROUPS = {
    "paper": ["paper GP"],
    "fixed": FIXED,
    "raw": ["raw cosine"],
    "default": ["default fitness"],
    "auto": [],
}
DEFAULT_METHODS = {
    "given the count": Method(EvolvedClustering(), true_k="n_clusters"),
    "without it": EvolvedClustering(),
}

# Means of 30 runs as the paper prints them: (ARI, silhouette) for each of CLUSTERERS.
PUBLISHED_RESULTS = {
    "10d10c": {
        "paper GP": [(0.8952, 0.7489), (0.9315, 0.8206), (0.9523, 0.7519), (0.9035, 0.7923)],
        "euclidean": [(0.8402, 0.605), (0.9413, 0.809), (0.8616, 0.428), (0.9437, 0.807)],
        "cosine": [(0.8348, 0.556), (0.6965, 0.803), (0.01493, -0.428), (0.7812, 0.705)],
        "manhattan": [(0.8370, 0.6069), (0.9432, 0.808), (0.8973, 0.484), (0.9437, 0.807)],
        "chebyshev": [(0.8306, 0.585), (0.9076, 0.820), (0.7821, 0.304), (0.9437, 0.807)],
    },
    "20d20c": {
        "paper GP": [(0.9682, 0.7377), (0.9914, 0.7858), (0.4855, 0.1392), (0.9351, 0.7519)],
        "euclidean": [(0.8854, 0.613), (1.0, 0.783), (1.0, 0.783), (1.0, 0.783)],
        "cosine": [(0.9587, 0.700), (0.8748, 0.833), (0.6175, 0.299), (0.6143, 0.401)],
        "manhattan": [(0.8859, 0.613), (1.0, 0.783), (1.0, 0.783), (1.0, 0.783)],
        "chebyshev": [(0.8824, 0.600), (0.9778, 0.782), (0.9624, 0.552), (1.0, 0.783)],
    },
    "50d10c": {
        "paper GP": [(0.2040, 0.5983), (0.0003, 0.6559), (0.0901, 0.3988), (0.0021, 0.5870)],
        "euclidean": [(0.3958, 0.5671), (0.5886, 0.4521), (0.4455, 0.4807), (0.9985, 0.4255)],
        "cosine": [(0.7186, 0.3227), (0.5415, 0.6989), (0.1458, -0.3388), (0.0, np.nan)],
        "manhattan": [(0.4039, 0.5683), (0.5976, 0.3631), (0.2675, 0.4511), (1.0, 0.4425)],
        "chebyshev": [(0.4604, 0.5170), (0.4407, 0.4612), (0.3659, 0.2912), (0.5044, -0.0313)],
    },
    "100d10c": {
        "paper GP": [(0.2439, 0.6100), (0.0005, 0.6768), (0.0817, 0.4137), (0.0011, 0.6508)],
        "euclidean": [(0.4769, 0.5904), (0.8668, 0.4450), (0.2043, 0.3012), (0.9869, 0.5807)],
        "cosine": [(0.8162, 0.3765), (0.8133, 0.5465), (0.3072, -0.1896), (0.8428, 0.4004)],
        "manhattan": [(0.4703, 0.5862), (0.8652, 0.4536), (0.2013, 0.3006), (1.0, 0.5731)],
        "chebyshev": [(0.5221, 0.6070), (0.7777, 0.4336), (0.1787, 0.2923), (0.6539, 0.3414)],
    },
}


def create_estimator(metric, clusterer):
    if metric == "paper GP":
        return EvolvedClustering.paper(clusterer=clusterer)  # scales to [0, 1] by itself
    if metric == "default fitness":
        return EvolvedClustering(clusterer=clusterer)
    if metric == "raw cosine":
        return DissimilarityClustering("cosine", clusterer=clusterer, n_starts=1)
    return make_pipeline(MinMaxScaler(), DissimilarityClustering(metric, clusterer=clusterer, n_starts=1))


def compute_paper_silhouette(run):
    """Return the silhouette under squared Euclidean distance on columns scaled to [0, 1]. One cluster has none."""
    score = Silhouette(minmax_scale(run.data.X)).score(run.labels)
    return score if np.isfinite(score) else None


def build_cell_table(result):
    """Return the measured and the published means, for each set, measure and clusterer."""
    ari = result.summary("ari")
    table = pd.DataFrame({"ARI": ari["mean"], "silhouette": result.summary("silhouette")["mean"], "seeds": ari["runs"]})
    keys = [(name, *method.split("/")) for name, method in table.index]
    table[["printed ARI", "printed silhouette"]] = [
        PUBLISHED_RESULTS[name][metric][CLUSTERERS.index(clusterer)]
        if metric in PUBLISHED_RESULTS[name]
        else (np.nan, np.nan)
        for name, metric, clusterer in keys
    ]
    return table.set_axis(pd.MultiIndex.from_tuples(keys, names=["set", "measure", "clusterer"]))


def format_comparison(table, score):
    """Return a row for each set and measure, a column for each clusterer, and the printed figure in brackets."""
    measured = table[score].map("{:z.3f}".format, na_action="ignore").astype(object).fillna("–")
    published = table[f"printed {score}"].map(" ({:z.3f})".format, na_action="ignore").astype(object).fillna("")
    seeds = table["seeds"].groupby(["set", "measure"], sort=False).agg(format_range)
    wide = (measured.astype(str) + published.astype(str)).unstack().reindex(seeds.index)
    return wide[table.index.unique("clusterer")].assign(seeds=seeds)


def summarize_cells(table):
    """Return means over the cells that have been run, and over the same cells of the paper."""
    finished = table[table["seeds"] > 0].groupby("measure", sort=False)
    return (
        finished[["ARI", "printed ARI"]]
        .mean()
        .assign(build_cell_table=finished.size(), seeds=finished["seeds"].agg(format_range))
    )


def compute_tree_statistics(text, X):
    """Return counts for the fitted tree, without the factors that put its differences into the columns' own units."""
    d, scales = Dissimilarity.parse(text, X.shape[1]), 1 / np.ptp(X, axis=0)
    nodes = list(d.formula.walk())
    terms = filter(None, (match_weighted_term(node) for node in nodes if node.args))
    n_scales = sum(np.isclose(abs(weight), scales[column]) for column, weight in terms)
    uses = np.bincount([node.index for node in nodes if isinstance(node, Difference)])
    return {
        "nodes": d.formula.size - 2 * n_scales,
        "constants": sum(isinstance(node, Constant) for node in nodes) - n_scales,
        "differences": uses.sum(),
        "columns used": np.count_nonzero(uses),
        "most uses of one": uses.max(),
    }


def summarize_trees(runs, X):
    """Return a row for each run's tree, the fittest first."""
    runs = runs.set_index("seed").sort_values("silhouette", ascending=False)
    statistics = pd.DataFrame([compute_tree_statistics(text, X) for text in runs["formula"]], runs.index)
    return runs[["silhouette", "ari"]].join(statistics)


def format_range(counts):
    return str(counts.min()) if counts.min() == counts.max() else f"{counts.min()} to {counts.max()}"


def main():
    parser = common.create_parser(__doc__, name="gp_paper", sets=datasets.names("paper"), seeds=5)
    parser.add_argument(
        "--kinds", nargs="+", choices=list(METHOD_GROUPS), default=list(METHOD_GROUPS), help="default: all"
    )
    parser.add_argument("--clusterers", nargs="+", choices=CLUSTERERS, default=CLUSTERERS, help="default: all")
    arguments = parser.parse_args()
    methods = {
        f"{metric}/{clusterer}": Method(create_estimator(metric, clusterer), true_k="n_clusters")
        for group in arguments.kinds
        for metric in METHOD_GROUPS[group]
        for clusterer in arguments.clusterers
    }
    sets, measures = common.load_benchmarks(arguments.sets), {"silhouette": compute_paper_silhouette}
    if methods:
        result = common.run_study(arguments, sets, methods, measures)
        table = build_cell_table(result)
        for score in ("ARI", "silhouette"):
            print(f"### Mean {score}, with the paper's in brackets\n\n{markdown(format_comparison(table, score))}\n")
        print(f"### Mean ARI over the cells\n\n{markdown(summarize_cells(table))}\n")
        runs = result.runs.dropna(subset="formula").query("dataset == '20d20c' and method == 'paper GP/kmeans'")
        if len(runs):
            print(f"### The trees for k-means on 20d20c\n\n{markdown(summarize_trees(runs, sets['20d20c'][0]))}\n")
    if "auto" in arguments.kinds:
        result = common.run_study(arguments, sets, DEFAULT_METHODS, measures)
        print(f"### The default EvolvedClustering\n\n{result.to_markdown()}")


if __name__ == "__main__":
    main()
