"""A user's own policy, named as `module:Class`. Only a command's flags and a study's file may name one."""

import hashlib
import inspect
import os
import pickle
import sys
import uuid
from importlib import import_module
from pathlib import Path

from laf_hf.errors import InputError
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import POLICY_NAMES, is_policy_class


def named_policy(name: str) -> str | type[Policy]:
    """One of our names as it is, or the class at `module:Class`, from the working directory or Python's path."""
    if name in POLICY_NAMES:
        return name
    module_name, _, class_name = name.rpartition(":")
    module_name = module_name.removesuffix(".py")
    if not all(part.isidentifier() for part in (*module_name.split("."), class_name)):
        raise InputError(f"a policy is one of {', '.join(POLICY_NAMES)}, or module:Class, not {name!r}")
    if os.getcwd() not in sys.path:
        # Last, so that a file of the user's, such as evaluate.py, cannot stand in for a library that we import later.
        sys.path.append(os.getcwd())
    try:
        module = import_module(module_name)
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"cannot import the policy {name}: {type(error).__name__}: {error}") from error
    if (found := getattr(module, class_name, None)) is None:
        raise InputError(f"cannot import the policy {name}: {module.__file__ or module_name} has no {class_name}")
    if not is_policy_class(found):
        raise InputError(f"the policy {name} is not a subclass of laf_hf.policies.Policy")
    return found


def code_digest(policy: Policy) -> str:
    """Changes with the policy's attributes, its file, and any imported file in or below that file's folder.

    Where those cannot be read, as in a notebook, it is new each time. So an edited policy never resumes an old log.
    """
    try:
        own = Path(inspect.getfile(type(policy))).resolve()
        imported = {Path(name) for module in list(sys.modules.values()) if (name := vars(module).get("__file__"))}
        beside = {path for path in imported if path.is_relative_to(own.parent) and "site-packages" not in path.parts}
        contents = [path.read_bytes() for path in sorted({own, *beside})]
        return hashlib.sha256(pickle.dumps((policy, contents))).hexdigest()
    except (OSError, TypeError, AttributeError, pickle.PicklingError):
        return uuid.uuid4().hex
