"""The page at `/`, in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.chatting import sse_data
from tests.server.recordings import THOUGHT, TOOLS
from tests.servers import Server, wait_until
from thinksplit.cli.demo.players import RECORDINGS

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
MARKUP = '<img src="/page/icon.svg" onload="document.title=1"><script>document.title=2</script>'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(find_program):
    path = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors, page.addresses, page.bodies = context.new_page(), [], [], []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: page.addresses.append(request.url))
        page.on("request", lambda it: it.post_data and page.bodies.append(it.post_data_json))
        yield page
    assert not errors


def open_page(page, server, model="hybrid"):
    page.goto(server.url)
    page.get_by_label("Model").select_option(model)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send", exact=True).click()


def ask(page, text):
    count = page.locator(".explanation").count()
    say(page, text)
    expect(page.locator(".explanation")).to_have_count(count + 1)
    return page.locator(".reply").last


def offer_tools(page, text=None):
    page.get_by_label("Offer tools").check()
    page.get_by_label("Tools as JSON").fill(text or json.dumps(TOOLS))


def parts(reply, place):
    return reply.locator(f".part.{place} .text").all_text_contents()


def tokens(reply, place):
    return "".join(reply.locator(f".token.{place}").all_text_contents()).replace("↵", "")


def test_a_reply_comes_apart_with_the_reasons_for_its_split(page, server):
    open_page(page, server, "opened")
    offer_tools(page)
    reply = ask(page, "[repair]")
    assert parts(reply, "reasoning")[0].startswith("Not <tool_call>")
    assert parts(reply, "call") == ['tide_times {"port": "The \\"Oban\\" pier"}']
    assert "Wick" in tokens(reply, "reasoning") and "pier" in tokens(reply, "call")
    assert tokens(reply, "framing") == "\n</think>\n\n<|im_end|>"
    for fact in ("assistant↵<think>↵", "the prompt has opened", "quote: a quote", "draft: it"):
        expect(reply.locator(".explanation")).to_contain_text(fact)
    assert all(address.startswith(server.url) for address in page.addresses)


def test_the_switches_reach_the_model(page, server):
    open_page(page, server)
    reply = ask(page, "Hi")
    assert (parts(reply, "reasoning"), parts(reply, "content")) == ([THOUGHT], ["391"])
    page.get_by_label("Thinking budget").fill("3")
    reply = ask(page, "Hi")
    assert len(parts(reply, "reasoning")[0]) < 15 and parts(reply, "content") == ["391"]
    page.get_by_label("Max tokens").fill("2")
    expect(ask(page, "Hi")).to_contain_text("length (cut short) · 2 tokens")
    page.get_by_label("Max tokens").fill("")
    page.get_by_role("combobox", name="Thinking").select_option("off")
    reply = ask(page, "Hi")
    assert (parts(reply, "reasoning"), parts(reply, "content")) == ([], ["391"])


def test_text_arrives_as_it_is_written_and_stop_reaches_the_engine(page, server):
    before = server.metric("thinksplit_requests_total", finish_reason="aborted")
    open_page(page, server, "slow")
    say(page, "[counting]")
    expect(page.locator(".part.content")).to_contain_text("0 1 2")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".status")).to_have_text("Stopped.")
    wait_until(lambda: server.metric("thinksplit_requests_total", finish_reason="aborted") > before)
    assert parts(ask(page, "Hi"), "content") == ["391"]


def test_a_calls_result_goes_back_with_the_conversation(page, server):
    # The page keeps no history for a server that says that it plays recordings.
    page.route("**/v1/models", lambda route: route.fulfill(json={"data": [{"id": "hybrid"}]}))
    open_page(page, server)
    offer_tools(page)
    ask(page, "[call]")
    page.get_by_label("Result of tide_times").fill("06:10")
    page.get_by_role("button", name="Send results").click()
    expect(page.locator(".part.content .text")).to_have_text("At 06:10.")
    _, call, result = page.bodies[-1]["messages"]
    assert (result["tool_call_id"], result["content"]) == (call["tool_calls"][0]["id"], "06:10")
    page.get_by_role("button", name="New chat").click()
    ask(page, "Hi")
    assert len(page.bodies[-1]["messages"]) == 1


def test_an_error_is_shown_and_loses_no_text(page, server):
    open_page(page, server)
    for tools, complaint in (("[{", "tools are not JSON"), ("[{}]", "tools[0] must have")):
        offer_tools(page, tools)
        say(page, "My question")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
        expect(page.get_by_label("Message")).to_have_value("My question")
    page.get_by_label("Offer tools").uncheck()
    say(page, "[late failure]")
    expect(page.locator(".status")).to_contain_text("engine failure")
    assert parts(page, "content") == ["One, tw"]


def test_a_long_reply_is_followed_to_its_end_and_laid_out_once_a_frame(page, server):
    open_page(page, server)
    page.evaluate("""() => {
        const real = Object.getOwnPropertyDescriptor(Element.prototype, "scrollHeight").get;
        Object.assign(window, { measured: 0, drawn: 0 });
        Object.defineProperty(document.getElementById("scroller"), "scrollHeight", {
            get() { measured++; return real.call(this); },
        });
        (function count() { drawn++; requestAnimationFrame(count); })();
    }""")
    expect(ask(page, "[counting]").locator(".status")).to_be_in_viewport()
    assert page.evaluate("measured <= 2 * drawn + 4")


def test_an_example_leaves_the_settings_alone_and_a_double_click_only_sends(page, server):
    open_page(page, server, "slow")
    page.get_by_label("System prompt").fill("Mine")
    page.get_by_role("button", name="Cut short").click()
    expect(page.locator(".status")).to_contain_text("length (cut short)")
    expect(page.get_by_label("Message")).to_be_focused()
    page.get_by_label("Message").fill("Hi")
    page.get_by_role("button", name="Send", exact=True).dblclick(delay=60)
    expect(page.locator(".status").last).to_contain_text("Finish: stop")
    assert "max_tokens" not in page.bodies[-1]
    assert page.bodies[-1]["messages"][0]["content"] == "Mine"


def test_a_narrow_window_needs_no_sideways_scrolling(page, server):
    page.set_viewport_size({"width": 340, "height": 700})
    open_page(page, server)
    ask(page, "x" * 300)
    for each in page.locator("html, header, #scroller").all():
        assert each.evaluate("it => it.scrollWidth <= it.clientWidth")


def test_with_keys_and_hidden_reasoning_a_models_markup_is_text(page, serve):
    lines = [{"text": f"<think>\nZanzibar is secret.\n</think>\n\n{MARKUP}<|im_end|>"}]
    flags = ["--api-key", "clé", "--openai-restricted-api", "inference", "team", "blue"]
    with serve(*flags, "--reasoning-format", "hidden", lines=lines) as server:

        def give(question, key):
            page.get_by_role("textbox", name=question).fill(key)
            page.keyboard.press("Enter")

        page.goto(server.url)
        give("needs its API key", "wrong")
        give("not accepted", "clé")
        say(page, MARKUP)
        with page.expect_response(lambda it: it.ok and "completions" in it.url) as answered:
            give("header team", "blue")
        expect(page.locator(".explanation")).to_be_visible()
        assert parts(page, "content") == [tokens(page, "content")] == [MARKUP]
        assert page.locator("main img, main script").count() == 0 and page.title() == "thinksplit"
        assert set(tokens(page, "reasoning")) == {"•"}
        sent = server.http.post(
            "/v1/chat/completions",
            content=answered.value.request.post_data,
            headers={"x-api-key": "clé".encode(), "team": "blue"},
        ).text
        assert not re.search("anz|secret", sent)
        placed = sse_data(sent.splitlines())[-2]["choices"][0]["explanation"]["tokens"]
        assert {token["id"] for token in placed if token["place"] == "reasoning"} == {None}
        assert "clé" not in server.log


def test_the_demo_stays_up_and_has_a_recording_for_each_example(page, tmp_path):
    recordings = list(map(json.loads, RECORDINGS.read_text("utf-8").splitlines()))
    with Server(tmp_path, "--stay", "--rate", 2000, command="demo") as demo:
        wait_until(lambda: f"Open {demo.url}/ in a browser" in demo.log)
        page.goto(demo.url)
        expect(page.get_by_role("status")).to_contain_text("plays recordings")
        for recording in recordings:
            page.get_by_role("button", name=recording["match"]).click()
            ending = "tool_calls" if "tools" in recording["request"] else recording["finish_reason"]
            counted = re.compile(rf"Finish: {ending}.* {len(recording['token_ids'])} tokens")
            expect(page.locator(".status").last).to_have_text(counted)
            assert page.bodies[-1]["messages"] == recording["request"]["messages"]
        say(page, "Hello")
        expect(page.get_by_role("alert")).to_contain_text("no recording for that message")
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert demo.process.returncode == 0
