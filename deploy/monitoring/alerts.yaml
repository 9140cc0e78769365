# Prometheus alert rules. The thresholds are starting points: set them from your own traffic.
groups:
  - name: thinksplit
    rules:
      - alert: ThinksplitDown
        # A target that had thinksplit's metrics no longer answers. The alert keeps itself alive.
        expr: >
          up == 0 and on (job, instance)
          (last_over_time(thinksplit_live_streams[15m]) or ALERTS{alertname="ThinksplitDown"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} or its Triton does not answer"
          description: The last line of its log says why it ended.

      - alert: ThinksplitRequestsFail
        expr: >
          sum by (job, instance, served_name) (rate(thinksplit_requests_total{finish_reason="error"}[5m]))
          / sum by (job, instance, served_name) (rate(thinksplit_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.served_name }} fail"
          description: Their log lines have finish=error. A stream that fails still has the status 200.

      - alert: ThinksplitRefusesOrErrs
        expr: >
          sum by (job, instance) (rate(thinksplit_http_responses_total{status=~"5.."}[5m]))
          / sum by (job, instance) (rate(thinksplit_http_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses of {{ $labels.instance }} are 5xx"
          description: 503 is overload or a model that cannot serve. The log names the limit or the cause.

      - alert: ThinksplitRequestsWait
        expr: >
          histogram_quantile(0.95, sum by (job, instance, served_name, le)
          (rate(thinksplit_time_to_first_token_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "First tokens of {{ $labels.served_name }} take {{ $value | humanizeDuration }} at p95"
          description: If thinksplit_waiting_streams is high, add replicas.

      - alert: ThinksplitTokensAreSlow
        expr: >
          histogram_quantile(0.95, sum by (job, instance, served_name, le)
          (rate(thinksplit_time_between_tokens_seconds_bucket[5m]))) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tokens of {{ $labels.served_name }} are {{ $value | humanizeDuration }} apart at p95"
          description: The engine's batches are too large, or long prompts hold them up.

      - alert: ThinksplitCacheIsFull
        expr: thinksplit_kv_cache_use_ratio > 0.9 and thinksplit_waiting_streams > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.served_name }} wait while its KV cache is nearly full"
          description: Add replicas, or give the cache more memory with kv_cache_config.

      - alert: ThinksplitReasoningIsCutShort
        expr: >
          sum by (job, served_name) (rate(thinksplit_reasoning_cut_short_total[30m]))
          / sum by (job, served_name) (rate(thinksplit_requests_total[30m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.served_name }} end before their answer"
          description: Set --thinking-budget below the clients' max_tokens.

      - alert: ThinksplitCallsAreLost
        # A call in a code fence, in the reasoning or under tool_choice none is text by design.
        expr: >
          (sum by (job, served_name) (rate(thinksplit_calls_kept_as_text_total{reason!~"example|draft|tools_off"}[30m]))
          + sum by (job, served_name) (rate(thinksplit_malformed_calls_total[30m])))
          / sum by (job, served_name) (rate(thinksplit_requests_total[30m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the replies of {{ $labels.served_name }} have a call that is text or broken"
          description: Record some with --record, and look at them with thinksplit explain.
