# From the repository's root: docker build -f deploy/Dockerfile -t thinksplit:0.1.0 .
# The tags 26.04 to 26.07 hold TensorRT-LLM 1.2.1.
ARG TRITON_VERSION=26.07
FROM nvcr.io/nvidia/tritonserver:${TRITON_VERSION}-trtllm-python-py3

SHELL ["/bin/bash", "-o", "pipefail", "-c"]
COPY pyproject.toml README.md /opt/thinksplit/
COPY python_backend /opt/thinksplit/python_backend
COPY scripts/smoke.py /opt/thinksplit/scripts/

# With these held, a conflict fails the build instead of changing what TensorRT-LLM runs on.
ARG HELD="tensorrt.*|torch.*|transformers|tokenizers|huggingface.hub|numpy|pydantic|starlette|protobuf"
RUN python3 -m pip list --format=freeze | grep -iE "^(${HELD})==" > /opt/thinksplit/held.txt \
    && PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir \
        --constraint /opt/thinksplit/held.txt "/opt/thinksplit[frontend]" \
    && thinksplit --version \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp thinksplit

# TensorRT-LLM keeps compiled kernels under HOME, and only /tmp and /dev/shm need be writable.
ENV HOME=/tmp
USER 10001:10001
WORKDIR /tmp
EXPOSE 9000

# NVIDIA's entry point stays: it sets up the driver's compatibility libraries, then runs this.
CMD ["thinksplit", "serve", "/model", "--engine=tensorrt_llm", "--host=0.0.0.0"]
