import gc

from hgrec_jax.cli import main


def command() -> int:
    """`main` as a whole process, which then need not search what it has imported for garbage."""
    gc.freeze()
    return main()


if __name__ == "__main__":
    raise SystemExit(command())
