"""Runs Ray's worker script so that the tasks and actors that it submits do not inherit its quota.

Ray passes a runtime environment on to them, but no resources, so nothing would count that memory or give it back.
The worker's interpreter may be of an environment that lacks this package, so this file is run by its path.
"""

import functools
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _keep_quota_from_children() -> None:
    from ray._private.utils import get_runtime_env_info
    from ray.actor import ActorClass
    from ray.remote_function import RemoteFunction
    from ray.runtime_env import RuntimeEnv

    names = runpy.run_path(str(Path(__file__).with_name("names.py")))

    def guarded(submit: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(submit)
        def guard(target: Any, /, *args: Any, **options: Any) -> Any:
            if names["RESOURCE"] not in (options.get("resources") or {}):
                plain = options["runtime_env"] = RuntimeEnv(
                    **{**(options.get("runtime_env") or {}), names["FIELD"]: {}}
                )
                if isinstance(target, RemoteFunction):
                    options["serialized_runtime_env_info"] = get_runtime_env_info(plain, serialize=True)
            return submit(target, *args, **options)

        return guard

    for kind in (RemoteFunction, ActorClass):
        kind._remote = guarded(kind._remote)


def main() -> None:
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    _keep_quota_from_children()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
