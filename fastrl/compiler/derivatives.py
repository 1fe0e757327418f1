"""Derivatives of a graph, as more nodes of that graph. At kinks and ties they are torch's."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial

import numpy as np

from fastrl.compiler.graph import CARRIES, STEPWISE, Node, Places, dependents, needed_by, places_of
from fastrl.compiler.unsupported import Unsupported


def _of_extreme(t: Node, x: Node, y: Node, loses: Node) -> Node:
    return loses.where(0, x.equals(y).where(0.5 * t, t))


# For each input of an element-wise node n: t times the partial derivative. Both modes use these.
_PARTIALS: dict[str, tuple[Callable[..., Node] | None, ...]] = {
    "spread": (lambda t, n, x: t,),
    "affine": (lambda t, n, x: n.a * t,),
    "add": (lambda t, n, x, y: n.a * t, lambda t, n, x, y: n.b * t),
    "mul": (lambda t, n, x, y: t * y, lambda t, n, x, y: t * x),
    "div": (lambda t, n, x, y: t / y, lambda t, n, x, y: -(t / y * n)),
    "pow": (
        lambda t, n, x, y: y.equals(0).where(0, t * y * x.apply("pow", y - 1)),
        lambda t, n, x, y: t * (x.equals(0) * (y >= 0)).where(0, n * x.apply("log")),
    ),
    "minimum": (
        lambda t, n, x, y: _of_extreme(t, x, y, x > y),
        lambda t, n, x, y: _of_extreme(t, x, y, x < y),
    ),
    "maximum": (
        lambda t, n, x, y: _of_extreme(t, x, y, x < y),
        lambda t, n, x, y: _of_extreme(t, x, y, x > y),
    ),
    "clamp": (lambda t, n, x: x.equals(n).where(t, 0),),
    "where": (None, lambda t, n, c, x, y: c.where(t, 0), lambda t, n, c, x, y: c.where(0, t)),
    "abs": (lambda t, n, x: t * ((x > 0) - (x < 0)),),
    "sqrt": (lambda t, n, x: 0.5 * (t / n),),
    "exp": (lambda t, n, x: t * n,),
    "expm1": (lambda t, n, x: t * (n + 1),),
    "log": (lambda t, n, x: t / x,),
    "log1p": (lambda t, n, x: t / (x + 1),),
    "sin": (lambda t, n, x: t * x.apply("cos"),),
    "cos": (lambda t, n, x: -(t * x.apply("sin")),),
    "atan": (lambda t, n, x: t / (x * x + 1),),
    "erf": (lambda t, n, x: 2 / math.sqrt(math.pi) * (t * (-(x * x)).apply("exp")),),
    "lgamma": (lambda t, n, x: t * x.apply("digamma"),),
    "digamma": (lambda t, n, x: t * x.apply("trigamma"),),
    "sigmoid": (lambda t, n, x: t.apply("sigmoid_slope", n),),
    "softplus": (lambda t, n, x: t * x.apply("sigmoid"),),
    "sigmoid_slope": (  # a distribution's sigmoid is differentiated twice
        lambda t, n, x, y: t.apply("sigmoid_slope", y),
        lambda t, n, x, y: t * x * (1 - 2 * y),
    ),
    "tanh": (lambda t, n, x: t.apply("tanh_slope", n),),
    "relu": (lambda t, n, x: t.apply("relu_slope", n),),
    "elu": (lambda t, n, x: t.apply("elu_slope", n),),
    "silu": (lambda t, n, x: t.apply("silu_slope", x),),
    "gelu": (lambda t, n, x: t.apply("gelu_slope", x),),
}
# A network is made of these, and a divergence between distributions is not.
_LAYERS = ("linear", "convolve", "lookup", "normalize", "tanh", "relu", "elu", "silu", "gelu")


def _like(x: Node, node: Node) -> Node:
    return x.spread(node.features, node.shared)


def _differentiable(node: Node) -> Iterable[tuple[int, Node]]:
    """The inputs that a derivative passes through, with their numbers."""
    if node.op in STEPWISE or node.op in CARRIES:
        return ()
    if node.op in ("pick", "place", "lookup"):
        return ((0, node.inputs[0]),)
    return list(enumerate(node.inputs))[node.op == "where" :]


def _extreme_shares(node: Node) -> Node:
    """Returns each element's share of a minimum or a maximum. Those that tie have equal ones."""
    x = node.inputs[0]
    if node.a:  # the first of those takes all
        first = node.graph.node("argmax", (x,), node.features)
        places = np.arange(x.features) % (x.features // node.features)
        return _repeated(first, x).equals(node.graph.constant(places))
    ties = x.equals(_repeated(node, x))
    return ties / _repeated(
        ties.total() if node.op == "total" else ties.reduce("add", node.features), x
    )


def _repeated(reduced: Node, x: Node) -> Node:
    """The reduction of runs of x's features, in a form that broadcasts against x."""
    if reduced.features in (1, x.features):
        return reduced
    return reduced.take(places_of(np.arange(x.features) // (x.features // reduced.features)))


def _unsupported(node: Node) -> Unsupported:
    return Unsupported(f"the native engine has no derivative of {node.op}")


def _pulled_back(node: Node, k: int, g: Node) -> Node:
    """The gradient of input k from g, that of the node. Either may be one that broadcasts."""
    graph, x = node.graph, node.inputs[k]
    if node.op in _PARTIALS:
        part = _PARTIALS[node.op][k](g, node, *node.inputs)  # type: ignore[misc]
        if x.shared and not node.shared:
            part = part * graph.count if part.shared else part.total()
        if x.features < node.features:
            part = part * node.features if part.features == 1 else part.reduce()
        return part
    if node.op in ("reduce", "total"):
        return _repeated(g, x) * (1 if node.which == "add" else _extreme_shares(node))
    g = _like(g, node)
    match node.op, k:
        case "assemble", _:
            return g.take(node.which[k])
        case "cumsum", _:
            return graph.node("cumsum", (g,), which=node.which, a=1 - node.a)
        case "pick", _:
            return graph.node("place", (g, node.inputs[1]), x.features)
        case "lookup", _:
            return graph.node("scatter", (g, node.inputs[1]), x.features, True)
        case "normalize", _:
            return graph.node("normalize_slope", (g, node), b=node.b)
        case "linear", 0:
            return graph.node("transposed", (g, node.inputs[1]), x.features)
        case "linear", 1:
            return graph.node("outer", (g, node.inputs[0]), x.features, True)
        case "linear", 2:
            return g.total()
        case "convolve", 0:
            operands = g, node.inputs[1]
            return graph.node("convolve_transposed", operands, x.features, which=node.which)
        case "convolve", 1:
            operands = g, node.inputs[0]
            return graph.node("convolve_outer", operands, x.features, True, which=node.which)
        case "convolve", 2:
            return g.reduce("add", x.features).total()
    raise _unsupported(node)


def _depending_on(leaves: Collection[Node], nodes: list[Node]) -> set[Node]:
    return dependents(
        leaves, nodes, lambda y: [y.source] if y.source else [x for _, x in _differentiable(y)]
    )


def gradients(
    seeds: Mapping[Node, Node], leaves: Collection[Node], within: Collection[Node] | None = None
) -> dict[Node, Node]:
    """The gradient of each leaf that has one, from the gradients of some later nodes.

    With `within`, it passes through those nodes alone.
    """
    nodes = needed_by(seeds.keys())
    reaching = _depending_on(leaves, nodes)
    whole: dict[Node, Node] = dict(seeds)
    parts: defaultdict[Node, list[tuple[Node, Places]]] = defaultdict(list)
    later: dict[Node, Node] = {}  # what a state gets back from the next row
    for node in nodes if within is None else ():
        if node.source and node in reaching:
            later[node] = part = node.graph.carry("next", 0, node.features)
            whole[node.source] = whole[node.source] + part if node.source in whole else part
    for node in reversed(nodes):
        if node in parts:
            joined = node.graph.assemble(parts[node], node.features, node.shared)
            whole[node] = whole[node] + joined if node in whole else joined
        if node not in whole or (within is not None and node not in within):
            continue
        # A weight's gradient comes first, while the gradient of its layer is in the cache.
        for k, x in reversed(list(_differentiable(node))):
            if x in reaching and node.op == "take":
                parts[x].append((whole[node], node.which))
            elif x in reaching:
                part = _pulled_back(node, k, whole[node])
                whole[x] = whole[x] + part if x in whole else part
    for node, carry in later.items():
        carry.source = _like(whole.get(node, node.graph.constant(0)), node)
    return {x: _like(whole[x], x) for x in leaves if x in whole}


def _pushed_forward(node: Node, of: Mapping[int, Node]) -> Node:
    """The tangent of a node, from those of its inputs by their numbers."""
    graph, inputs = node.graph, node.inputs
    if node.op in _PARTIALS:
        terms = [_PARTIALS[node.op][k](t, node, *inputs) for k, t in of.items()]  # type: ignore[misc]
        return sum(terms[1:], terms[0])
    of = {k: _like(t, inputs[k]) for k, t in of.items()}
    match node.op:
        case "assemble":
            parts = [(t, node.which[k]) for k, t in of.items()]
            return graph.assemble(parts, node.features, node.shared)
        case "reduce" | "total":
            t = of[0] * (1 if node.which == "add" else _extreme_shares(node))
            return t.total() if node.op == "total" else t.reduce("add", node.features)
        case "take" | "cumsum" | "pick" | "place" | "lookup":
            return graph.node(
                node.op, (of[0], *inputs[1:]), node.features, which=node.which, a=node.a
            )
        case "normalize":
            return graph.node("normalize_slope", (of[0], node), b=node.b)
        case "linear" | "convolve":
            layer = partial(graph.node, node.op, features=node.features, which=node.which)
            terms = [of[2]] if 2 in of else []
            if 1 in of:
                terms = [layer((inputs[0], of[1], *terms))]
            elif terms:
                terms = [_repeated(terms[0], node)]
            if 0 in of:
                terms.append(layer((of[0], inputs[1])))
            return sum(terms[1:], terms[0])
    raise _unsupported(node)


def tangents(results: Collection[Node], seeds: Mapping[Node, Node]) -> dict[Node, Node]:
    """How each result changes, if it does, as the seeds' keys change by their values."""
    moving = _depending_on(seeds.keys(), nodes := needed_by(results))
    carries = {x: x.source for x in nodes if x.source and x in moving}
    found = {**seeds, **{x: x.graph.carry(x.op, 0, x.features) for x in carries}}
    for node in nodes:
        if of := {k: found[x] for k, x in _differentiable(node) if x in found}:
            found[node] = _pushed_forward(node, of)
    for node, source in carries.items():
        found[node].source = _like(found[source], node)
    return {x: found[x] for x in results if x in found}


def curvature(divergence: Node, directions: Mapping[Node, Node]) -> dict[Node, Node]:
    """The Hessian of a divergence at its minimum, times a direction for each leaf.

    There the gradient vanishes at the networks' outputs, so the product is JᵀHJv: J is the
    networks' Jacobian, and H the Hessian of the little that follows them.
    """
    nodes = needed_by([divergence])
    moving = _depending_on(directions.keys(), nodes)
    layers = [x for x in nodes if (x.op in _LAYERS or x.source) and x in moving]
    head = moving.difference(needed_by(layers), directions)
    read = {x for node in head for _, x in _differentiable(node)}
    outputs = [x for x in nodes if x in read and x in moving and x not in head]
    first = gradients({divergence: divergence.graph.constant(1)}, outputs, head)
    second = tangents(first.values(), directions)
    return gradients({x: second[g] for x, g in first.items() if g in second}, directions.keys())
