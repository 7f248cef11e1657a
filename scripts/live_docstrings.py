"""For the site: an estimator's parameters join its docstring on import, so the source alone does not show them."""

import inspect

import griffe

import stagewise


class LiveDocstrings(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.docstring and cls.path.startswith("stagewise.estimators.") and cls.name in stagewise.__all__:
            # Without a parent, or each default would be shown as the call that declares its parameter.
            cls.docstring = griffe.Docstring(inspect.getdoc(getattr(stagewise, cls.name)))
