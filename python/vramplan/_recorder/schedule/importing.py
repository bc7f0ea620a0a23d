"""Compiles the program, and the installed code that may hold its loop, with probes. Nothing is cached on disk."""

from __future__ import annotations

import ast
import functools
import importlib.machinery
import marshal
import os
import re
import runpy
import sys
import warnings
from collections.abc import Iterator
from types import CodeType

from . import lines
from .flows import FLOWS
from .rewrite import rewrite

TRAINING_WORDS = re.compile(
    r"epoch|global_step|max_(iter|step)|_iters?\b|(num|total|train)_steps|batch_idx|n_trials|data_?loader|every_n"
    r"| (rand(int|range|om)?|\w*choice|uniform_?) "
)
LASTING_COUNTER = re.compile(rb"self\.[\w.]+ [+-]= 1\b")
"""An installed file with neither has no part in a schedule."""
NOT_TRAINERS = frozenset(
    "IPython PIL _pytest aiohttp anyio astroid babel boto3 botocore cryptography cv2 dask dateutil distutils fsspec "
    "google grpc h5py httpx huggingface_hub jax jedi jinja2 keras llvmlite matplotlib mlflow mpmath networkx numba "
    "numpy onnx onnxruntime onnxscript pandas pip pkg_resources polars psutil pyarrow pycocotools pydantic "
    "pygments pyparsing pytz requests rich scipy seaborn setuptools skimage sklearn sqlalchemy statsmodels sympy tensorboard tensorflow "
    "tf_keras torchgen triton tzdata urllib3 wandb yaml".split()
)
"""Large packages that use those words in other senses, and would only be slow to rewrite."""
KERAS_LOOPS = re.compile(r"keras/src/(backend/torch/trainer|trainers/epoch_iterator|callbacks/early_stopping)\.py$")
"""The files of Keras that run and end its loops on the PyTorch backend."""
AVERAGING = "/torch/optim/swa_utils.py"
"""The one file of PyTorch that loops over a loader, in `update_bn`."""
PROGRESS_BARS = re.compile(r"(tqdm/std|rich/progress|/tqdm|/progress_?bar)\.py$")
"""They pass a loop's items on. Their own tests, of when to draw, are of no interest."""


def compiled(source: str | bytes, path: str, counters_only: bool = False) -> CodeType:
    tree = ast.parse(source, path)
    FLOWS.add(path, source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            return compile(rewrite(tree, path, counters_only), path, "exec", dont_inherit=True)
    except (SyntaxError, RecursionError):
        # Probes nest blocks and calls more deeply than Python may allow.
        return compile(source, path, "exec", dont_inherit=True)


def _words(code: CodeType) -> str:
    """Its names and keys, without its prose."""
    words: list[object] = []
    for each in (code, *_inner_code(code)):
        words += [*each.co_names, *each.co_varnames, *each.co_cellvars, *each.co_consts]
    return f" {' '.join({each for each in words if isinstance(each, str) and each.isidentifier()})} ".lower()


def _probed(path: str, usual: CodeType) -> CodeType | None:
    is_averaging = path.replace(os.sep, "/").endswith(AVERAGING)
    found = lines.Source(AVERAGING, is_own=False) if is_averaging else lines.source(path)
    is_progress_bar = found is not None and PROGRESS_BARS.search(found.name) is not None
    if found is None:
        return None
    may_train = found.name.partition("/")[0] not in NOT_TRAINERS or KERAS_LOOPS.match(found.name)
    if not (found.is_own or is_progress_bar or may_train):
        return None
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError:
        return None
    is_wanted = found.is_own or is_averaging or is_progress_bar or TRAINING_WORDS.search(_words(usual))
    return compiled(source, path, is_progress_bar) if is_wanted or LASTING_COUNTER.search(source) else None


def _inner_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _inner_code(constant)


def _identity(code: CodeType) -> object:
    constants = frozenset(repr(each) for each in code.co_consts if not isinstance(each, CodeType) and each is not None)
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_varnames, frozenset(code.co_names), constants


@functools.lru_cache(maxsize=16)
def _probed_functions(source: str, path: str) -> dict[object, CodeType]:
    """By the identity that each has without probes."""
    probed: dict[object, list[CodeType]] = {}
    for each in _inner_code(compiled(source, path)):
        probed.setdefault((each.co_name, each.co_firstlineno), []).append(each)
    plain = _inner_code(compile(source, path, "exec", dont_inherit=True))
    pairs = ((each, probed.get((each.co_name, each.co_firstlineno), [])) for each in plain)
    return {_identity(each): found[0] for each, found in pairs if len(found) == 1}


def function_code(marshalled: bytes, source: str) -> CodeType:
    """A function that another process has sent, with probes if it was compiled from this source."""
    code: CodeType = marshal.loads(marshalled)
    try:
        return _probed_functions(source, code.co_filename).get(_identity(code), code)
    except SyntaxError:
        return code


def _run_main(event: str, args: tuple[object, ...]) -> None:
    """Python compiles the main program itself, and only announces that it is about to."""
    if not event.startswith("cpython.run_"):
        return
    main = sys.modules["__main__"]
    if event == "cpython.run_file":
        path = str(args[0])
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError:
            return
        if path.endswith(".pyc"):
            return
        vars(main).update(__file__=path, __cached__=None)
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    elif event == "cpython.run_command":
        path, source = "<string>", str(args[0]).encode(errors="surrogateescape")
    elif event == "cpython.run_stdin" and not sys.flags.interactive and not sys.stdin.isatty():
        path, source = "<stdin>", sys.stdin.buffer.read()
    else:
        return
    try:
        # An audit hook counts as tracing, during which Dynamo is given no frames from Python 3.12 on.
        sys.call_tracing(exec, (compiled(source, path), vars(main)))
    except Exception as error:
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_code.co_filename != path:
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        raise SystemExit(1) from None
    raise SystemExit(0)


def install() -> None:
    loader = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, fullname: str) -> CodeType | None:
        code = usual(self, fullname)
        return code and (_probed(self.get_filename(fullname), code) or code)

    loader.get_code = get_code  # type: ignore[method-assign, assignment]
    vars(runpy)["compile"] = lambda source, path, _: compiled(source, path)
    sys.addaudithook(_run_main)
