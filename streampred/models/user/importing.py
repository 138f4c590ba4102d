"""Import of a user's model that is named as `package.module:Class`."""

import importlib
import inspect
import os
import sys
import traceback
from annotationlib import Format
from functools import reduce
from pathlib import Path
from types import ModuleType

from streampred.config.value_types import format_suggestion
from streampred.errors import InputError
from streampred.models.base import Model

# This package, the standard library, and code that is generated or frozen.
_LIBRARY_PATHS = (f"{Path(__file__).parents[2]}{os.sep}", str(Path(os.__file__).parent), "<")


def import_model(reference: str) -> Model:
    """Return an instance of the class that `reference` names, or the instance that it names."""
    location, _, name = reference.rpartition(":")
    module = _import_module(location, reference)
    try:
        target = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(
            f"cannot load the model {reference}: {location} has no attribute {name!r}"
            + format_suggestion(name, vars(module))
        ) from None
    if isinstance(target, Model):
        return target
    if not (isinstance(target, type) and issubclass(target, Model)):
        raise InputError(
            f"cannot load the model {reference}: {name} is not a subclass of streampred.Model"
        )
    return create_default_instance(target, reference)


def create_default_instance(model_type: type[Model], label: str) -> Model:
    """Return `model_type()`. `label` names the model in an error."""
    prefix = f"cannot load the model {label}:"
    if missing := sorted(model_type.__abstractmethods__):
        raise InputError(f"{prefix} it does not define {', '.join(missing)}")
    try:
        inspect.signature(model_type, annotation_format=Format.FORWARDREF).bind()
    except TypeError as error:
        raise InputError(
            f"{prefix} its constructor is {error}. Give each parameter a default, or name an"
            f" instance, such as the module's variable `model = {model_type.__name__}(...)`"
        ) from None
    try:
        return model_type()
    except Exception as error:
        raise InputError(f"{prefix} its constructor raised {_describe_error(error)}") from error


def locate_error(error: BaseException) -> str:
    """Return " (FILE, line N)" for the innermost frame outside libraries, or "" if none is."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_LIBRARY_PATHS) and "site-packages" not in frame.filename
    ]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""


def _describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}{locate_error(error)}"


def _import_module(location: str, reference: str) -> ModuleType:
    """Import a module by its name, looking in the current directory first, or by its path."""
    directory, module_name = Path.cwd(), location
    if location.endswith(".py"):
        path = Path(location).resolve()
        directory, module_name = path.parent, path.stem
    was_on_path = str(directory) in sys.path
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(module_name)
    except Exception as error:
        cause = f"importing {location} raised {_describe_error(error)}"
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(
            f"{error.name}."
        ):
            cause = f"no module named {error.name!r} is in {directory} or installed"
        raise InputError(f"cannot load the model {reference}: {cause}") from error
    finally:
        # Local workers inherit the path. At its end, the directory cannot shadow a library.
        sys.path.remove(str(directory))
        if not was_on_path:
            sys.path.append(str(directory))
