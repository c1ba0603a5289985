"""What drivers and nodes agree on. They may have different releases, so none of these can change."""

# A node's resource, in bytes: what quotas and overheads may add up to.
RESOURCE = "gpumux_memory"

# A node's labels: the bytes that its server reserves beside each quota, and its card's UUID.
OVERHEAD_LABEL = "gpumux.io/overhead"
DEVICE_LABEL = "gpumux.io/device"

# The field of a runtime environment, which holds {"memory": BYTES}, or is empty to cancel an inherited one.
FIELD = "gpumux"

# In a node's environment: the `gpumux run` command for its card, quoted for a shell.
COMMAND_VARIABLE = "GPUMUX_RAY_COMMAND"
