"""The entry point of `wsr-mq` and `python -m wsr_mq`."""

import sys

from wsr_mq._model.errors import MissingExtraError, needs


def main() -> None:
    try:
        with needs("cli"):
            from wsr_mq import _cli
    except MissingExtraError as error:
        sys.exit(f"wsr-mq: {error}")
    sys.exit(_cli.main())


if __name__ == "__main__":
    main()
