"""Checks on IR text."""

import contextlib
import functools
import re
import textwrap
from unittest import mock

from tex.ir.printer import format_function
from tex.ir.verifier import verify
from tex.lowering import pipeline
from tex.reader.document import Document
from tex.reader.functions import read_function

_LONGEST_READ_THROUGHOUT = 2500
# Functions, types and keywords are no names here, since a bracket or a space follows them.
_NAME_OR_NUMBER = re.compile(r"\b(?!(?:u?int|b?float|bool))[\w.]++(?! ?[({<])")
_forms_read = set()


def read(text):
    """The function in a text, which may be indented as a whole."""
    function = read_function(Document(tidy(text), "test.ir"))
    return function


def tidy(text):
    return textwrap.dedent(text).strip() + "\n"


def check_dump(function):
    """The IR is well formed, and its dump prints as it is read, also without its first line."""
    verify(function)
    _check_reading(format_function(function))


@functools.cache
def _check_reading(dump):
    """Most passes leave most dumps as they are, and each back end meets the same ones."""
    again = read_function(document := Document(dump, "dump.ir"))
    verify(again)
    assert format_function(again) == dump
    # Parsing is the slow part, and one line does not change how the others parse.
    assert document.body.children.pop(0).data == "signature"
    assert format_function(read_function(document)) == dump.partition("\n")[2]


@contextlib.contextmanager
def checking_passes():
    """Whatever is lowered within it gets `check_dump` before and after every pass."""
    with mock.patch.object(pipeline, "PASSES", [functools.partial(_checked, pipeline.PASSES)]):
        yield


def _check_new_forms(function):
    """Between passes, a dump is read only if a line differs from all earlier ones in its form."""
    verify(function)
    dump = format_function(function)
    forms = set(_NAME_OR_NUMBER.sub("_", dump).replace(" ", "").splitlines())
    if not forms <= _forms_read:
        _check_reading(dump)
        _forms_read.update(forms)


def _checked(passes, function):
    """Long dumps are made of the same forms as short ones, so only their last is read."""
    is_short = len(format_function(function)) <= _LONGEST_READ_THROUGHOUT
    check = _check_new_forms if is_short else verify
    check(function)
    for run_pass in passes:
        before, function = function, run_pass(function)
        if vars(function) != vars(before):
            check(function)
    check_dump(function)
    return function


def check_pass(run_pass, header, before, after=None):
    """The pass turns the statements `before` into those `after`, or leaves them as they are."""
    result = run_pass(read(tidy(header) + tidy(before)))
    check_dump(result)
    lines = format_function(result).splitlines(keepends=True)
    body = "".join(line for line in lines if line not in tidy(header).splitlines(keepends=True))
    assert body == tidy(before if after is None else after)
