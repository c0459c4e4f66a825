"""Looking inside a causal language model: logit lens, patching and gradient norms."""
