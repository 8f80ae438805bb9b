"""Plot a formula's tree. The root is on the left and each leaf has its own row, so that long labels fit."""

from collections import deque
from dataclasses import dataclass, field

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from symdis.export.legend import Legend
from symdis.export.text import LINE_WIDTH, MAX_LINES, format_definitions
from symdis.formula.nodes import Constant, Difference, Formula

MAX_CHILDREN = 12  # further operands are summarized in one node

# The x axis is in characters and the y axis in rows.
INCHES_PER_CHARACTER = 0.085
INCHES_PER_ROW = 0.3
MARGIN = 2
LEVEL_SPACING = 7  # between the end of a label and its children
JUNCTION_OFFSET = 1.5  # between the end of a label and the point where its edges branch

OPERATOR_COLOR = "#dbe7f5"
TERMINAL_COLOR = "#fde7c8"
CONSTANT_COLOR = "#eeeeee"
OMITTED_COLOR = "#ffffff"
EDGE_COLOR = "#8893a0"
EDGE_LABEL_COLOR = "#56606b"

_OPERATOR_LABELS = {"*": "×", "/": "÷", "-": "−", "if_nonneg": "if ≥ 0"}
_CONDITIONAL_EDGE_LABELS = ("test", "then", "else")


@dataclass
class _PlotNode:
    label: str
    color: str
    children: list[_PlotNode] = field(default_factory=list)
    x: float = 0.0
    y: float = 0.0


def plot_tree(formula: Formula, legend: Legend, ax: Axes | None, max_nodes: int) -> Axes:
    """Draw about `max_nodes` nodes at most on `ax`, or on a new figure that fits the tree, and return the axes."""
    nodes = _build_plot_nodes(formula, legend, max_nodes)
    n_tree_rows = _assign_positions(nodes[0], x=0, first_row=0)
    tree_width = max(node.x + len(node.label) for node in nodes) + 2 * MARGIN
    definitions = format_definitions(legend, max(LINE_WIDTH, int(tree_width)), MAX_LINES)
    n_rows = n_tree_rows + len(definitions)
    width = max([tree_width, *map(len, definitions)])
    if ax is None:
        figure = pyplot.figure(figsize=(width * INCHES_PER_CHARACTER, (n_rows + 0.5) * INCHES_PER_ROW))
        ax = figure.add_axes((0, 0, 1, 1))
    for node in nodes:
        _draw_node(ax, node)
    for row, definition in enumerate(definitions, n_tree_rows):
        ax.text(0, row, definition.strip(), va="center", size=9, parse_math=False, usetex=False)
    ax.set(xlim=(-MARGIN, width - MARGIN), ylim=(n_rows - 0.25, -0.75))
    ax.set_axis_off()
    return ax


def _create_plot_node(node: Formula, legend: Legend) -> _PlotNode:
    if isinstance(node, Difference):
        label = legend.labels.get(node.index)
        return _PlotNode(f"Δ {label}" if label else node.to_text(), TERMINAL_COLOR)
    if isinstance(node, Constant):
        return _PlotNode(legend.format_number(node.value), CONSTANT_COLOR)
    operator_name: str = node.name
    return _PlotNode(_OPERATOR_LABELS.get(operator_name, operator_name), OPERATOR_COLOR)


def _build_plot_nodes(formula: Formula, legend: Legend, max_nodes: int) -> list[_PlotNode]:
    """Return the nodes in breadth-first order, collapsing each subtree that would exceed `max_nodes`."""
    plot_nodes = [_create_plot_node(formula, legend)]
    queue = deque([(formula, plot_nodes[0])])
    while queue:
        node, plot_node = queue.popleft()
        operands = node.args[:MAX_CHILDREN]
        if operands and len(plot_nodes) + len(operands) > max_nodes:
            plot_node.label += f" … ({node.size:,} nodes)"
            plot_node.color = OMITTED_COLOR
            continue
        plot_node.children = [_create_plot_node(operand, legend) for operand in operands]
        queue.extend(zip(operands, plot_node.children, strict=True))
        if len(operands) < len(node.args):
            plot_node.children.append(_PlotNode(f"… {len(node.args) - len(operands):,} more", OMITTED_COLOR))
        plot_nodes += plot_node.children
    return plot_nodes


def _assign_positions(node: _PlotNode, x: float, first_row: int) -> int:
    """Position the subtree of `node` from `first_row` down, and return the next free row."""
    node.x = x
    if not node.children:
        node.y = first_row
        return first_row + 1
    next_row = first_row
    for child in node.children:
        next_row = _assign_positions(child, x + len(node.label) + LEVEL_SPACING, next_row)
    node.y = (node.children[0].y + node.children[-1].y) / 2
    return next_row


def _draw_node(ax: Axes, node: _PlotNode) -> None:
    """Draw the label of `node` and the edges to its children."""
    box = {"boxstyle": "round,pad=0.3", "facecolor": node.color, "edgecolor": EDGE_COLOR}
    ax.text(node.x, node.y, node.label, va="center", size=10, bbox=box, parse_math=False, usetex=False)
    junction_x = node.x + len(node.label) + JUNCTION_OFFSET
    if node.label == _OPERATOR_LABELS["if_nonneg"]:
        for child, edge_label in zip(node.children, _CONDITIONAL_EDGE_LABELS, strict=True):
            ax.text(junction_x + 0.4, child.y - 0.05, edge_label, size=7, color=EDGE_LABEL_COLOR, va="bottom")
    for child in node.children:
        ax.plot([node.x, junction_x, junction_x, child.x], [node.y, node.y, child.y, child.y], color=EDGE_COLOR, lw=1)
