"""Objects that are tensors and constants, and can be made again from them."""

from typing import TYPE_CHECKING, Any, ClassVar

from ._tracing import MAKERS, Arguments, Options

Recipe = tuple[str, Arguments, Options]

# These hold addresses.
_BOUND = frozenset(("_gpu", "_loan", "_struct", "_views", "_written"))


class Described:
    """Its recipe is the call of the @maker that initialized it.

    A copy, or one that traced code made, has the recipe alone until something needs the rest.
    """

    classes: ClassVar[dict[str, type["Described"]]] = {}
    _recipe: Recipe | None = None

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith(f"{__package__}._"):
            Described.classes[cls.__name__] = cls

    def _arguments(self) -> Options:
        """Those of the recipe, by name."""
        assert self._recipe is not None
        name, arguments, options = self._recipe
        return {**dict(zip(MAKERS[name].positional[1:], arguments, strict=False)), **options}

    def _never_written(self, part: str) -> bool:
        """Whether ops only read that argument of the recipe, even where they write this object."""
        return False

    def _missing(self, name: str) -> Any:
        if name not in _BOUND or self._recipe is None or "_struct" in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        vars(self).update(vars(made(*self._recipe)))
        return getattr(self, name)

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattr__(self, name: str) -> Any:
            return self._missing(name)

    def __getstate__(self) -> dict[str, Any]:
        if self._recipe is None:
            raise TypeError(f"this {type(self).__name__} has no tensor to copy")
        return {name: value for name, value in vars(self).items() if name not in _BOUND}


def deferred(name: str, arguments: Arguments, options: Options) -> Any:
    result = object.__new__(Described.classes[name.partition(".")[0]])
    result._recipe = name, arguments, options
    return result


def made(name: str, arguments: Arguments, options: Options) -> Any:
    """Follows a recipe now, whatever tracer is running."""
    result = deferred(name, arguments, options)
    MAKERS[name].function(result, *arguments, **options)
    return result
