"""`make gpu-check`. Only a check's own process imports hf_cot, so a missing library costs rows, and not the table."""
