-- The jobs with the most to save, by the largest warning on each GPU, with their worst finding.
WITH ranked AS (
    SELECT
        *,
        row_number() OVER (PARTITION BY trace_id, device ORDER BY gpu_hours_lost DESC, rule) AS place
    FROM findings
    WHERE severity <> 'info' AND gpu_hours_lost > 0
),

losses AS (
    SELECT trace_id, sum(gpu_hours_lost) AS lost, max_by(title, gpu_hours_lost) AS title
    FROM ranked
    WHERE place = 1
    GROUP BY trace_id
)

SELECT
    coalesce(job, script, path) AS job,
    count(*) AS processes,
    sum(gpu_hours) AS gpu_hours,
    sum(lost) AS gpu_hours_lost,
    max_by(title, lost) AS worst_finding
FROM processes
LEFT JOIN losses USING (trace_id)
GROUP BY coalesce(job, script, path)
HAVING sum(lost) > 0
ORDER BY gpu_hours_lost DESC, job
LIMIT 20
