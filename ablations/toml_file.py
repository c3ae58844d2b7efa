"""Reading a TOML file that a user wrote."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ablations.errors import HarnessError, explain


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the file's tables, and puts its name on any fault found while they are used."""
    try:
        yield tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise HarnessError(f"{path}: {explain(error)}") from error
    except UnicodeDecodeError as error:
        raise HarnessError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except OSError as error:
        raise HarnessError(f"Cannot read {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, HarnessError) as error:
        raise HarnessError(f"{path}: {error}") from error
