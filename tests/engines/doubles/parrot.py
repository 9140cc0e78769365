"""What both stand-ins for a GPU run in place of a model: it recites a script, a token a step.

The scripts are the lines of `scripts.jsonl` in the model's folder, in the format of a replay file.
Like a model, it depends only on its context: it goes on from wherever the context's last text
occurs in the script. One that ends for `length` starts over instead of ending.
"""

import json
import threading
from collections import deque
from pathlib import Path

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from tokenizers import Tokenizer

_CUE = "<|im_start|>assistant\n"
_MEMORY = 8
_CONFIDENCE = 30.0


class Parrot:
    def __init__(self, folder, tokenizer_folder=None):
        folder = Path(folder)
        self._tokenizer = Tokenizer.from_file(f"{tokenizer_folder or folder}/tokenizer.json")
        config = json.loads((folder / "config.json").read_text())
        self.vocab_size = config.get("text_config", config)["vocab_size"]
        self._eos = self._tokenizer.token_to_id("<|im_end|>")
        self._scripts = list(map(json.loads, (folder / "scripts.jsonl").read_text().splitlines()))
        self._for_grammars = None

    def recite(self, prompt_ids, grammar=None):
        prompt = self._tokenizer.decode(prompt_ids, skip_special_tokens=False)
        script = next(each for each in self._scripts if each.get("match", "") in prompt)
        cue, ids = (self._tokenizer.encode(text).ids for text in (_CUE, script["text"]))
        ids = ids * 2 if script.get("finish_reason") == "length" else [*ids, self._eos, *ids]
        matcher = None
        if grammar:
            self._for_grammars = self._for_grammars or LLTokenizer(
                self._tokenizer.to_str(), n_vocab=self.vocab_size, eos_token=self._eos
            )
            matcher = LLMatcher(self._for_grammars, grammar, log_level=0)
        return Recital(self._tokenizer, cue + ids, prompt_ids, self.vocab_size, matcher)


class Recital:
    def __init__(self, tokenizer, script, prompt_ids, vocab_size, matcher):
        self._tokenizer = tokenizer
        self._text = tokenizer.decode(script, skip_special_tokens=False)
        self._context = list(prompt_ids)
        self._vocab_size = vocab_size
        self._matcher = matcher
        self._first = script[0]
        self._after = {}
        for end in range(_MEMORY, len(script)):
            self._after.setdefault(tuple(script[end - _MEMORY : end]), script[end])

    def logits(self):
        tail = self._context[-_MEMORY:]
        scripted = self._after.get(tuple(tail)) or self._find_place(tail)
        logits = np.zeros(self._vocab_size, np.float32)
        logits[scripted] = _CONFIDENCE
        if self._matcher:
            mask = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: self._vocab_size]
            logits[mask == 0] = -np.inf
        return logits

    def _find_place(self, tail):
        """Forced text can spell the script with other tokens."""
        said = self._tokenizer.decode(tail, skip_special_tokens=False)
        for start in range(len(said)):
            if rest := self._text.partition(said[start:])[2]:
                return self._tokenizer.encode(rest[:64]).ids[0]
        return self._first

    def accept(self, token):
        self._context.append(token)
        if self._matcher:
            self._matcher.try_consume_tokens([token])


class Batcher:
    """Steps a bounded batch on a thread. A job's `step()` returns whether it has ended.

    As upstream, a step takes in new jobs before it frees those that have ended or were aborted.
    """

    def __init__(self, max_batch_size, on_admission=lambda job: None, on_step=lambda jobs: None):
        self._on_admission, self._on_step = on_admission, on_step
        self.waiting = deque()
        self.active = []
        self.lock = threading.Lock()
        self._max_batch_size = max_batch_size
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._closed.set()
        self._thread.join()

    def _run(self):
        while not self._closed.wait(0.002):
            with self.lock:
                while self.waiting and len(self.active) < self._max_batch_size:
                    self.active.append(job := self.waiting.popleft())
                    self._on_admission(job)
            if self.active:
                self._on_step(self.active)
            self.active = [job for job in self.active if not job.step()]
