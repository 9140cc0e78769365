"""What locust loads. `python -m load_tests` starts it."""

import gevent
from locust import events
from locust.env import Environment

from load_tests.grpc_user import EnsembleUser
from load_tests.http_users import ChatUser, CompletionsUser, MessagesUser, ResponsesUser
from load_tests.target import script

__all__ = ["ChatUser", "CompletionsUser", "EnsembleUser", "MessagesUser", "ResponsesUser"]

script()  # Now, so that reading the tokenizer is in no request's time.


@events.quitting.add_listener
def sum_up(environment: Environment) -> None:
    total = environment.stats.total
    if total.last_request_timestamp is None:
        print("No request was answered.")
        environment.process_exit_code = 1
        return
    # Each request's size is its number of output tokens.
    rate = total.total_content_length / (total.last_request_timestamp - total.start_time)
    print(f"{total.num_requests} requests, {total.num_failures} failed, {rate:.0f} tokens a second")


@events.init.add_listener
def set_clock(**_: object) -> None:
    """gevent times the run from its last look at the clock, which was before the slow imports."""
    gevent.get_hub().loop.update_now()
