# Prometheus alerting rules for the metrics of `kernalin watch`.
groups:
  - name: kernalin
    rules:
      - alert: KernalinLeakHeadingToOom
        expr: kernalin_leak_remaining_seconds < 4 * 3600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A leak in job {{ $labels.job_name }} on {{ $labels.host }} will fill its GPU in
            {{ $value | humanizeDuration }}.
          description: '`kernalin report` on that host names the leaking line.'

      - alert: KernalinFragmentation
        expr: >-
          max by (job_name, host) (
            kernalin_finding_severity{rule="fragmentation"} >= 2 and on (host, trace) kernalin_running == 1
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Job {{ $labels.job_name }} on {{ $labels.host }} has fragmented GPU memory.
          description: '`kernalin whatif` on that host finds an allocator setting that helps.'

      # An idle inference server does not use its GPU either, but has taken no optimizer step.
      - alert: KernalinHang
        expr: >-
          max by (job_name, host) (
            kernalin_quiet_seconds > 300
            and on (host, trace) (kernalin_steps_total > 0 or kernalin_finding_severity{rule="hang"} >= 2)
            unless on (host, trace) kernalin_quiet_seconds < 10 * kernalin_step_seconds
          )
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            Job {{ $labels.job_name }} on {{ $labels.host }} has not used its GPU for
            {{ $value | humanizeDuration }}.
          description: '`kernalin report` on all the traces of the job names the rank that differs.'
