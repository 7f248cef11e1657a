"""The one grower. It sees no rows: it asks a holder for the best splits of a batch of nodes.

`advance` takes in the last batch's answers, commits splits in strict order of priority, and returns when
the next split's children have not been evaluated. It may ask for several nodes ahead of need, which saves
round trips and never changes the tree.
"""

from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import copy, greater, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.trees.features import share_drawn
from stagewise.trees.gain import best_step, count_of, hessian_of, step_score, to_float
from stagewise.trees.state import NONE, Growth, Node

_ROUNDING_NOISE = 1e-13  # a gain below this share of the score is no gain


@kernel
def advance(growth: Growth) -> int:
    """Return the number of requests in the next batch, or 0 when the tree and its values are complete.

    Set `n_nodes` to 0 to start a tree.
    """
    if growth.n_nodes == 0:
        plant(growth)
    else:
        for index in range(2 * growth.n_requests):
            request = growth.requests[index >> 1]
            node = request.sibling if index & 1 else request.node
            if node != NONE:
                _admit(growth, node)
        growth.n_expanded = 0
        for index in range(growth.n_redrawn):
            growth.requests[index].node, growth.requests[index].sibling = growth.redrawn[index], NONE
        growth.n_requests, growth.n_redrawn = growth.n_redrawn, 0
        if growth.n_requests == 0:
            blocking = _commit(growth)
            if blocking == NONE:
                write_tree(growth)
                return 0
            _plan_batch(growth, blocking)
    if growth.choose_features:
        invoke(growth.choose_features, growth)
    return growth.n_requests


@inline
def plant(growth: Growth) -> None:
    root = growth.nodes[0]
    root.parent = root.left = NONE
    root.depth = root.n_redraws = root.leaf = growth.leaf_nodes[0] = 0
    root.key, root.is_partitioned = growth.key, False
    root.lower, root.upper = -growth.rules.max_step, growth.rules.max_step
    growth.n_free_slots = len(growth.free_slots) - 1
    for index in range(growth.n_free_slots):
        growth.free_slots[index] = growth.n_free_slots - index
    root.slot = growth.requests[0].node = 0
    growth.requests[0].sibling = NONE
    if not growth.keeps_root:
        release(growth, root)
    growth.n_nodes = growth.n_requests = 1
    growth.n_expanded = growth.n_open = growth.n_splits = growth.n_redrawn = 0


@inline
def _step_and_score(growth: Growth, index: int, output: int, node: Node) -> tuple[float, float]:
    """For the sums of node `index`, within the bounds of `node`."""
    rules = growth.rules
    cell = growth.sums[index * rules.n_outputs + output]
    gradient = to_float(cell[0], growth.gradient_rounders[output])
    hessian = hessian_of(cell[1], growth.hessian_rounders[output], rules.count_bits) + rules.l2
    step = best_step(gradient, hessian, rules.l1, node.lower, node.upper) if hessian > 0.0 else 0.0
    return step, step_score(gradient, hessian, rules.l1, step)


@inline
def release(growth: Growth, node: Node) -> None:
    if node.slot != NONE:
        growth.free_slots[growth.n_free_slots] = node.slot
        growth.n_free_slots += 1
        node.slot = NONE


@inline
def gain_of(growth: Growth, index: int, score: float) -> float:
    """By how much a split's score is above the node's own."""
    for output in range(growth.rules.n_outputs):
        score -= greater(_step_and_score(growth, index, output, growth.nodes[index])[1], 0.0)  # see `bounded_score`
    return score


@inline
def is_worth_making(gain: float, score: float, min_gain: float) -> bool:
    return gain > greater(min_gain, score * _ROUNDING_NOISE)


@inline
def _admit(growth: Growth, index: int) -> None:
    """Queue an evaluated node if its split is worth making."""
    rules, node, score = growth.rules, growth.nodes[index], growth.splits[index].score
    node.n_rows = count_of(growth.sums[index * rules.n_outputs][1], rules.count_bits)
    node.gain = gain_of(growth, index, score)
    if not is_worth_making(node.gain, score, rules.min_gain):
        release(growth, node)
        if (
            rules.redraws_features
            and score == 0.0
            and node.n_rows >= 2 * rules.min_rows
            and share_drawn(rules, node) < 1.0
        ):
            node.n_redraws += 1
            growth.redrawn[growth.n_redrawn] = index
            growth.n_redrawn += 1
        return
    low, high = growth.n_open * rules.depth_first, growth.n_open
    while low < high:
        middle = (low + high) >> 1
        other = growth.nodes[growth.open[middle]]
        if rules.depthwise and node.depth != other.depth:
            is_ahead = node.depth < other.depth
        else:
            is_ahead = node.gain > other.gain or (node.gain == other.gain and node.key > other.key)
        low, high = (middle + 1, high) if is_ahead else (low, middle)
    copy(growth.open[low : growth.n_open], growth.open[low + 1 :])
    growth.open[low] = index
    growth.n_open += 1


@inline
def _commit(growth: Growth) -> int:
    """Commit splits until one needs its children evaluated, and return that node; NONE ends the tree."""
    rules = growth.rules
    while growth.n_splits < rules.max_leaves - 1:
        position = growth.n_open - 1
        while position >= 0 and growth.nodes[growth.open[position]].leaf == NONE:
            position -= 1
        if position < 0:
            break
        index = growth.open[position]
        node = growth.nodes[index]
        if node.left == NONE:
            make_children(growth, index)
        if not node.is_partitioned and growth.n_splits < rules.max_leaves - 2 and may_grow(growth, node):
            return index
        release(growth, node)
        copy(growth.open[position + 1 : growth.n_open], growth.open[position:])
        growth.n_open -= 1
        add_split(growth, index)
    return NONE


@inline
def add_split(growth: Growth, index: int) -> None:
    node = growth.nodes[index]
    growth.split_nodes[growth.n_splits] = index
    growth.n_splits += 1
    growth.nodes[node.left].leaf, growth.nodes[node.left + 1].leaf = node.leaf, growth.n_splits
    growth.leaf_nodes[node.leaf], growth.leaf_nodes[growth.n_splits] = node.left, node.left + 1


@inline
def make_children(growth: Growth, index: int) -> None:
    rules, node, left = growth.rules, growth.nodes[index], growth.n_nodes
    node.left, n_outputs = left, rules.n_outputs
    growth.n_nodes += 2
    for output in range(n_outputs):
        left_sum = growth.sums[left * n_outputs + output] = growth.left_sums[index * n_outputs + output]
        growth.sums[(left + 1) * n_outputs + output] = growth.sums[index * n_outputs + output] - left_sum
    middle = 0.0
    for side in range(2):
        child = growth.nodes[left + side]
        child.parent, child.depth, child.key = index, node.depth + 1, mix(node.key, side + 1)
        child.left = child.slot = child.leaf = NONE
        child.lower, child.upper, child.is_partitioned, child.n_redraws = node.lower, node.upper, False, 0
        child.n_rows = count_of(growth.sums[(left + side) * n_outputs][1], rules.count_bits)
        middle += 0.5 * _step_and_score(growth, left + side, 0, node)[0]
    # Under a monotone split, every leaf on the lower side stays below every leaf on the higher side.
    # Cut 0 only parts gaps from values, and gaps have no place in the order.
    direction = rules.monotone[growth.splits[index].feature]
    if direction and growth.splits[index].cut:
        growth.nodes[left + (direction < 0)].upper = growth.nodes[left + (direction > 0)].lower = middle


@inline
def may_grow(growth: Growth, node: Node) -> bool:
    """Whether either child of `node` could be split in its turn."""
    most_rows = greater(growth.nodes[node.left].n_rows, growth.nodes[node.left + 1].n_rows)
    return node.depth + 1 < growth.rules.max_depth and most_rows >= 2 * growth.rules.min_rows


@inline
def _plan_batch(growth: Growth, blocking: int) -> None:
    """Expand the blocking node, then the best others that the leaves still to be made could reach."""
    remaining = growth.rules.max_leaves - 1 - growth.n_splits
    out_of_reach = greater(growth.n_open - remaining, 0)
    for position in range(out_of_reach):
        if growth.open[position] != blocking:
            release(growth, growth.nodes[growth.open[position]])
    index, position = blocking, growth.n_open
    while True:
        node = growth.nodes[index]
        if not node.is_partitioned and node.depth + 1 < growth.rules.max_depth:
            if node.left == NONE:
                make_children(growth, index)
            if may_grow(growth, node):
                request_children(growth, index)
        position -= 1
        has_spare_nodes = growth.n_nodes + 2 * (remaining + 1) <= len(growth.nodes)
        is_far = position < 0 or growth.n_open - position > growth.reach * remaining
        if is_far or growth.n_expanded == growth.lookahead or not has_spare_nodes:
            break
        index = growth.open[position]


@inline
def request_children(growth: Growth, index: int) -> None:
    node = growth.nodes[index]
    node.is_partitioned = True
    growth.expanded[growth.n_expanded] = index
    growth.n_expanded += 1
    right_is_smaller = growth.nodes[node.left + 1].n_rows < growth.nodes[node.left].n_rows
    small, large = node.left + right_is_smaller, node.left + (not right_is_smaller)
    if node.n_rows < growth.min_rows_to_keep:
        release(growth, node)
    inherited = growth.nodes[large].slot = node.slot
    node.slot = NONE
    for turn in range(2 if inherited == NONE else 1):
        summed = large if turn else small
        child = growth.nodes[summed]
        if inherited != NONE or child.n_rows >= 2 * growth.rules.min_rows:
            request = growth.requests[growth.n_requests]
            request.node, request.sibling = summed, NONE if inherited == NONE else large
            growth.n_requests += 1
            is_needed_later = growth.search_level != 0 or child.depth + 1 < growth.rules.max_depth
            if child.n_rows >= growth.min_rows_to_keep and is_needed_later:
                child.slot = _take_slot(growth)


@inline
def _take_slot(growth: Growth) -> int:
    """A free slot, or else the worst open node's: its children will then both be summed from their rows."""
    position = 0
    while growth.n_free_slots == 0 and position < growth.n_open:
        release(growth, growth.nodes[growth.open[position]])
        position += 1
    if growth.n_free_slots == 0:
        return NONE
    growth.n_free_slots -= 1
    return growth.free_slots[growth.n_free_slots]


@inline
def _leaf_step(growth: Growth, index: int, output: int) -> float:
    """Under `parent_rows`, each split on the way to the leaf counts for less the fewer rows it had."""
    shrunk, passed_on, parent_rows = 0.0, 0.0, growth.rules.parent_rows
    while True:
        node = growth.nodes[index]
        step = _step_and_score(growth, index, output, node)[0]
        if not parent_rows:
            return step
        kept = 1.0 if node.parent == NONE else 1.0 / (1.0 + parent_rows / growth.nodes[node.parent].n_rows)
        shrunk += step * (kept - passed_on)
        if node.parent == NONE:
            return shrunk
        index, passed_on = node.parent, kept


@inline
def write_tree(growth: Growth) -> None:
    rules, growth.n_levels = growth.rules, 0
    for place in range(growth.n_splits):
        index, made = growth.split_nodes[place], growth.made[place]
        node, split = growth.nodes[index], growth.splits[index]
        made.leaf, made.feature, made.cut, made.gain = node.leaf, split.feature, split.cut, node.gain
        made.n_levels, made.zero_left = split.n_levels, split.zero_left
        copy(split.levels[: split.n_levels], growth.levels[growth.n_levels :])
        growth.n_levels += split.n_levels
    for leaf in range(growth.n_splits + 1):
        index = growth.leaf_nodes[leaf]
        growth.leaf_rows[leaf] = growth.nodes[index].n_rows
        for output in range(rules.n_outputs):
            step = _leaf_step(growth, index, output)
            step = lesser(greater(step, -rules.step_limit), rules.step_limit)
            growth.values[leaf * rules.n_outputs + output] = step * rules.learning_rate
