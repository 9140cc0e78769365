# From the repository's root, for TensorRT-LLM 1.2.1 and for 1.3:
#   docker build -f deploy/Dockerfile -t thinksplit:0.1.0 .
#   docker build -f deploy/Dockerfile -t thinksplit:0.1.0 --target tensorrt-llm-1.3 .

# The tags 26.04 to 26.07 hold TensorRT-LLM 1.2.1.
ARG TRITON_VERSION=26.07
ARG TENSORRT_LLM_VERSION=1.3.0
# This Triton has the same Ubuntu, Python and CUDA as that release's image.
ARG MATCHING_TRITON_VERSION=26.09


FROM scratch AS source
COPY pyproject.toml README.md /
COPY python_backend /python_backend
COPY deploy/install.sh /deploy/
COPY scripts/smoke.py /scripts/


FROM nvcr.io/nvidia/tritonserver:${MATCHING_TRITON_VERSION}-py3 AS triton


# No Triton image holds 1.3, so this one gets its Triton as NVIDIA's own development image does.
# The Triton of the [serve] extra would not do: it cannot work with this release's NumPy 2.
FROM nvcr.io/nvidia/tensorrt-llm/release:${TENSORRT_LLM_VERSION} AS tensorrt-llm-1.3
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
COPY --from=triton /opt/tritonserver/bin /opt/tritonserver/bin
COPY --from=triton /opt/tritonserver/lib /opt/tritonserver/lib
COPY --from=triton /opt/tritonserver/backends/python /opt/tritonserver/backends/python
# The last lines fail the build if a library is missing. The driver's come only when it runs.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends datacenter-gpu-manager-4-core \
        libarchive-dev libb64-dev libcurl4-openssl-dev libnuma-dev libpython3-dev libre2-dev \
        libxml2-dev \
    && rm -rf /var/lib/apt/lists/* \
    && LD_LIBRARY_PATH="/opt/tritonserver/lib:${LD_LIBRARY_PATH}" \
        ldd /opt/tritonserver/bin/tritonserver /opt/tritonserver/backends/python/*.so \
        /opt/tritonserver/backends/python/triton_python_backend_stub \
        | awk '/not found/ && !/libcuda\.so|libnvidia-ml/ { print; missing = 1 } END { exit missing }'

COPY --from=source / /opt/thinksplit/
ARG HELD
RUN PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 bash /opt/thinksplit/deploy/install.sh \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp thinksplit
# Triton's own image sets UCX_MEM_EVENTS so. This release would send usage data to NVIDIA.
ENV HOME=/tmp UCX_MEM_EVENTS=no TRTLLM_NO_USAGE_STATS=1
USER 10001:10001
WORKDIR /tmp
EXPOSE 9000
CMD ["thinksplit", "serve", "/model", "--engine=tensorrt_llm", "--host=0.0.0.0"]


# The last target is the default.
FROM nvcr.io/nvidia/tritonserver:${TRITON_VERSION}-trtllm-python-py3 AS tensorrt-llm-1.2
COPY --from=source / /opt/thinksplit/
ARG HELD
RUN PIP_BREAK_SYSTEM_PACKAGES=1 PIP_NO_CACHE_DIR=1 bash /opt/thinksplit/deploy/install.sh \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp thinksplit
# TensorRT-LLM keeps compiled kernels under HOME, and only /tmp and /dev/shm need be writable.
ENV HOME=/tmp TRTLLM_NO_USAGE_STATS=1
USER 10001:10001
WORKDIR /tmp
EXPOSE 9000
# NVIDIA's entry point stays: it sets up the driver's compatibility libraries, then runs this.
CMD ["thinksplit", "serve", "/model", "--engine=tensorrt_llm", "--host=0.0.0.0"]
