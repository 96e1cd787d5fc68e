# For `promtool test rules`. Each alert has a job that deserves it, and look-alikes that do not.
rule_files: [../fleet/alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'kernalin_leak_remaining_seconds{job_name="soon",host="a",trace="1"}', values: 7200-60x30}
      - {series: 'kernalin_leak_remaining_seconds{job_name="far",host="a",trace="2"}', values: 900000-60x30}
    promql_expr_test:
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="KernalinLeakHeadingToOom",job_name="soon"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'kernalin_running{job_name="bad",host="a",trace="1"}', values: 1x30}
      - {series: 'kernalin_finding_severity{job_name="bad",host="a",trace="1",rule="fragmentation"}', values: 2x30}
      - {series: 'kernalin_running{job_name="slight",host="a",trace="2"}', values: 1x30}
      - {series: 'kernalin_finding_severity{job_name="slight",host="a",trace="2",rule="fragmentation"}', values: 1x30}
      - {series: 'kernalin_running{job_name="over",host="a",trace="3"}', values: 0x30}
      - {series: 'kernalin_finding_severity{job_name="over",host="a",trace="3",rule="fragmentation"}', values: 2x30}
    promql_expr_test:
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="KernalinFragmentation",job_name="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'kernalin_quiet_seconds{job_name="hung",host="a",trace="1"}', values: 0+60x30}
      - {series: 'kernalin_steps_total{job_name="hung",host="a",trace="1"}', values: 500x30}
      - {series: 'kernalin_step_seconds{job_name="hung",host="a",trace="1"}', values: 2x30}
      - {series: 'kernalin_quiet_seconds{job_name="hung",host="a",trace="2"}', values: 0+60x30}
      - {series: 'kernalin_steps_total{job_name="hung",host="a",trace="2"}', values: 500x30}
      - {series: 'kernalin_quiet_seconds{job_name="server",host="a",trace="3"}', values: 0+60x30}
      - {series: 'kernalin_steps_total{job_name="server",host="a",trace="3"}', values: 0x30}
      - {series: 'kernalin_quiet_seconds{job_name="long steps",host="a",trace="4"}', values: 0+60x30}
      - {series: 'kernalin_steps_total{job_name="long steps",host="a",trace="4"}', values: 5x30}
      - {series: 'kernalin_step_seconds{job_name="long steps",host="a",trace="4"}', values: 600x30}
    promql_expr_test:
      - expr: count by (alertname, job_name) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="KernalinHang",job_name="hung"}', value: 1}]
