"""Messages and progress bars, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator

_LOG_INTERVAL_SECONDS = 20


def log_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track_progress[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items`, with a progress bar on a terminal and periodic log lines otherwise."""
    if total and sys.stderr.isatty():
        import rich.console
        import rich.markup
        import rich.progress

        console = rich.console.Console(stderr=True)
        yield from rich.progress.track(
            items, rich.markup.escape(description), total, console=console
        )
        return
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items, 1):
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            log_message(f"{description}: {completed_count} of {total}")
            last_log_time = time.monotonic()
        yield item
