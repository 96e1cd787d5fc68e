-- GPU-hours that fixing each rule's warnings could save. The gains of one process's findings may
-- overlap, so do not add up the rules' hours.
SELECT
    rule,
    count(DISTINCT trace_id) AS processes,
    sum(gpu_hours_lost) AS gpu_hours_lost,
    sum(gpu_hours_lost) / (SELECT sum(gpu_hours) FROM processes) AS share_of_fleet,
    sum(gain_bytes) / power(2, 30) AS gib_to_free
FROM findings
WHERE severity <> 'info'
GROUP BY rule
ORDER BY gpu_hours_lost DESC NULLS LAST, processes DESC, rule
