"""Shows mkdocstrings what its reading of the source would miss.

Many ops are made by other functions, and Tensor gets its methods at import. So each public function
that the source does not spell out is described from the imported package instead.
"""

import importlib
import inspect
import re

import griffe


def _short(annotation):
    if annotation is inspect.Parameter.empty:
        return None
    return re.sub(r"\b(?:[a-z_]+\.)+(?=\w)", "", inspect.formatannotation(annotation))


def _definition(owner, name):
    """What griffe has found under that name, if anything."""
    try:
        found = owner.members[name]
        return found.final_target if found.is_alias else found
    except (KeyError, griffe.AliasResolutionError):
        return None


def _describe(owner, name, function):
    found = _definition(owner, name)
    if found is not None and found.is_function and found.has_docstring and found.name == name:
        return
    signature = inspect.signature(function)
    parameters = [
        griffe.Parameter(
            parameter.name,
            annotation=_short(parameter.annotation),
            kind=griffe.ParameterKind[parameter.kind.name.lower()],
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for parameter in signature.parameters.values()
    ]
    described = griffe.Function(
        name, parameters=griffe.Parameters(*parameters), returns=_short(signature.return_annotation)
    )
    if function.__doc__:
        text = _with_examples(inspect.cleandoc(function.__doc__))
        style = owner.package.docstring
        described.docstring = griffe.Docstring(
            text, parent=described, parser=style.parser, parser_options=style.parser_options
        )
    owner.set_member(name, described)


def _with_examples(text):
    """Only under the plural does griffe show doctests as code."""
    return re.sub(r"^Example:$", "Examples:", text, flags=re.MULTILINE)


def _complete(module):
    imported = importlib.import_module(module.path)
    for name in imported.__all__:
        value, found = getattr(imported, name), _definition(module, name)
        if inspect.ismodule(value):
            _complete(module[name])
        elif inspect.isfunction(value):
            _describe(module, name, value)
        elif found is None:
            module.set_member(name, griffe.Attribute(name, value=repr(value)))
        elif found.is_class:
            for method, function in vars(value).items():
                if inspect.isfunction(function) and not method.startswith("_"):
                    _describe(found, method, function)


class PublicNames(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _with_examples(obj.docstring.value)

    def on_package(self, *, pkg, **_):
        _complete(pkg)
