"""A stand-in for a model of the C++ `tensorrtllm` backend, written from a reading of its source.

It gives no finish reason, leaves `end_id` out and stop words in, lowers the limit in silence, and
stops a request only on a second one with the same id. Each request is noted in a journal.
"""

import json
import sys
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils
from llguidance import LLMatcher, grammar_from

sys.path.insert(0, str(Path(__file__).parent))
from parrot import Batcher, Parrot

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
GUIDE_TYPES = {b"json_schema": "json_schema", b"regex": "regex", b"ebnf_grammar": "ebnf"}


class TritonPythonModel:
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        settings = {name: each["string_value"] for name, each in parameters.items()}
        engine = Path(settings["gpt_model_path"])
        built = json.loads((engine / "config.json").read_text())["build_config"]
        self.max_seq_len = built["max_seq_len"]
        self.has_guides = settings["guided_decoding_backend"] == "xgrammar"
        self.parrot = Parrot(settings["tokenizer_dir"])
        self.batcher = Batcher(built["max_batch_size"])
        self.journal = (engine / f"{args['model_name']}.jsonl").open("a", buffering=1)
        self.jobs = {}

    def execute(self, requests):
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy().copy() for tensor in request.inputs()}
            try:
                if inputs.get("stop", False):
                    self._stop(request)
                else:
                    self.jobs[request.request_id()] = job = Job(self, request, inputs)
                    with self.batcher.lock:
                        self.batcher.waiting.append(job)
            except ValueError as error:
                failure = pb_utils.InferenceResponse([], pb_utils.TritonError(str(error)))
                request.get_response_sender().send(failure, FINAL)

    def finalize(self):
        self.batcher.close()

    def _stop(self, request):
        if not request.request_id():
            raise ValueError("Trying to stop a request but request ID is not provided")
        if job := self.jobs.get(request.request_id()):
            with self.batcher.lock:
                job.is_cancelled = True
                if was_waiting := job in self.batcher.waiting:
                    self.batcher.waiting.remove(job)
            if was_waiting:
                job.step()
        request.get_response_sender().send(pb_utils.InferenceResponse([]), FINAL)


class Job:
    def __init__(self, model, request, inputs):
        self.is_cancelled = False
        self._model = model
        self._id = request.request_id()
        self._wanted = set(request.requested_output_names())
        self._bias = inputs.pop("embedding_bias", np.zeros((1, model.parrot.vocab_size)))[0]
        self._prompt_ids = inputs.pop("input_ids")[0].tolist()
        self._stop_words = _words(inputs.pop("stop_words_list", np.zeros((1, 2, 0), int))[0])
        self._inputs = inputs = {name: array.item() for name, array in inputs.items()}
        self._room = min(inputs["request_output_len"], model.max_seq_len - len(self._prompt_ids))
        if not {"output_ids", "sequence_length"} <= self._wanted:
            raise ValueError("output_ids and sequence_length must be in the list of output tensors")
        if self._room < 1:
            raise ValueError("Prompt length exceeds maximum input length")
        if not inputs.get("streaming"):
            raise ValueError("the stand-in only streams")
        if len(self._bias) != model.parrot.vocab_size:
            raise ValueError("The embedding bias shape is not as expected")
        self._recital = model.parrot.recite(self._prompt_ids, self._grammar())
        self._output_ids, self._logprobs = [], []
        self._sender = request.get_response_sender()

    def step(self):
        if self.is_cancelled:
            return self._send([], "cancelled")
        inputs, end_id = self._inputs, self._inputs.get("end_id", -1)
        logits = self._recital.logits() + self._bias
        if len(self._output_ids) < inputs.get("min_tokens", inputs.get("min_length", 0)):
            logits[end_id] = -np.inf
        token = self._draw(logits)
        if token == end_id:
            return self._send([], "end_id")
        self._recital.accept(token)
        self._output_ids.append(token)
        if inputs.get("return_log_probs"):
            self._logprobs.append(logits[token] - np.logaddexp.reduce(logits))
        if any(self._output_ids[-len(word) :] == word for word in self._stop_words):
            return self._send([token], "stop_words")
        return self._send([token], "length" if len(self._output_ids) >= self._room else None)

    def _draw(self, logits):
        inputs = self._inputs
        if inputs.get("runtime_top_k", 0) == 1 or not inputs.get("runtime_top_p"):
            return int(logits.argmax())
        seed = inputs.get("seed", inputs.get("random_seed", 0))
        generator = np.random.default_rng([seed, len(self._output_ids)])
        return int(generator.choice(np.flatnonzero(logits == logits.max())))

    def _grammar(self):
        kind = GUIDE_TYPES.get(self._inputs.pop("guided_decoding_guide_type", None))
        source = self._inputs.pop("guided_decoding_guide", b"").decode()
        if kind is None:
            return None  # An unknown type gives unguided output.
        if not self._model.has_guides:
            raise ValueError("Request has GuidedDecodingParams, but GuidedDecoder is not set up")
        grammar = grammar_from(kind, source)
        if problem := LLMatcher.validate_grammar(grammar):
            raise ValueError(problem)
        return grammar

    def _send(self, token_ids, ending):
        outputs = {
            "output_ids": np.array([[token_ids]], np.int32),
            "sequence_length": np.array([[len(token_ids)]], np.int32),
        }
        if self._inputs.get("return_log_probs"):
            outputs["output_log_probs"] = np.array([[self._logprobs]], np.float32)
        tensors = [pb_utils.Tensor(*each) for each in outputs.items() if each[0] in self._wanted]
        if ending:
            self._model.jobs.pop(self._id, None)
            entry = self._inputs | {"ending": ending, "written": len(self._output_ids)}
            self._model.journal.write(json.dumps(entry) + "\n")
        self._sender.send(pb_utils.InferenceResponse(tensors), FINAL if ending else 0)
        return ending is not None


def _words(rows):
    tokens, ends = rows.tolist()
    ends = [end for end in ends if end >= 0]
    return [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]
