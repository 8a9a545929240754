"""Shapes that recur in formulas: those that keep a band tight, and the exponents that one states."""

from collections import Counter
from collections.abc import Collection, Mapping

from trial_replay.formulas.syntax import ACROSS_ARMS, Call, Node, walk


def substituted(node: Node, others: Mapping[Node, Node]) -> Node:
    """A formula with some parts replaced by others, from the inside out."""
    if isinstance(node, Call):
        node = Call(node.name, tuple(substituted(each, others) for each in node.args))
    return others.get(node, node)


def is_share(node: Node) -> bool:
    """Whether a formula is x / sum_arms(x)."""
    match node:
        case Call("/", (part, Call("sum_arms", (whole,)))):
            return part == whole
    return False


def own_names(node: Node) -> Counter[str]:
    """How often each variable is read for the arm itself, outside any reach across arms."""
    if not isinstance(node, Call):
        return Counter([node] if isinstance(node, str) else [])
    if node.name in ACROSS_ARMS or is_share(node):
        return Counter()
    return sum(map(own_names, node.args), Counter())


def is_common(node: Node, common: Collection[str]) -> bool:
    """Whether a formula is the same for every arm, given the variables that are."""
    if not isinstance(node, Call):
        return not isinstance(node, str) or node in common
    return node.name in ACROSS_ARMS or all(is_common(each, common) for each in node.args)


def without_common_divisors(node: Node, common: Collection[str]) -> Node:
    """A formula whose sizes are in the same ratios between arms, with no `/ sum_arms(…)` or the like."""
    match node:
        case Call("/", (top, Call(name, _))) if name in ACROSS_ARMS:
            return Call("abs", (without_common_divisors(top, common),))
        case Call("*" | "/" as name, args):
            return Call(name, tuple(without_common_divisors(each, common) for each in args))
        case Call("^", (base, exponent)) if is_common(exponent, common):
            return Call("^", (without_common_divisors(base, common), exponent))
    return node


def exponents(node: Node) -> list[float]:
    """The distinct numbers that are written in a formula's exponents."""
    powers = [each for each in walk(node) if isinstance(each, Call) and each.name == "^"]
    numbers = (each for power in powers for each in walk(power.args[1]))
    return list(dict.fromkeys(each for each in numbers if isinstance(each, float)))


def with_exponent(node: Node, stated: float, used: float) -> Node:
    """A formula with one number changed for another, wherever it is in an exponent."""
    if not isinstance(node, Call):
        return node
    if node.name == "^":
        base, exponent = node.args
        return Call("^", (with_exponent(base, stated, used), substituted(exponent, {stated: used})))
    return Call(node.name, tuple(with_exponent(each, stated, used) for each in node.args))
