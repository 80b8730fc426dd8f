"""What the text of an update says: its target, its indices, and whether it is allowed."""

from __future__ import annotations

from collections.abc import Sequence

from tex.errors import SourceError
from tex.lang.indices import IndexForm, free_names, has_plain_use, index_form, index_forms
from tex.lang.scope import AlreadyReported, Scope
from tex.lang.syntax import CONSTANTS, Comparison, Name, Node, Statement, Subscript, nodes_in
from tex.tensor.operations import UpdateMode
from tex.tensor.places import counted, did_you_mean

MODES: dict[str, UpdateMode] = {"=": "set", "+=": "add", "max=": "max", "min=": "min"}


def is_update(statement: Statement, scope: Scope) -> bool:
    """Whether the statement updates its target. It is an error if it can do neither."""
    (name, *more), sign = statement.targets, statement.assignment
    if sign.text not in MODES:
        raise SourceError(f"expected `=`, but found `{sign.text[:-1]}`", sign.span)
    if more and sign.text != "=":
        raise SourceError(f"`{sign.text}` updates one tensor", sign.span, "write one for each")
    if not more and scope.can_update(name):
        return True
    computed_place = not all(map(index_form, statement.indices or ()))
    must_update = sign.text != "=" or statement.guard is not None or computed_place
    if must_update and (name.text in scope.lost or name.text in scope.definition.lost):
        raise AlreadyReported
    for target in statement.targets:
        scope.check_new_tensor(target)
    if sign.text != "=":
        first = f"first give every element a value, as in `{name.text}[i < N] = 0`"
        message = f"`{name.text}` is updated before it is defined"
        raise SourceError(message, name.span, did_you_mean(name.text, scope.tensors) or first)
    if statement.guard is not None:
        hint = "a definition gives every element: write `a if condition else b`"
        raise SourceError("`where` can guard only an update", statement.guard.span, hint)
    return False


def right_side(statement: Statement) -> list[Node]:
    """The value, and the guard if there is one."""
    return [statement.value, *([] if statement.guard is None else [statement.guard])]


def target_of(statement: Statement, rank: int) -> Subscript:
    """The updated element, with each written range reduced to its index."""
    name, written = statement.targets[0], statement.indices or ()
    if len(written) != rank:
        raise SourceError(
            f"`{name.text}` has {counted(rank, 'dimension')}, "
            f"but is updated with {counted(len(written), 'subscript')}",
            name.span,
            "give one subscript for each dimension, or define a tensor with another name",
        )
    for node in nodes_in([*written, *right_side(statement)]):
        read = node.name if isinstance(node, Subscript) else None if rank else node
        if isinstance(read, Name) and read.text == name.text:
            raise SourceError(
                f"an update of `{name.text}` cannot read `{name.text}`",
                node.span,
                "use `+=`, `max=` or `min=`, or read from a copy that a statement above makes",
            )
    subscripts = (form.name if (form := index_form(node)) else node for node in written)
    return Subscript(name, tuple(subscripts), name.span)


def update_indices(statement: Statement, target: Subscript, scope: Scope) -> list[IndexForm]:
    """Every index that the update names, in the order of the text."""
    ranges = [n for n in statement.indices or () if isinstance(n, Comparison) and index_form(n)]
    written = {form.name.text: form for form in index_forms(ranges, scope)}
    roots: Sequence[Node] = [target, *right_side(statement)]
    on_the_left = {name.text for name in free_names([target])}
    forms: dict[str, IndexForm] = {}
    for name in free_names(roots):
        text = name.text
        if text in forms or text in CONSTANTS or scope.is_value(name):
            continue
        if text in scope.lost or text in scope.definition.lost:
            raise AlreadyReported
        # Any other name is a mistake, which its evaluation explains better than a missing range.
        has_range = text in written or has_plain_use(text, roots)
        if has_range or (text in on_the_left and text not in scope.tensors):
            scope.check_new_index(name)
            forms[text] = written.get(text, IndexForm(name))
    return list(forms.values())
