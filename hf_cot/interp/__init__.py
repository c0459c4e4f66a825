"""Looking inside any causal model: hooks, the logit lens and patching. It knows no run and no task."""
