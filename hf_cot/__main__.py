"""python -m hf_cot: the same as the `hf-cot` command."""

from hf_cot.cli import main

if __name__ == "__main__":
    main()
