"""The text, LaTeX, MathML and tree plot of a formula."""

import math
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from symdis import Dissimilarity
from symdis.formula.features import Axis, Group, Log, Share, Unit, Value
from symdis.formula.norms import build_euclidean_norm

LEVEL_FORMULA = Dissimilarity.parse(
    r'd1 + d[level(x0, "\\input{x} <b>&$ \"\"\"\nraise SystemExit")]', feature_names=["kind", "hour"], cyclic={1: 24}
)


def build_axis_distance(names, n_axes, relative_type=None):
    """Return a Euclidean distance over axes of log shares, each wrapped in `relative_type` if it is passed."""
    n_columns = len(names)
    counts = Group(list(map(Value, range(n_columns))))
    logs = Group([Log(Share(counts, index), 0.01, 0.01) for index in range(n_columns)])
    axes = Group([Axis(logs, weights) for weights in np.random.default_rng(0).normal(size=(n_axes, n_columns))])
    derived = axes.features if relative_type is None else [relative_type(axes, index) for index in range(n_axes)]
    norm = build_euclidean_norm({n_columns + index: 1 / (2 + index) for index in range(n_axes)})
    return Dissimilarity(norm, n_columns, names, derived=derived)


def test_long_sum_is_truncated_except_in_a_standalone_document(wide):
    assert "4,900 more terms" in wide.to_latex()
    assert "4,900 more terms" in wide.to_mathml()
    assert wide.to_latex(standalone=True).count("gene") == 5000


def test_latex_of_a_weighted_euclidean_distance():
    d = Dissimilarity(build_euclidean_norm({0: 0.52149, 1: 1, 2: 3e-7}), 3, ("age", "a_b", "c"))
    assert d.to_latex(digits=2) == (
        r"d(x, y) = \sqrt{\left(0.52\,\Delta_{\text{age}}\right)^2 + \Delta_{\text{a}\_\text{b}}^2"
        r" + \left(3 \times 10^{-7}\,\Delta_{\text{c}}\right)^2}"
    )
    assert d.to_latex(width=20).count(r"\\") == 2
    with pytest.raises(ValueError, match="digits must be an integer of at least 1; got 0"):
        d.to_latex(digits=0)


def test_latex_notes_protected_division_only_if_the_denominator_can_be_zero():
    assert "a/0 = 1" in Dissimilarity.parse("d0/d1").to_latex()
    assert Dissimilarity.parse("d0/(1 + d1)").to_latex() == r"d(x, y) = \frac{\Delta_{0}}{1 + \Delta_{1}}"
    assert r"\left|" in Dissimilarity.parse("sqrt(d0 - d1)").to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(awkward, random_formula, tmp_path):
    code_point_starts = (*range(0, 0x400, 16), 0x2010, 0x2030)
    names = tuple("".join(map(chr, range(start, start + 16))) for start in code_point_starts)
    unicode_formula = Dissimilarity(build_euclidean_norm(dict.fromkeys(range(len(names)), 2)), len(names), names)
    formulas = [
        awkward,
        unicode_formula,
        build_axis_distance(awkward.feature_names, 20, Unit),
        LEVEL_FORMULA,
        *map(random_formula, range(60)),
    ]
    snippets = "\n".join(rf"\[{d.to_latex()}\]" for d in formulas)
    document = awkward.to_latex(standalone=True).replace(r"\end{document}", snippets + "\n" + r"\end{document}")
    (tmp_path / "formula.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "formula.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout[-1500:]


def convert_mathml_to_text(element):
    """Translate presentation MathML to the grammar of formulas."""
    tag = element.tag.partition("}")[2]
    if tag == "mtable":
        (if_true, condition), (if_false, _) = ([convert_mathml_to_text(cell) for cell in row] for row in element)
        return f"if_nonneg({condition.removeprefix('if').removesuffix('≥0')}, {if_true}, {if_false})"
    children = [convert_mathml_to_text(child) for child in element]
    if children[:1] == ["|"]:
        return f"abs({''.join(children[1:-1])})"
    match tag:
        case "msup":
            return f"1e{children[1]}" if children[0] == "10" else f"square({children[0]})"
        case "msqrt":
            return f"sqrt({''.join(children)})"
        case "mfrac":
            return f"(({children[0]})/({children[1]}))"
        case "mspace":
            is_indentation = element.get("width") == "1.5em"
            return "" if is_indentation else "*"
    text = (element.text or "").strip() + "".join(children)
    return text.translate(str.maketrans("−⋅Δ", "-*d", "{")).replace("×1e", "e")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6), width=st.integers(10, 90))
def test_mathml_parses_back_to_an_equivalent_formula(seed, width, random_formula):
    d = random_formula(seed)
    equations = {}
    for row in ElementTree.fromstring(d.to_mathml(digits=17, width=width))[0]:
        left_side, right_side = map(convert_mathml_to_text, row)
        if left_side:
            symbol = left_side
            equations[symbol] = ""
        if not right_side.startswith("where"):
            equations[symbol] += right_side.removeprefix("=")
    text = equations["d(x,y)"]
    while re.search(r"f\d", text):
        text = re.sub(r"f\d+", lambda match: f"({equations[match[0]]})", text)
    X = np.random.default_rng(0).random((6, 3))
    pairs = np.triu_indices(6, 1)
    np.testing.assert_allclose(Dissimilarity.parse(text, 3).pairwise(X)[pairs], d.pairwise(X)[pairs], atol=1e-7)


def test_mathml_escapes_column_names(awkward):
    root = ElementTree.fromstring(awkward.to_mathml())
    texts = [element.text for element in root.iter() if element.tag.endswith("mtext")]
    assert {"<script>x</script>", "50%_#&{x}", "E #2", "E #7"} <= set(texts)
    assert len(set(texts)) == awkward.n_features


@pytest.mark.filterwarnings("ignore:Glyph")
def test_tree_plot_labels_nodes_and_summarizes_long_sums(wide, tmp_path):
    d = Dissimilarity.parse("d0 + 2.5*d1", feature_names=["$\\cost$", "b"])
    ax = d.plot_tree(Figure().subplots())
    assert sorted(text.get_text() for text in ax.texts) == ["+", "2.5", "×", "Δ $\\cost$", "Δ b"]
    ax.figure.savefig(tmp_path / "tree.png")
    assert "… 4,988 more" in [text.get_text() for text in wide.plot_tree(Figure().subplots()).texts]


def test_axis_members_are_ordered_by_influence():
    members = Group([Log(Value(index), 1, 1) for index in range(40)], spreads=[1, 100, *[1] * 38])
    axis = Axis(members, [2, -0.5, 3, *[0.1] * 36, 0], offset=9)
    d = Dissimilarity(build_euclidean_norm({40: 1}), 40, [f"c{index}" for index in range(40)], derived=[axis])
    assert d.to_text() == (
        "d[axis 1]\nwhere axis 1 = -0.5*log(c1 + 1) + 3*log(c2 + 1) + 2*log(c0 + 1) + 0.1*log(c3 + 1) + ... (35 more)"
    )
    assert r"\text{where axis 1} &=  - 0.5\,\text{log(c1 + 1)} + 3\,\text{log(c2 + 1)}" in d.to_latex()
    assert d.to_text(max_length=None).count("log") == d.to_mathml(max_terms=None).count("log") == 39
    assert any("axis 1 = -0.5*log" in text.get_text() for text in d.plot_tree(Figure().subplots()).texts)


def test_run_of_axis_terms_is_abridged():
    lines = build_axis_distance(tuple("abcdef"), 20).to_text().splitlines()
    assert lines[0] == "sqrt(square(0.5*d[axis 1]) + square(0.333*d[axis 2]) + ... + square(0.0476*d[axis 20]))"
    assert [line.strip() for line in lines[-2:]] == [
        "... and 11 more axes",
        "share(v) = v / total of a, b, ..., f (6 in all)",
    ]


def test_every_default_display_fits_in_twelve_lines(wide, awkward, random_formula):
    long_names = tuple(f"{index} {'long name ' * 9}" for index in range(300))
    shares_text = " + ".join(f"d[share(group([x{index}, x{index + 1}]), 0)]/d0" for index in range(50))
    nested_formula = Dissimilarity.parse("abs(d0/d2 - " * 49 + "d1" + ")" * 49, feature_names=long_names)
    formulas = [
        wide,
        awkward,
        nested_formula,
        Dissimilarity.parse(shares_text, feature_names=long_names, cyclic={99: 7}),
    ]
    formulas += [
        build_axis_distance(long_names, n_axes, relative_type)
        for n_axes in (1, 4, 9, 50)
        for relative_type in (None, Unit)
    ]
    for d in [*formulas, *map(random_formula, range(40))]:
        for text in (d.to_text(), repr(d)):
            assert sum(math.ceil(len(line) / 100) for line in text.splitlines()) <= 12, text
        assert d._repr_latex_().count("\\\\\n") < 12


def test_levels_are_escaped(exported):
    assert "<b>&$" in "".join(ElementTree.fromstring(LEVEL_FORMULA.to_mathml()).itertext())
    assert "hour after 24" in LEVEL_FORMULA.to_text()
    assert exported(LEVEL_FORMULA)([[LEVEL_FORMULA.levels[0][0], 1], ["other", 23]])[0, 1] == 3


@pytest.mark.parametrize("n_axes", [1, 2, 3, 5, 20])
def test_short_axes_wrap_over_the_available_lines(n_axes):
    names = [f"a rather long column name {index}" for index in range(6)]
    members = Group(list(map(Value, range(6))))
    axes = [Axis(members, [6 + index, 5, -4, 3, 2, 1]) for index in range(n_axes)]
    d = Dissimilarity(build_euclidean_norm(dict.fromkeys(range(6, 6 + n_axes), 1)), 6, names, derived=axes)
    text = d.to_text()
    assert len(text.splitlines()) <= 12
    assert max(map(len, text.splitlines()[1:])) <= 100
    assert ("more)" in text) == (n_axes > 3)
    if n_axes <= 3:
        assert text.count(" - 4*a rather") == text.count(" + 2*a rather") == n_axes
        assert d.to_latex().count(r"+ 2\,") == n_axes
