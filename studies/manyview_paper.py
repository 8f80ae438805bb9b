"""Figure 1 of José-García et al.: kMOEA/D under every set of one to four views, beside three classical methods.

The paper reports the member of the front with the best ARI, which takes the true labels. That figure and the one
chosen without labels are printed apart. Every method is given the true number of clusters. The paper has 31 seeds.
"""

from itertools import combinations

import common
import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from symdis import ManyViewClustering, datasets
from symdis.study import Method, markdown
from symdis.study.significance import apply_holm_correction

GROUPS = ["views-synthetic", "views-real"]
PEERS = {
    "k-means": KMeans(n_init=10),
    "single linkage": AgglomerativeClustering(linkage="single"),
    "Ward": AgglomerativeClustering(linkage="ward"),
}
METRICS = {"E": "euclidean", "ME": "med_euclidean", "C": "cosine", "MC": "med_cosine"}
VIEWS = {
    " + ".join(selected): [METRICS[abbreviation] for abbreviation in selected]
    for view_count in range(1, 5)
    for selected in combinations(METRICS, view_count)
}


def compute_best_front_ari(run):
    """Return the paper's figure. A method without a front has only its one result."""
    partitions = [run.labels] if run.front is None else run.front.labels
    return max(adjusted_rand_score(run.data.y, labels) for labels in partitions)


def format_method_means(runs, measure):
    """Return each method's mean over all sets and seeds. As in the paper, ■ marks the best and □ ties with it.

    The paper does not name its test. Ours is Mann–Whitney against the best, with Holm's correction, at 5%.
    """
    samples = runs.groupby("method", sort=False)[measure]
    means = samples.mean()
    best, others = means.idxmax(), means.index.drop(means.idxmax())
    p_values = [mannwhitneyu(samples.get_group(best), samples.get_group(other)).pvalue for other in others]
    symbols = {best: " ■"} | dict.fromkeys(others[apply_holm_correction(np.nan_to_num(p_values, nan=1)) >= 0.05], " □")
    return pd.Series({name: f"{mean:.3f}{symbols.get(name, '')}" for name, mean in means.items()})


def summarize_groups(result):
    """Return a row for each method, and two columns for each group of sets."""
    columns = {}
    for group in GROUPS:
        runs = result.runs[result.runs["dataset"].isin(datasets.names(group))].dropna(subset="ari")
        for title, measure in (("best by true labels", "best_ari"), ("chosen without labels", "ari")):
            if len(runs):
                columns[f"{group}: {title}"] = format_method_means(runs, measure)
    return pd.DataFrame(columns).assign(seeds=result.summary()["runs"].groupby(level=1).min())


def main():
    arguments = common.create_parser(__doc__, name="manyview_paper", sets=datasets.names(*GROUPS), seeds=5).parse_args()
    estimators = {name: make_pipeline(MinMaxScaler(), peer) for name, peer in PEERS.items()}
    estimators |= {name: ManyViewClustering.paper(views=views) for name, views in VIEWS.items()}
    methods = {name: Method(estimator, true_k="n_clusters") for name, estimator in estimators.items()}
    result = common.run_study(
        arguments, common.load_benchsymbols(arguments.sets), methods, {"best_ari": compute_best_front_ari}
    )
    print(f"### Mean ARI\n\n{markdown(summarize_groups(result))}\n")
    print(f"### Best on the front by the true labels, as in the paper\n\n{result.to_markdown('best_ari')}\n")
    print(f"### Chosen without labels\n\n{result.to_markdown('ari')}")


if __name__ == "__main__":
    main()
