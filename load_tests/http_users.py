"""Locust users for the HTTP routes."""

import json
import random
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

import gevent
from locust import User, task

from load_tests.measures import measured
from load_tests.reply import BadReplyError
from load_tests.routes import Chat, Completions, Exchange, Messages, Responses
from load_tests.target import script, target
from load_tests.traffic import asks

PATIENCE_SECONDS = 0.1
"""For each of its `leave_after`, a client that abandons a whole answer waits this long."""


class RouteUser(User):
    """On `http.client`, which gevent patches: it hands over each line at once, and can hang up."""

    abstract = True
    route: type[Exchange]

    def on_start(self) -> None:
        self._url = urlsplit(target().url or "")
        connect = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        self._connection = connect(self._url.netloc, timeout=target().timeout)
        self._asks = asks(random.Random(), self.route.kinds, target().long_prompt_words)
        self._headers = {"content-type": "application/json"}
        if key := target().api_key:
            self._headers["authorization"] = f"Bearer {key}"

    def on_stop(self) -> None:
        self._connection.close()

    @task
    def ask(self) -> None:
        exchange = self.route(next(self._asks), target().model)
        ask, reply = exchange.ask, exchange.reply
        patience = ask.leave_after * PATIENCE_SECONDS if ask.leave_after else None
        with measured(self.environment, exchange.name, ask, reply, script()):
            reply.was_left = True
            with gevent.Timeout(None if ask.stream else patience, False):
                reply.was_left = not self._read(exchange)
        if reply.was_left:  # Or it failed, and the connection's state is unknown.
            self._connection.close()

    def _read(self, exchange: Exchange) -> bool:
        """Whether the reply was read to its end."""
        path = self._url.path + exchange.path
        self._connection.request("POST", path, json.dumps(exchange.body).encode(), self._headers)
        with closing(self._connection.getresponse()) as response:
            if response.status != 200:
                raise BadReplyError(f"status {response.status}: {response.read(200)!r}")
            if not exchange.ask.stream:
                exchange.take_whole(response.read())
                return True
            for line in response:
                exchange.take_line(line)
                if exchange.has_read_enough:
                    return False
        return True


class ChatUser(RouteUser):
    route, weight = Chat, Chat.weight


class ResponsesUser(RouteUser):
    route, weight = Responses, Responses.weight


class MessagesUser(RouteUser):
    route, weight = Messages, Messages.weight


class CompletionsUser(RouteUser):
    route, weight = Completions, Completions.weight
