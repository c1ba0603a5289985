"""Starts the workers that have a quota under `gpumux run`. It runs in the agent of a card's node."""

import logging
import os
import shlex
from pathlib import Path
from typing import Any

from ray._private.runtime_env.plugin import RuntimeEnvPlugin

from gpumux_ray.names import COMMAND_VARIABLE, FIELD
from gpumux_ray.sizes import to_quota


class Plugin(RuntimeEnvPlugin):  # type: ignore[misc]
    name = FIELD
    # After pip, conda and the rest have chosen the interpreter.
    priority = 100

    def modify_context(self, uris: list[str], runtime_env: Any, context: Any, logger: logging.Logger) -> None:
        if not runtime_env[FIELD]:
            return
        # The job's environment may name one, which the request did not see.
        if runtime_env.get("container") or runtime_env.get("image_uri"):
            raise ValueError("a worker in a container of its own (`image_uri`, `container`) cannot have gpu_memory")
        quota = to_quota(runtime_env[FIELD]["memory"])
        python = f"{context.py_executable} {shlex.quote(str(Path(__file__).with_name('worker.py')))}"
        context.py_executable = f"{os.environ[COMMAND_VARIABLE]} --memory {quota} --gpus 1 -- {python}"
        # Ray may empty the second for a worker without num_gpus. The lease has one device, whatever the node had set.
        context.env_vars["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
        context.env_vars["CUDA_VISIBLE_DEVICES"] = "0"
