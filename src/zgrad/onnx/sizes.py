"""Sizes that depend on a dynamic axis. Arithmetic on them stays exact, and becomes nodes."""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from zgrad.onnx.nodes import Node, Unexportable, integers_node, operator_node


@dataclass(frozen=True, order=True)
class Atom:
    """A size that is no sum or product of others."""

    digest: str
    node: Node = field(compare=False)  # int64 (1)
    text: str = field(compare=False)
    example: int | None = field(compare=False)  # None if it depends on the inputs' values
    least: float = field(compare=False)
    scope: "Scope" = field(compare=False)
    caps: tuple[Any, ...] = field(compare=False)  # sizes that it never exceeds


Terms = dict[tuple[Atom, ...], int]  # the coefficient of each product


class Scope:
    """The sizes of one trace, and the answers that it has given to questions about them."""

    def __init__(self) -> None:
        self.is_open = True  # afterwards, a size that a model has kept acts as its example

    def answer(self, question: str, usual: bool) -> bool:
        raise NotImplementedError

    def as_tensor(self, size: "SymInt") -> Any:
        raise NotImplementedError

    def size(self, node: Node, text: str, example: int | None, least: float, *caps: Any) -> Any:
        return SymInt({(Atom(node.digest, node, text, example, least, self, caps),): 1})


def _arithmetic(on_sizes: Callable[[Any, Any], Any] | None, name: str) -> tuple[Any, Any]:
    """An operator and its reflection. With anything but an integer, a size acts as a tensor."""

    def method(self: "SymInt", other: Any, order: int = 1) -> Any:
        if on_sizes and self.scope.is_open and isinstance(other, int):
            return on_sizes(*(self, other)[::order])
        if isinstance(other, Sequence):
            self._fixed()
        own = self.scope.as_tensor(self) if self.scope.is_open else self._fixed()
        return getattr(operator, name)(*(own, other)[::order])

    return method, functools.partialmethod(method, order=-1)


def _comparison(name: str, sign: int, offset: int, negated: bool = False) -> Any:
    """Whether `sign * (self - other) + offset` is positive or, with no sign, the two are equal."""

    def method(self: "SymInt", other: Any) -> Any:
        if not self.scope.is_open:
            return getattr(operator, name)(self._fixed(), other)
        if not isinstance(other, int):
            is_numeric = isinstance(other, float) or hasattr(other, "dtype")
            return _arithmetic(None, name)[0](self, other) if is_numeric else NotImplemented
        if sign:
            return _is_positive(sign * (self - other) + offset)
        return _is_zero(self - other) != negated

    return method


def _sum(a: Any, b: Any) -> Any:
    total = Counter(_terms(a))
    total.update(_terms(b))
    return _of(total)


def _product(a: Any, b: Any) -> Any:
    total = Counter[tuple[Atom, ...]]()
    for (these, m), (those, n) in itertools.product(_terms(a).items(), _terms(b).items()):
        total[tuple(sorted(these + those))] += m * n
    return _of(total)


def _quotient(a: Any, b: Any) -> Any:
    """Rounded down. Where `b` divides `a` for all sizes, no node is needed."""
    whole: Any = 0
    (lead, scale), rest = max(_terms(b).items(), key=_degree), a
    while is_symbolic(rest):
        atoms, coefficient = max(rest.terms.items(), key=_degree)
        if coefficient % scale or Counter(lead) - Counter(atoms):
            break
        term = _of({tuple((Counter(atoms) - Counter(lead)).elements()): coefficient // scale})
        whole, rest = whole + term, rest - term * b
    if not is_symbolic(rest) and (not rest or not is_symbolic(b)):
        return whole + (rest and rest // b)
    x, y = vector([a]), vector([b])
    node = operator_node("Div", operator_node("Sub", x, operator_node("Mod", x, y)), y)
    bounded = least(a) > -math.inf and least(b) >= 1
    bound = (min(least(a), 0) if is_symbolic(b) else least(a) // b) if bounded else -math.inf
    return _derived(node, f"({a!r})//({b!r})", operator.floordiv, a, b, bound)


def _degree(term: tuple[tuple[Atom, ...], int]) -> Any:
    return len(term[0]), term[0]


def _power(a: Any, b: Any) -> Any:
    return math.prod([a] * b) if not is_symbolic(b) and b >= 0 else float(a) ** float(b)


class SymInt:
    """A polynomial in atoms. Whatever would fix it to its example is refused."""

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=_degree, reverse=True))
        self.scope: Scope = next(iter(self.terms))[0].scope

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that a model's `isinstance(size, int)` takes the same branch as it does eagerly."""
        return int

    def _fixed(self) -> int:
        if self.scope.is_open:
            raise Unexportable(
                f"needs the dynamic size `{self!r}` as a Python number, which would fix it; use"
                " tensor ops in place of loops and of `math`"
            )
        return example_of(self) or 0

    __index__ = __int__ = __hash__ = _fixed
    __add__, __radd__ = _arithmetic(_sum, "add")
    __sub__, __rsub__ = _arithmetic(lambda a, b: _sum(a, _product(b, -1)), "sub")
    __mul__, __rmul__ = _arithmetic(_product, "mul")
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient, "floordiv")
    __mod__, __rmod__ = _arithmetic(lambda a, b: a - a // b * b, "mod")
    __truediv__, __rtruediv__ = _arithmetic(None, "truediv")
    __pow__, __rpow__ = _arithmetic(_power, "pow")
    __gt__, __ge__ = _comparison("gt", 1, 0), _comparison("ge", 1, 1)
    __lt__, __le__ = _comparison("lt", -1, 0), _comparison("le", -1, 1)
    __eq__, __ne__ = _comparison("eq", 0, 0), _comparison("ne", 0, 0, negated=True)

    def __float__(self) -> float:
        return float(self._fixed())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __format__(self, _: str) -> str:
        return repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self._fixed(),)

    def __repr__(self) -> str:
        products = (
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.text for atom in atoms])
            for atoms, factor in self.terms.items()
        )
        return " + ".join(products).replace("+ -", "- ")


def is_symbolic(size: object) -> bool:
    return type(size) is SymInt


def _terms(size: Any) -> Terms:
    return size.terms if is_symbolic(size) else {(): int(size)}


def _of(terms: Terms) -> Any:
    terms = {atoms: coefficient for atoms, coefficient in terms.items() if coefficient}
    return SymInt(terms) if any(terms) else terms.get((), 0)


def example_of(size: Any) -> int | None:
    """Its value for the inputs that are being traced, if their shapes settle it."""
    terms = [[factor, *(atom.example for atom in atoms)] for atoms, factor in _terms(size).items()]
    return None if any(None in term for term in terms) else sum(map(math.prod, terms))  # type: ignore[arg-type]


def least(size: Any) -> float:
    """A bound from below, for all inputs."""
    total = 0.0
    for atoms, factor in _terms(size).items():
        bounds = [atom.least for atom in atoms]
        if (atoms and factor < 0) or (len(atoms) > 1 and min(bounds) < 0):
            return -math.inf
        total += factor * math.prod(bounds)
    return total


def same(a: Any, b: Any) -> bool:
    """Whether they are equal for all inputs. Unlike `==`, this never asks a question."""
    return _terms(a) == _terms(b)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def _is_positive(size: Any) -> bool:
    if least(size) > 0 or least(-size) >= 0:
        return least(size) > 0
    if next(iter(size.terms.values())) < 0:  # one spelling for a question and for its opposite
        return not _is_positive(1 - size)
    return bool(size.scope.answer(f"{size!r} > 0", _known(size) > 0))


def _is_zero(size: Any) -> bool:
    if not is_symbolic(size) or least(size) > 0 or least(-size) > 0:
        return same(size, 0)
    size = -size if next(iter(size.terms.values())) < 0 else size
    return bool(size.scope.answer(f"{size!r} == 0", _known(size) == 0))


def _known(size: Any) -> int:
    if (example := example_of(size)) is None:
        raise Unexportable("tests a size that depends on the inputs' values")
    return example


def _derived(node: Node, text: str, function: Any, a: Any, b: Any, bound: float) -> Any:
    examples = example_of(a), example_of(b)
    example = None if None in examples else function(*examples)
    caps = (a, b) if function is min else ()
    return (a if is_symbolic(a) else b).scope.size(node, text, example, bound, *caps)


def at_most(a: Any, b: Any) -> bool:
    """Whether `a <= b` is known to hold for all inputs."""
    (atoms, factor), *others = _terms(a).items()
    caps = atoms[0].caps if len(atoms) == factor == 1 and not others else ()
    return least(b - a) >= 0 or any(at_most(cap, b) for cap in caps)


def _extreme(function: Any, a: Any, b: Any) -> Any:
    for low, high in ((a, b), (b, a)):
        if at_most(low, high):
            return low if function is min else high
    a, b = sorted((a, b), key=repr)
    node = operator_node(function.__name__.title(), vector([a]), vector([b]))
    text = f"{function.__name__}({a!r}, {b!r})"
    return _derived(node, text, function, a, b, function(least(a), least(b)))


smaller, larger = functools.partial(_extreme, min), functools.partial(_extreme, max)


def broadcast(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reversed([_broadcast(column) for column in columns]))


def _broadcast(sizes: Iterable[Any]) -> Any:
    stretched = [size for size in sizes if not same(size, 1)]
    fixed = [size for size in stretched if not is_symbolic(size)]
    return fixed[0] if fixed else functools.reduce(larger, stretched or [1])


def vector(sizes: Sequence[Any]) -> Node:
    """The sizes as an int64 tensor."""
    if not any(map(is_symbolic, sizes)):
        return integers_node(sizes)
    if len(sizes) > 1:
        return operator_node("Concat", *(vector([size]) for size in sizes), axis=0)
    products = (
        _folded("Mul", [x.node for x in atoms] + [integers_node([n])] * (n != 1 or not atoms))
        for atoms, n in sizes[0].terms.items()
    )
    return _folded("Add", products)


def _folded(op_type: str, nodes: Iterable[Node]) -> Node:
    return functools.reduce(lambda a, b: operator_node(op_type, a, b), nodes)
