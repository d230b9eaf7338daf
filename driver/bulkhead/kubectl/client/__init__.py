"""How the plugin reaches the cluster: `proxy` logs in, `api` makes the calls, and `nodes` asks many nodes at once."""
