# MODEL_FOLDER=/models/Qwen3-8B docker compose -f deploy/compose.yaml up --build
# With `--profile second`, a second replica runs on GPU 1.
name: thinksplit

x-replica: &replica
  image: thinksplit:0.1.0
  command:
    - thinksplit
    - serve
    - /model
    - --engine=tensorrt_llm
    - --served-model-name=${MODEL_NAME:-model}
    - --host=0.0.0.0
    - --drain-timeout=600
  environment:
    HF_HUB_OFFLINE: "1"
    THINKSPLIT_API_KEY: ${THINKSPLIT_API_KEY:-}
  volumes:
    - ${MODEL_FOLDER:?set it to the folder of a model}:/model:ro
  networks:
    default:
      aliases: [replicas]
  init: true
  # With a driver older than the image's CUDA, the entry point has to write: then remove this.
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # With exec, since kernels are compiled there and then loaded.
  tmpfs: ["/tmp:exec,mode=1777"]
  # Docker's 64 MB are too little for Triton's Python models and for NCCL.
  shm_size: 8gb
  ulimits:
    memlock: -1
    stack: 67108864
  # The drain timeout, and a minute to unload.
  stop_grace_period: 11m
  # `serve` exits when one of its parts fails.
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import urllib.request as u; u.urlopen("http://127.0.0.1:9000/health/ready")
    interval: 10s
    timeout: 5s
    start_period: 30m

services:
  first:
    <<: *replica
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: ${TARGET:-tensorrt-llm-1.2}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  second:
    <<: *replica
    profiles: [second]
    pull_policy: never
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["1"], capabilities: [gpu]}

  proxy:
    image: haproxy:3.2
    environment:
      PROXY_ADDRESS: ":9000"
      REPLICAS: replicas:9000
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports:
      - ${PUBLISH:-127.0.0.1:9000}:9000
    # The image's stop signal lets open connections finish.
    stop_grace_period: 11m
    restart: unless-stopped
