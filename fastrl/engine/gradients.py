"""Reverse-mode differentiation of a graph of symbols, into more nodes of that graph."""

from collections.abc import Iterator

from fastrl.engine.eligibility import IneligibleError
from fastrl.engine.symbols import Graph, Node, Symbol


def backward(loss: Symbol, trained: set[int]) -> list[Node]:
    """Nodes that write the gradient of the loss's mean for the parameters in these places."""
    graph = loss.graph
    reaching: set[Node] = set()  # the nodes that depend on a trained parameter
    for node in graph.nodes:
        flows = node.tracked and node.stage == graph.stage and node.op not in _STEPPED
        if flows and (_parameters(node) & trained or reaching.intersection(node.inputs)):
            reaching.add(node)

    of = {loss.copies[0]: graph.source("share", 1)}
    writers: list[Node] = []
    for node in graph.nodes[::-1]:
        if node not in of or node not in reaching:
            continue
        trains, gradient = bool(_parameters(node) & trained), _fitted(of[node], node)
        if node.op == "vector":
            writers += gradient.apply("of_vector", which=node.which, trains=True).copies
        elif node.op == "forward":
            x, dy = node.inputs[0], gradient.copies[0]
            dx = graph.node("backward", (x, node, dy), x.features, which=node.which, trains=trains)
            writers += [dx] * trains
            of[x] = Symbol(graph, [dx]) + of[x] if x in of else Symbol(graph, [dx])
        else:
            for x, part in zip(node.inputs, _through(graph, node, gradient), strict=True):
                part = _fitted(part, x) if x in reaching else part
                of[x] = part + of[x] if x in of else part
    groups = {frozenset(_parameters(node)) for node in writers}
    if sorted(place for group in groups for place in group) != sorted(trained):
        raise IneligibleError("some weights are unused or tied")
    return writers


_STEPPED = ("less", "differs", "position")


def _parameters(node: Node) -> set[int]:
    if node.op in ("forward", "backward"):
        return {place for layer in node.which for place in layer[:2] if place >= 0}
    return {node.which} if node.op in ("vector", "of_vector") else set()


def _fitted(gradient: Symbol, node: Node) -> Symbol:
    """A broadcast operand's gradient is a sum, and a sum's is broadcast."""
    features = node.which[-1].outputs if node.op == "forward" else node.features
    if gradient.features == features:
        return gradient
    return gradient.sum(-1) if features == 1 else gradient.apply("affine", features=features, a=1)


def _through(graph: Graph, node: Node, g: Symbol) -> Iterator[Symbol]:
    """The gradient of each input, from g, that of the result."""
    result, (x, *others) = Symbol(graph, [node]), [Symbol(graph, [x]) for x in node.inputs]
    match node.op:
        case "affine":
            yield g * node.a
        case "sum":
            yield from (g if weight == 1 else g * weight for weight in (node.a, node.b))
        case "product":
            yield from (g * others[0], g * x)
        case "clamp":
            yield g.masked_fill(x.apply("differs", result), 0)
        case "exp":
            yield g * result
        case "log":
            yield g * (-result).exp()
        case "tanh":
            yield g * (1 - result.square())
        case "softplus":
            yield g * (x - result).exp()
        case "minimum" | "maximum":  # a tie is shared, as in torch
            lead = x.apply("differs", result) - others[0].apply("differs", result)
            yield from (g * (0.5 - 0.5 * lead), g * (0.5 + 0.5 * lead))
        case "fill":
            yield from (g.masked_fill(others[0], 0), g * 0)
        case "reduce" if node.which == "sum":
            yield g
        case "slice" if node.inputs[0].op == "forward":
            yield g
        case "slice":
            sizes = (node.which, x.features - node.which - node.features)
            before, after = ([g.sum(-1).apply("affine", features=n)] if n else [] for n in sizes)
            yield Symbol.join(*before, g, *after)
        case "join":
            at = 0
            for part in node.inputs:
                yield g.apply("slice", features=part.features, which=at)
                at += part.features
        case _:
            raise IneligibleError(f"the native engine has no gradient of {node.op}")
