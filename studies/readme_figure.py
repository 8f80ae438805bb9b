"""Draw docs/images/overview.png: Euclidean clusters beside symdis's, on two moons among columns of noise."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import symdis
from symdis.report.charts import apply_plot_style, draw_scatter
from symdis.report.style import MUTED

PATH = Path(__file__).parents[1] / "docs" / "images" / "overview.png"
N_ROWS, N_NOISE = 600, 18


@apply_plot_style()
def main() -> None:
    moons, truth = make_moons(N_ROWS, noise=0.06, random_state=0)
    noise = np.random.default_rng(0).normal(size=(N_ROWS, N_NOISE))
    names = ["length", "mass", *(f"noise {index + 1}" for index in range(N_NOISE))]
    table = pd.DataFrame(np.hstack([moons * [40, 600] + [120, 3_000], noise]), columns=names)
    model = symdis.EvolvedClustering(random_state=0).fit(table)
    euclidean_label = f"Euclidean distance on all {table.shape[1]} columns"
    spectral = SpectralClustering(2, affinity="nearest_neighbors", random_state=0)
    panels = [
        ("k-means", KMeans(2, n_init=10, random_state=0).fit_predict(scale(table)), euclidean_label),
        ("Spectral", spectral.fit_predict(scale(table)), euclidean_label),
        ("symdis", model.labels_, f"${model.dissimilarity_.to_latex(digits=2, width=500)}$"),
    ]

    figure = Figure((10.5, 3.5), layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.09))
    for axes, (title, labels, label) in zip(figure.subplots(1, 3), panels, strict=True):
        draw_scatter(axes, moons, labels, np.unique(labels))
        axes.set_title(title, size=13, weight="bold")
        axes.set_title(f"ARI {adjusted_rand_score(truth, labels):.2f}", loc="right", size=11, color=MUTED)
        axes.set_xlabel(
            label, parse_math=True, size=11, labelpad=8, color=MUTED if label == euclidean_label else "black"
        )
    caption = (
        f"{N_ROWS} generated rows, drawn by length and mass; {N_NOISE} more columns are noise. "
        "The first two methods got standardised columns and the number of clusters."
    )
    figure.supxlabel(caption, size=9, color=MUTED)

    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=160)
    PATH.parent.mkdir(exist_ok=True)
    Image.open(buffer).convert("RGB").quantize(128).save(PATH, optimize=True)
    print(f"{PATH.name}: {PATH.stat().st_size // 1000} kB, {model.dissimilarity_.to_text()}")


if __name__ == "__main__":
    main()
