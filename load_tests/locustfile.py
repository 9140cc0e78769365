"""What locust loads. `python -m load_tests` starts it."""

import logging
from pathlib import Path

import gevent
from locust import events
from locust.env import Environment

from load_tests.grpc_user import EnsembleUser
from load_tests.http_users import ChatUser, CompletionsUser, MessagesUser, ResponsesUser
from load_tests.measures import summary
from load_tests.target import script, target

__all__ = ["ChatUser", "CompletionsUser", "EnsembleUser", "MessagesUser", "ResponsesUser"]

script()  # Now, so that reading the tokenizer is in no request's time.


@events.quitting.add_listener
def sum_up(environment: Environment) -> None:
    total = environment.stats.total
    if total.last_request_timestamp is None:
        print("No request was answered.")
        environment.process_exit_code = 1
        return
    seconds = total.last_request_timestamp - total.start_time
    print(summary.text(seconds), flush=True)
    # Locust has written its report by now, unless SIGTERM has ended it.
    if (report := Path(environment.parsed_options.html_file)).exists():
        summary.lead_report(report, seconds)
    # Its hundred lines of tables come next, and would push the summary off the screen.
    logging.getLogger("locust.stats_logger").disabled = not target().prints_tables


@events.init.add_listener
def set_clock(**_: object) -> None:
    """gevent times the run from its last look at the clock, which was before the slow imports."""
    gevent.get_hub().loop.update_now()
