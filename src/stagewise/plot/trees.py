"""One tree, from its root at the top to its leaves."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.data.names import is_integer
from stagewise.explain.cells import read_count
from stagewise.explain.outcome import Fitted, counted, is_forest, score_name
from stagewise.model.model import Model
from stagewise.plot import canvas
from stagewise.plot.inputs import classes_of, fitted, read_round, require_output
from stagewise.plot.questions import question
from stagewise.trees.tree import Tree

_WIDEST = 32  # leaves, that a new figure makes room for
_LETTER_WIDTH, _LINE_HEIGHT, _SMALLEST_FONT = 0.6, 1.25, 5.0  # the first two in font sizes


@dataclass(eq=False)
class _Node:
    leaves: list[int]  # all those below it
    depth: int = 0
    split: int | None = None
    children: tuple["_Node", ...] = ()
    is_open: bool = False  # whether its children are drawn
    x: float = 0.0
    text: str = ""
    colour: int = 0
    strength: float = 0.0


def tree(
    model: Fitted, round: int = 1, *, label: Any = None, member: int = 1, max_leaves: int = 8, ax: Axes | None = None
) -> Axes:
    """The tree of one round, counted from 1. Of a larger one, the splits of most gain that give `max_leaves` ends.

    `label` picks the tree of a class, and `member` that of one of the models that an automatic fit averages.
    """
    own, classes = fitted(model), classes_of(model)
    own.require_trees("plot.tree")
    number, most = read_round(round, len(own.rounds)), read_count(max_leaves, "max_leaves")
    trees, has_all_classes = own.rounds[number - 1], own.rounds[0][0].values.shape[1] > 1
    shows_likeliest = has_all_classes and label is None and classes is not None and len(classes) > 2
    place, words = (None, "") if shows_likeliest else require_output(model, label)
    output = place if len(own.init) > 1 else 0
    found = _members_tree(
        own, [each for each in trees if has_all_classes or each.first_output == output], number, member
    )
    values, meaning = found.values, f"what is added to the {score_name(model)}"
    if is_forest(model) or model._instead_of_sum:  # trees that each make a prediction of their own
        values = own.init + values * (len(own.rounds) if is_forest(model) else 1)
        meaning = f"this tree's {score_name(model)}"
    is_added = values is found.values
    if place == 0 and len(own.init) == 1:
        values = -values if is_added else 1.0 - values
    names = [""] if classes is None or place is not None else [f"{canvas.brief(each, 16)} " for each in classes]
    values = values[:, [place]] if has_all_classes and place is not None else values
    meaning += words + ", without their slopes" * own.linear_leaves
    nodes, centre = _unfold(found, most), 0.0 if is_added or len(names) > 1 else values.mean()
    for node in nodes:
        rows = found.leaf_rows[node.leaves]
        means = rows @ values[node.leaves] / max(rows.sum(), 1)
        at = int(means.argmax())
        if node.is_open and node.split is not None:
            node.text = question(own, found, node.split)
            continue
        folded = [f"{len(rows):,}\N{NO-BREAK SPACE}leaves"] * bool(node.children)
        node.text = "\n".join(
            [names[at] + canvas.amount(means[at], is_added), *folded, counted(int(rows.sum()), "row")]
        )
        node.strength = 0.45 * abs(means[at] - centre) / (np.abs(values - centre).max() or 1.0)
        node.colour = at if len(names) > 1 else int(means[at] > centre)
    ax = canvas.one_axes(ax, n_letters=12 * min(sum(not node.is_open for node in nodes), _WIDEST))
    _draw(ax, found, nodes)
    title = f"Tree of round {number:,}" + f", member {member}" * bool(own.blend)
    canvas.describe(ax, title, f"Leaves: {meaning}" + "\n• gaps and rare labels go this way" * bool(len(found.splits)))
    ax.xaxis.label.set_fontsize("small")
    return ax


def _members_tree(model: Model, trees: list[Tree], number: int, member: Any) -> Tree:
    blend = model.blend
    growing = [at for at, each in enumerate(blend.members, 1) if each.n_rounds >= number] if blend else [1]
    if not is_integer(member) or member not in growing:
        raise ValueError(f"member={member!r}, but the members that have a round {number:,} are {growing}.")
    return trees[growing.index(member)]


def _unfold(tree: Tree, max_leaves: int) -> list[_Node]:
    """The nodes to draw, parents first, each with its place."""
    root = _Node([0])
    holders, parents = [root], []
    for index, leaf in enumerate(tree.splits["leaf"].tolist()):
        parents.append(node := holders[leaf])
        node.split, node.children = index, (_Node([leaf], node.depth + 1), _Node([index + 1], node.depth + 1))
        holders[leaf] = node.children[0]
        holders.append(node.children[1])
    for node in reversed(parents):
        node.leaves = node.children[0].leaves + node.children[1].leaves
    ends, opened = [root], list[_Node]()
    while len(ends) < max_leaves and (forks := [node for node in ends if node.children]):
        opened.append(best := max(forks, key=lambda node: tree.splits["gain"][node.split]))
        best.is_open, at = True, ends.index(best)
        ends[at : at + 1] = best.children
    for at, node in enumerate(ends):
        node.x = at + 0.5
    for node in reversed(opened):
        node.x = (node.children[0].x + node.children[1].x) / 2
    return opened + ends


def _draw(ax: Axes, tree: Tree, nodes: list[_Node]) -> None:
    width, height = sum(not node.is_open for node in nodes), max(node.depth for node in nodes) + 1
    size, lines = _fit_texts(ax, nodes, width, height)
    written: dict[str, Any] = {"ha": "center", "va": "center", **canvas.LITERAL}
    edge = canvas.tint(ax, canvas.ink(), 0.5)
    for node, own in zip(nodes, lines, strict=True):
        box = {
            "boxstyle": "round,pad=0.3",
            "fc": canvas.tint(ax, canvas.colour(node.colour), node.strength),
            "ec": edge,
        }
        box["linestyle"] = "--" if node.children and not node.is_open else "-"
        ax.text(node.x, node.depth, "\n".join(own), fontsize=size, bbox=box, zorder=4, **written).set_in_layout(False)
        for child, answer in zip(node.children if node.is_open else (), ("yes", "no"), strict=False):
            ax.plot([node.x, child.x], [node.depth, child.depth], color=edge, linewidth=0.9)
            answer += " •" * (bool(tree.splits["zero_left"][node.split]) == (answer == "yes"))
            behind = {"boxstyle": "square,pad=0.05", "fc": canvas.paper(ax), "ec": "none"}
            ax.text((node.x + child.x) / 2, node.depth + 0.5, answer, fontsize=0.85 * size, bbox=behind, **written)
    ax.set(xlim=(0, width), ylim=(height - 0.5, -0.5), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def _fit_texts(ax: Axes, nodes: list[_Node], width: int, height: int) -> tuple[float, list[list[str]]]:
    """The largest font in which each node's text, wrapped, stays clear of its neighbours; and those lines."""
    across, down = (72 / ax.figure.dpi * each for each in (ax.bbox.width / width, ax.bbox.height / height))
    rooms = [
        across
        * min([2 * node.x, 2 * (width - node.x)] + [abs(node.x - each.x) for each in nodes if _beside(node, each)])
        for node in nodes
    ]
    size = canvas.font_size()
    while True:
        is_last, widths = size <= _SMALLEST_FONT, [max(int((room / size - 0.9) / _LETTER_WIDTH), 4) for room in rooms]
        lines = [
            [line for part in node.text.split("\n") for line in textwrap.wrap(part, most, break_long_words=False)]
            for node, most in zip(nodes, np.minimum(widths, 28).tolist(), strict=True)
        ]
        is_narrow = all(max(map(len, own)) <= most for own, most in zip(lines, widths, strict=True))
        if is_last or (is_narrow and (max(map(len, lines)) * _LINE_HEIGHT + 1.8) * size <= down):
            return size, lines
        size -= 0.5


def _beside(node: _Node, other: _Node) -> bool:
    return other is not node and other.depth == node.depth
