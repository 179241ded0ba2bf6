"""The one way in which loops are compiled."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(
    r"^ *(?:from|import) commoncurve([\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE
)


@cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the files of this package that it imports."""
    text, imported = path.read_text("utf-8"), []
    for module, names in _IMPORT.findall(text):
        stem = _ROOT.joinpath(*module.split("."))
        if (file := stem.with_suffix(".py")).is_file():
            imported.append(file)
        else:  # A package, whose names may be modules.
            inner = (stem / name for name in re.findall(r"\w+", names))
            imported += [stem / "__init__.py"]
            imported += [f for s in inner for f in (s.with_suffix(".py"), s / "__init__.py")]
    return hashlib.sha256(text.encode()).digest(), [file for file in imported if file.is_file()]


@cache
def _stamp(path: Path) -> str:
    """A digest of all that a file's machine code is made from.

    Numba stamps only the file itself, though it compiles in the helpers and constants of others.
    """
    files = [path]
    for file in files:
        files += [other for other in dict.fromkeys(_source(file)[1]) if other not in files]
    digests = b"".join(_source(file)[0] for file in files)
    return hashlib.sha256(digests + numba.__version__.encode()).hexdigest()


class _Files(IndexDataCacheFile):
    """Code is saved with what it was compiled for, and used only for that.

    Numba writes its index first, so after a failed write the index names an older file of code.
    """

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[1] if found and found[0] == (self._source_stamp, key) else None


class _Cache(FunctionCache):
    """Numba's cache, which would otherwise stop a fit when it is cut short or the disk is full."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(function.__code__.co_filename))
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling a damaged file can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # Saving reads the index first, which may still be damaged.
            super().save_overload(*arguments)


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile on first use, releasing the GIL, and cache the code where a folder is writable."""

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError, OSError):  # There is nowhere for a cache, or no source.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorate


def is_compiled(function: Any) -> bool:
    """Whether a call would find its machine code, in memory or in the cache."""
    with suppress(Exception):  # There may be no cache, or a damaged one.
        return bool(function.signatures or function._cache._cache_file._load_index())
    return False


def kernel(function: Function) -> Function:
    """For a loop that makes no array. Without reference counts, it compiles in half the time."""
    options = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
    return compiled(_nrt=False, **options)(function)
