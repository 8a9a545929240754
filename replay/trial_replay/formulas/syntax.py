"""From a formula's text to its tree. Python's parser gives the shape, and nothing is ever run."""

import ast
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

MAX_LENGTH, MAX_DEPTH = 500, 40
ACROSS_ARMS = ("sum_arms", "max_arms", "min_arms", "control")
FUNCTIONS = ("sqrt", "exp", "log", "abs", "min", "max", *ACROSS_ARMS)
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_TOKEN = re.compile(
    r"(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)|(?P<name>[A-Za-z_]\w*)"
    r"|(?P<stray>\*\*|//|[^-+*/^(),\s])|.",
    re.ASCII | re.DOTALL,
)
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"


@dataclass(frozen=True)
class Call:
    """An operator or a function, with what it is applied to."""

    name: str
    args: tuple["Node", ...]


Node = Call | str | float
"""A call, a variable's name or a number. A square root is held as a power."""


def parse(text: str, variables: Collection[str]) -> Node:
    """A formula's tree. Raises ValueError, with the name or position that is at fault."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"has {len(text):,} characters, and the most is {MAX_LENGTH}")
    _check_tokens(text, variables)
    source = re.sub(r"\s", " ", text).replace("^", "**").lstrip()
    # Where in the text each character of the source came from, counting from 1.
    places = [place for place, each in enumerate(text, 1) for _ in range(1 + (each == "^"))]
    places = places[len(places) - len(source) :]
    try:
        body = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        inside = error.offset and error.offset <= len(places)
        where = f"at position {places[(error.offset or 1) - 1]}" if inside else "at its end"
        raise ValueError(f"cannot be read {where}") from None
    return _tree(body, places, 0)


def _check_tokens(text: str, variables: Collection[str]) -> None:
    depth = 0
    for token in _TOKEN.finditer(text):
        found = f"{token[0]!r} at position {token.start() + 1}"
        if token["stray"]:
            raise ValueError(f"{found} is not allowed; the operators are + - * / ^")
        if token["name"] and token[0] not in (*variables, *FUNCTIONS):
            raise ValueError(
                f"unknown name {found}; the variables are {', '.join(variables)}, "
                f"and the functions are {', '.join(FUNCTIONS)}"
            )
        if token["number"] and math.isinf(float(token[0])):
            raise ValueError(f"{found} is too large")
        if (depth := depth + (token[0] == "(") - (token[0] == ")")) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)


def _tree(node: ast.expr, places: list[int], depth: int) -> Node:
    def call(name: str, *args: ast.expr) -> Call:
        return Call(name, tuple(_tree(each, places, depth + 1) for each in args))

    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    where = f"at position {places[node.col_offset]}"
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name(name) if name in FUNCTIONS:
            raise ValueError(f"{name} {where} is a function, and needs brackets")
        case ast.Name(name):
            return name
        case ast.UnaryOp(ast.UAdd(), operand):
            return _tree(operand, places, depth + 1)
        case ast.UnaryOp(ast.USub(), operand):
            return call("negative", operand)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], left, right)
        case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS:
            several = name in ("min", "max")
            if not args or several != (len(args) > 1):
                takes = "two or more values" if several else "one value"
                raise ValueError(f"{name} {where} takes {takes}")
            if name == "sqrt":
                return Call("^", (_tree(args[0], places, depth + 1), 0.5))
            return call(name, *args)
    raise ValueError(f"cannot be read {where}")


def walk(node: Node) -> Iterator[Node]:
    """A node and all that are under it."""
    yield node
    for each in node.args if isinstance(node, Call) else ():
        yield from walk(each)
