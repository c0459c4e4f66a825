"""The columns of a chain."""

import pyarrow as pa

# The paper's (X, C, Y). A task may add columns, but none called `text`: SFTTrainer would drop the EOS.
CHAIN_SCHEMA = pa.schema(
    {
        "task": pa.string(),
        "style": pa.string(),
        "question": pa.string(),
        "steps": pa.list_(pa.string()),
        "answer": pa.string(),
        "clean_steps": pa.list_(pa.string()),
        "clean_answer": pa.string(),
    }
)
