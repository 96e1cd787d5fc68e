-- Scripts whose step time or peak memory rose by over 5% since the last week in which they ran on the
-- same kind of GPU.
WITH weekly AS (
    SELECT
        script,
        gpu_name,
        CAST(date_trunc('week', date) AS DATE) AS week,
        median(median_step_ns) / 1e6 AS step_ms,
        median(peak_reserved_bytes) / power(2, 30) AS peak_gib
    FROM processes
    WHERE script IS NOT NULL
    GROUP BY 1, 2, 3
),

changes AS (
    SELECT
        *,
        step_ms / lag(step_ms) OVER earlier - 1 AS step_change,
        peak_gib / nullif(lag(peak_gib) OVER earlier, 0) - 1 AS peak_change
    FROM weekly
    WINDOW earlier AS (PARTITION BY script, gpu_name ORDER BY week)
)

SELECT *
FROM changes
WHERE step_change > 0.05 OR peak_change > 0.05
ORDER BY week DESC, step_change DESC NULLS LAST, script
